"""Files that appear whole or not at all, locks on files, and the version of our stored formats."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rollwright.errors import RollwrightError, UsageError

FORMAT_VERSION = 1


class WriteError(RollwrightError):
    """A file could not be written. What was stored before is unchanged."""

    def __init__(self, path: Path, cause: OSError) -> None:
        super().__init__(f"cannot write {path}: {cause.strerror or cause}")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError into a WriteError that names `path`."""
    try:
        yield
    except OSError as error:
        raise WriteError(path, error) from error


def write_whole(path: Path, content: bytes | str) -> None:
    """Replace `path` in one step, so that a kill or a full disk leaves the old file as it was."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with writing(path):
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe: renaming would destroy it
            path.write_bytes(data)
            return
        if path.is_symlink():
            path = Path(os.path.realpath(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.tmp")
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Write strict JSON. A NaN is a ValueError: the caller decides what stands for it."""
    write_whole(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """Take a `flock` without waiting. The kernel drops it when its last holder dies."""
    import fcntl  # POSIX only, unlike the rest

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def is_locked(path: Path) -> bool:
    """Whether someone holds the file for themselves."""
    try:
        with path.open("rb") as file:
            return not try_lock(file.fileno(), shared=True)
    except OSError:  # it was never locked, or can't be here
        return False


def check_format_version(stored: Mapping[str, Any], source: Path) -> None:
    """Refuse a stored record that this release can't read."""
    version = stored.get("format_version")
    if type(version) is not int or version < 1:
        raise UsageError(f"{source} is not a Rollwright file: it has no valid format_version")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{source} has format_version {version}, and this Rollwright reads up to {FORMAT_VERSION}; "
            "upgrade Rollwright to open it"
        )
