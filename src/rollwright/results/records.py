"""Reading our stored JSON records, which may have been damaged or edited since."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

from rollwright.errors import UsageError
from rollwright.files import check_format_version


class DamagedError(UsageError):
    """A stored file is not what we wrote."""

    def __init__(self, where: Path | str, cause: object) -> None:
        super().__init__(f"{where} is damaged: {cause}")


def is_draft(path: Path) -> bool:
    """Whether it is what `write_whole` leaves when it is killed."""
    return re.fullmatch(r"\..+\.[0-9]+-[0-9]+\.tmp", path.name) is not None


def remove_drafts(paths: Iterable[Path]) -> None:
    """Only where nothing is writing."""
    with contextlib.suppress(OSError):  # a draft harms no reader
        for path in filter(is_draft, paths):
            path.unlink()


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def parse_object(data: bytes, where: Path | str) -> dict[str, Any]:
    """Parse one strict JSON object."""
    try:
        value = _DECODER.decode(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise DamagedError(where, error) from None
    if not isinstance(value, dict):
        raise DamagedError(where, "expected a JSON object")
    return value


def read_stored(path: Path) -> bytes | None:
    """Return a file's bytes, or None where there is no such file."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def read_record(path: Path) -> dict[str, Any] | None:
    """Return a versioned JSON file's content, or None where there is no such file."""
    data = read_stored(path)
    if data is None:
        return None
    record = parse_object(data, path)
    check_format_version(record, path)
    return record
