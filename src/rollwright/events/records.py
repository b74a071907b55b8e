"""Cut an event file into checked records, in memory that no length field can raise."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import google_crc32c
import numpy as np

from rollwright.errors import RollwrightError
from rollwright.events.crc import all_match, mask, masked_crc

BLOCK_BYTES = 1 << 21
_HEADER = struct.Struct("<QI")  # the payload's length, and that length's CRC
_FRAME_BYTES = _HEADER.size + 4


class DamagedLogError(RollwrightError):
    """An event file holds bytes that no writer left there."""

    def __init__(self, path: Path, offset: int, cause: str) -> None:
        super().__init__(path, offset, cause)
        self.path, self.offset, self.cause = path, offset, cause

    def __str__(self) -> str:
        return f"{self.path} is damaged at offset {self.offset}: {self.cause}"


class FileBytes:
    """Slices a file like bytes, reading only what is asked for."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def __getitem__(self, part: slice) -> bytes:
        self._file.seek(part.start)
        return self._file.read(part.stop - part.start)


@dataclass(frozen=True)
class Block:
    """Whole records with right CRCs: payload i is `data[starts[i]:ends[i]]`."""

    data: bytes | FileBytes
    offset: int
    """Where `data` begins in the file."""
    starts: np.ndarray
    ends: np.ndarray

    def record_offset(self, start: int) -> int:
        return self.offset + start - _HEADER.size


def read_blocks(path: Path, block_bytes: int = BLOCK_BYTES) -> Iterator[Block]:
    """Yield the records that the file held when it was opened, without a last one that is cut off."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        whole = FileBytes(file)
        offset = 0
        while True:
            data = whole[offset : min(offset + block_bytes, size)]
            edges = _sound_edges(data)
            if len(edges) > 1:
                yield Block(data, offset, edges[:-1] + _HEADER.size, edges[1:] - 4)
                offset += int(edges[-1])
                continue
            end = _check_alone(path, whole, offset, size)
            if end is None:
                return
            yield Block(whole, 0, np.array([offset + _HEADER.size]), np.array([end - 4]))
            offset = end


def _sound_edges(data: bytes) -> np.ndarray:
    """Where each record starts and the last ends, up to the first that is not whole and right."""
    found, position, last = [], 0, len(data) - _HEADER.size
    length_at = struct.Struct("<Q").unpack_from
    while position <= last:
        found.append(position)
        position += length_at(data, position)[0] + _FRAME_BYTES
    if position <= len(data):
        found.append(position)
    edges = np.array(found, dtype=np.int64)
    if len(edges) < 2 or all_match(data, np.concatenate([edges[:-1] + 8, edges[1:] - 4])):
        return edges
    sound = 0
    while sound + 1 < len(found) and all(
        masked_crc(data[start:stop]) == int.from_bytes(data[stop : stop + 4], "little")
        for start, stop in ((found[sound], found[sound] + 8), (found[sound] + 12, found[sound + 1] - 4))
    ):
        sound += 1
    return edges[: sound + 1]


def _check_alone(path: Path, whole: FileBytes, offset: int, size: int) -> int | None:
    """Stream one record, however large, through its CRCs. Return its end, or None where it is cut off."""
    header = whole[offset : min(offset + _HEADER.size, size)]
    if len(header) < _HEADER.size:
        return None
    length, stored = _HEADER.unpack(header)
    if masked_crc(header[:8]) != stored:
        end = offset + _HEADER.size
        cause = "a record's length fails its CRC" if offset else "it does not start as an event file does"
    else:
        end = offset + length + _FRAME_BYTES
        if end > size:
            return None
        crc = 0
        for piece in _pieces(whole, offset + _HEADER.size, end - 4):
            crc = google_crc32c.extend(crc, piece)
        if mask(crc) == int.from_bytes(whole[end - 4 : end], "little"):
            return end
        cause = "a record's content fails its CRC"
    # After a power cut, or on NFS during a write, the part that has not arrived reads as zeros.
    if not any(piece.strip(b"\0") for piece in _pieces(whole, min(end - 1, size - 4), size)):
        return None
    raise DamagedLogError(path, offset, cause)


def _pieces(whole: FileBytes, start: int, stop: int) -> Iterator[bytes]:
    for position in range(start, stop, BLOCK_BYTES):
        yield whole[position : min(position + BLOCK_BYTES, stop)]
