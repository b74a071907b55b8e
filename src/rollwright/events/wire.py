"""Decode one Event from protobuf's wire format, stepping over all that is not a scalar."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rollwright.events.records import FileBytes

MAX_TAG_BYTES = 1 << 16
Data = bytes | FileBytes

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_BFLOAT16, _HALF = 14, 19
# TensorFlow's DataType -> its struct code, and the field of a TensorProto that lists such values.
_DTYPES = {
    1: ("f", 5),
    2: ("d", 6),
    3: ("i", 7),
    4: ("B", 7),
    5: ("h", 7),
    6: ("b", 7),
    9: ("q", 10),
    10: ("?", 11),
    _BFLOAT16: ("H", 13),
    17: ("H", 7),
    _HALF: ("e", 13),
    22: ("I", 16),
    23: ("Q", 17),
}


class WireError(ValueError):
    """The bytes are not an Event."""


class Scalar(NamedTuple):
    tag: str
    value: float
    place: tuple[int, str] | None
    """The offset and struct code of the value, where it is stored at a fixed width."""
    declared: bool
    """False for a tensor without metadata: it is a scalar if another event of its tag says so."""


@dataclass
class Event:
    wall_time: float | None = None
    step: int | None = None
    is_start: bool = False
    scalars: list[Scalar] = field(default_factory=list)


def decode_event(data: Data, start: int, end: int) -> Event:
    event = Event()
    for key, first, last in _fields(data, start, end):
        if key == (1, _FIXED64):
            event.wall_time = struct.unpack("<d", data[first:last])[0]
        elif key == (2, _VARINT):
            event.step = _signed(first)
        elif key == (5, _BYTES):
            values = (_scalar(data, *span) for span in _parts(data, first, last, 1))
            event.scalars.extend(scalar for scalar in values if scalar)
        elif key == (7, _BYTES):
            event.is_start = any(item[:2] == ((1, _VARINT), 1) for item in _fields(data, first, last))
    return event


def _scalar(data: Data, start: int, end: int) -> Scalar | None:
    tag, plugin = "", ""
    simple = tensor = None
    for key, first, last in _fields(data, start, end):
        if key == (1, _BYTES):
            tag = _text(data, first, last)
        elif key == (2, _FIXED32):
            simple, tensor = first, None
        elif key == (8, _BYTES):
            simple, tensor = None, (first, last)
        elif key == (9, _BYTES):
            for plugin_data in _parts(data, first, last, 1):
                for name in _parts(data, *plugin_data, 1):
                    plugin = _text(data, *name)
    if simple is not None:
        return Scalar(tag, *_fixed(data, simple, "f"), declared=True)
    if tensor and plugin in ("", "scalars") and (number := _tensor_number(data, *tensor)):
        return Scalar(tag, *number, declared=bool(plugin))
    return None


def _tensor_number(data: Data, start: int, end: int) -> tuple[float, tuple[int, str] | None] | None:
    """The value of a rank-0 tensor of numbers, and its place. None for any other tensor."""
    found: dict[int, tuple[int, int, int]] = {}
    for (number, kind), first, last in _fields(data, start, end):
        if (number, kind) == (2, _BYTES) and any(_parts(data, first, last, 2)):  # a shape with dimensions
            return None
        if number < 32 and (kind != _BYTES or last > first):
            found[number] = (kind, first, last)
    kind, dtype, _ = found.get(1, (_VARINT, 0, 0))
    if kind != _VARINT or dtype not in _DTYPES:
        return None
    code, listed = _DTYPES[dtype]
    if 4 not in found and listed not in found:
        return math.nan, None
    kind, first, last = found.get(4) or found[listed]
    if 4 in found or code in "fd":
        if kind == _VARINT or last - first != struct.calcsize(code):
            raise WireError("a scalar tensor has the wrong size")
        if dtype != _BFLOAT16:
            return _fixed(data, first, code)
        bits = int.from_bytes(data[first:last], "little")
    else:
        bits = first if kind == _VARINT else _varint(data, first, last)[0]
    if dtype == _BFLOAT16:
        return struct.unpack("<f", struct.pack("<HH", 0, bits & 0xFFFF))[0], None
    if dtype == _HALF:
        return struct.unpack("<e", struct.pack("<H", bits & 0xFFFF))[0], None
    return float(bits if code == "Q" else _signed(bits)), None


def _fixed(data: Data, start: int, code: str) -> tuple[float, tuple[int, str]]:
    return float(struct.unpack("<" + code, data[start : start + struct.calcsize(code)])[0]), (start, code)


def _text(data: Data, start: int, end: int) -> str:
    if end - start > MAX_TAG_BYTES:
        raise WireError(f"a name is longer than {MAX_TAG_BYTES} bytes")
    return data[start:end].decode(errors="backslashreplace")


def _parts(data: Data, start: int, end: int, number: int) -> Iterator[tuple[int, int]]:
    return ((first, last) for key, first, last in _fields(data, start, end) if key == (number, _BYTES))


def _fields(data: Data, position: int, end: int) -> Iterator[tuple[tuple[int, int], int, int]]:
    """Yield each field's (number, wire type) and the span of its content; a varint's value stands first."""
    while position < end:
        key, position = _varint(data, position, end)
        kind = key & 7
        if kind == _VARINT:
            first, position = _varint(data, position, end)
        elif kind == _BYTES:
            size, first = _varint(data, position, end)
            position = first + size
        elif kind in (_FIXED32, _FIXED64):
            first, position = position, position + (4 if kind == _FIXED32 else 8)
        else:
            raise WireError("a field has an unknown wire type")
        if position > end or key < 8:
            raise WireError("a field does not fit its message")
        yield (key >> 3, kind), first, position


def _varint(data: Data, position: int, end: int) -> tuple[int, int]:
    value = shift = 0
    for byte in data[position : position + 10]:
        value |= (byte & 0x7F) << shift
        position += 1
        if byte < 0x80 and position <= end:
            return value & (1 << 64) - 1, position
        shift += 7
    raise WireError("a number does not end")


def _signed(value: int) -> int:
    return value - (1 << 64) if value >> 63 else value
