"""Decode many records at once.

The records of one tag differ only in time, step and value. So one record of each form goes through the
wire decoder, and numpy lifts those three from all that equal it in every other byte.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rollwright.events.wire import Scalar, WireError, decode_event

_FEWEST = 8  # records; fewer are quicker one by one
_LONGEST = 4096  # bytes; longer ones are images and histograms
_TRIES = 4  # places of the value that are tried among records of one length


class Column(NamedTuple):
    """One scalar of a form, in the records `rows` of the block."""

    scalar: Scalar
    rows: np.ndarray
    steps: np.ndarray
    values: np.ndarray
    wall_times: np.ndarray


def decode_columns(data: bytes, starts: np.ndarray, ends: np.ndarray) -> Iterator[Column]:
    """Decode the records that have a common form. Those in no column are left to the caller."""
    if len(starts) < _FEWEST:
        return
    data += bytes(32)  # lets a read run past the last record
    octets = np.frombuffer(data, np.uint8)
    wall_times = _at(data, "d", starts + 1)
    steps, bodies = _steps(octets, starts + 9)
    lengths = ends - bodies
    lengths[(octets[starts] != 0x09) | (lengths < 0) | (lengths > _LONGEST)] = 0
    for same_length in _groups([lengths.astype(np.uint16)]):
        length = int(lengths[same_length[0]])
        for scalars, rows in _forms(data, bodies, same_length, length):
            for scalar in scalars:
                if scalar.place:
                    values = _at(data, scalar.place[1], bodies[rows] + scalar.place[0])
                else:
                    values = np.full(len(rows), scalar.value)
                yield Column(scalar, rows, steps[rows], values, wall_times[rows])


def _steps(octets: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Read the step field where `positions` has one. Return the steps, and where the bodies begin."""
    more = octets[positions] == 0x10
    positions = positions + more
    steps = np.zeros(len(positions), np.uint64)
    for shift in range(0, 70, 7):
        byte = octets[positions] * more
        steps |= (byte & 0x7F).astype(np.uint64) << np.uint64(shift)
        positions += more
        more = byte > 0x7F
        if not more.any():
            break
    positions[more] = len(octets)  # a number that does not end: no body
    return steps.view(np.int64), positions


def _forms(
    data: bytes, bodies: np.ndarray, rows: np.ndarray, length: int
) -> Iterator[tuple[list[Scalar], np.ndarray]]:
    """Split records whose bodies have one length into those that are equal but for their values."""
    width = -(-length // 8) * 8
    for _ in range(_TRIES if length else 0):
        if len(rows) < _FEWEST:
            return
        places = _places(_scalars(data, bodies[rows[len(rows) // 2]], length))
        if not places:
            rows = np.delete(rows, len(rows) // 2)
            continue
        compared = np.zeros(width, np.uint8)
        compared[:length] = 0xFF
        for offset, code in places:
            compared[offset : offset + struct.calcsize(code)] = 0
        whole_bodies = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=1)[bodies[rows]]
        words = whole_bodies.view(np.uint64).reshape(len(rows), -1) & compared.view(np.uint64)
        others = [rows[:0]]
        for group in _groups([word for word in words.T if (word != word[0]).any()] or [words[:, 0]]):
            scalars = _scalars(data, bodies[rows[group[0]]], length)
            if _places(scalars) == places:
                yield scalars, rows[group]
            else:
                others.append(rows[group])
        rows = np.sort(np.concatenate(others))


def _scalars(data: bytes, start: int, length: int) -> list[Scalar]:
    """The scalars of a body that holds nothing else of note."""
    try:
        event = decode_event(data[start : start + length], 0, length)
    except WireError:
        return []  # the caller meets this record again, and reports it
    return event.scalars if (event.wall_time, event.step, event.is_start) == (None, None, False) else []


def _places(scalars: list[Scalar]) -> list[tuple[int, str]]:
    return [scalar.place for scalar in scalars if scalar.place]


def _groups(keys: list[np.ndarray]) -> list[np.ndarray]:
    """The indices that agree in every key, each group in rising order."""
    order = np.lexsort(keys)
    changes = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    return np.split(order, np.flatnonzero(changes) + 1)


def _at(data: bytes, code: str, offsets: np.ndarray) -> np.ndarray:
    return np.ndarray(len(data) - 8, "<" + code, data, strides=1)[offsets]
