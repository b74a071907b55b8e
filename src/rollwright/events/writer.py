"""Write TensorBoard event files, with neither TensorBoard nor protobuf."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
import os
import struct
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from rollwright.events.crc import masked_crc
from rollwright.files import writing

HISTOGRAM_BUCKETS = 30
_FLUSH_BYTES = 1 << 20
_serial = itertools.count()


def varint(number: int) -> bytes:
    number &= (1 << 64) - 1  # a negative int64 is sent as its two's complement
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def nested(field: int, content: bytes) -> bytes:
    """A length-delimited protobuf field."""
    return varint(field << 3 | 2) + varint(len(content)) + content


def record(payload: bytes) -> bytes:
    return _header(len(payload)) + payload + struct.pack("<I", masked_crc(payload))


@functools.lru_cache(1024)
def _header(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + struct.pack("<I", masked_crc(length))


def event(wall_time: float, step: int, body: bytes) -> bytes:
    """One whole record: an Event that holds `body`."""
    return record(_stamp(wall_time, step) + body)


def _stamp(wall_time: float, step: int) -> bytes:
    if not -(1 << 63) <= step < 1 << 63:
        raise ValueError(f"step {step} does not fit in 64 bits")
    return b"\x09" + struct.pack("<d", wall_time) + (b"\x10" + varint(step) if step else b"")


def summary(tag: str, content: bytes) -> bytes:
    """An Event's body: a Summary with one Value."""
    return nested(5, nested(1, nested(1, tag.encode(errors="backslashreplace")) + content))


def simple_value(value: float) -> bytes:
    """float32, the one width that TensorBoard's fast loader reads."""
    try:
        return b"\x15" + struct.pack("<f", float(value))
    except OverflowError:
        return b"\x15" + struct.pack("<f", math.inf if value > 0 else -math.inf)


@functools.lru_cache(1024)
def _before_value(tag: str) -> bytes:
    """All of a scalar's body but its `simple_value`, whose size is fixed."""
    return summary(tag, simple_value(0)).removesuffix(simple_value(0))


VERSION = nested(3, b"brain.Event:2")
START = nested(7, b"\x08\x01")


class EventWriter:
    """Appends to a new event file in `folder`. Readers drop older points from step `purge_from` on."""

    def __init__(self, folder: str | os.PathLike[str], *, purge_from: int | None = None) -> None:
        now = time.time()
        # Microseconds in the name: TensorBoard orders files by name, and a resume can come within a second.
        self.path = Path(folder) / f"events.out.tfevents.{now:.6f}.{os.getpid()}.{next(_serial)}"
        self._lock = threading.RLock()
        self._pending = bytearray(event(now, 0, VERSION))
        if purge_from is not None:
            self._pending += event(now, operator.index(purge_from), START)
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("xb", buffering=0)
        self.flush()

    def add_scalars(self, values: Mapping[str, float], step: int) -> None:
        self._add(step, *(_before_value(tag) + simple_value(value) for tag, value in values.items()))

    def add_histogram(self, tag: str, values: ArrayLike, step: int) -> None:
        """Write the distribution of the finite values; nothing when there are none."""
        data = np.asarray(values, dtype=np.float64).ravel()
        data = data[np.isfinite(data)]
        if not data.size:
            return
        low, high = data.min(), data.max()
        share = np.linspace(0, 1, HISTOGRAM_BUCKETS + 1)[1:]
        with np.errstate(over="ignore"):
            limits = np.unique(np.clip(low * (1 - share) + high * share, low, high))  # buckets' right edges
            totals = (low, high, data.size, data.sum(), np.square(data).sum())
        counts = np.bincount(np.searchsorted(limits, data), minlength=len(limits))
        histogram = b"".join(struct.pack("<Bd", n << 3 | 1, total) for n, total in enumerate(totals, 1))
        histogram += nested(6, limits.astype("<f8").tobytes()) + nested(7, counts.astype("<f8").tobytes())
        self._add(step, summary(tag, nested(5, histogram)))

    def add_text(self, tag: str, text: str, step: int) -> None:
        """Write `text`, which TensorBoard shows as Markdown."""
        tensor = b"\x08\x07" + nested(2, b"") + nested(8, text.encode(errors="backslashreplace"))  # a string
        self._add(step, summary(tag, nested(8, tensor) + nested(9, nested(1, nested(1, b"text")))))

    def flush(self) -> None:
        """Hand what was added to the system. After a full disk, the next flush goes on where this stopped."""
        with self._lock, writing(self.path):
            while self._pending and not self._file.closed:
                del self._pending[: self._file.write(self._pending)]

    def close(self) -> None:
        with self._lock, contextlib.closing(self._file):
            self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _add(self, step: int, *bodies: bytes) -> None:
        stamp = _stamp(time.time(), operator.index(step))
        records = b"".join([record(stamp + body) for body in bodies])
        with self._lock:
            if self._file.closed:
                raise ValueError(f"{self.path} is closed")
            self._pending += records
            if len(self._pending) >= _FLUSH_BYTES:
                self.flush()
