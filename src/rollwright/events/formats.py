"""Name the format of a file that is sound, but no log that we read."""

from __future__ import annotations

import json
from pathlib import Path

from rollwright.events.records import DamagedLogError

TEXT = "a text file"
_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
    b"\x1f\x8b\x08": "a gzip archive (unpack it)",
    b"BZh": "a bzip2 archive (unpack it)",
    b"\xfd7zXZ": "an xz archive (unpack it)",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive (unpack it)",
    b"PK\x03\x04": "a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (save it as CSV)",
    b":W&B": "a Weights & Biases run (export it as CSV)",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    b"\x89HDF": "an HDF5 file",
    b"SQLite format 3": "an SQLite database",
    b"\x93NUMPY": "a NumPy array",
    b"\x89PNG": "a PNG picture",
    b"\xff\xd8\xff": "a JPEG picture",
    b"%PDF": "a PDF file",
    **{bytes([0x80, protocol]): "a Python pickle" for protocol in range(2, 6)},
}
_ZIPPED = {
    ".xlsx": "an Excel workbook (save it as CSV)",
    ".npz": "a NumPy archive",
    ".pt": "a PyTorch file",
    ".pth": "a PyTorch file",
}


class OtherFormatError(DamagedLogError):
    """The file is sound, and `cause` names its format. Programs catch it as what they can't read."""

    def __str__(self) -> str:
        return f"{self.path} is {self.cause}, not a TensorBoard, CSV or JSON-lines log"


def as_text(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def format_of(path: Path) -> str | None:
    """By the file's first bytes. None for an event file, and for what nothing here knows."""
    with path.open("rb") as file:
        head = file.read(512)
    if head[4:8] == bytes(4):  # the upper half of a record's length, whose lower half can be anything
        return "a gzip archive (unpack it)" if head[:4] == b"\x1f\x8b\x08\x00" else None
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return _ZIPPED.get(path.suffix.lower(), kind) if signature.startswith(b"PK") else kind
    if head[257:262] == b"ustar":
        return "a tar archive (unpack it)"
    return TEXT if len(head) >= 12 and min("".join(as_text(head).split()), default=" ") >= " " else None
