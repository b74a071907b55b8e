"""Who may write an output folder. The kernel drops these locks when their last holder dies."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

from rollwright.errors import UsageError
from rollwright.files import is_locked, try_lock, writing

LOCK_FILES = (".lock", ".turn")
PATIENCE_S = 3.0  # the processes of a command that was just killed need a moment to end


class BusyError(UsageError):
    """Another command holds the folder."""


def claim(
    folder: Path, *, shared: bool = False, patience_s: float = PATIENCE_S
) -> contextlib.AbstractContextManager[int]:
    """Hold `folder` against other commands. A child process that is given the descriptor holds it too."""
    return _holding(folder / ".lock", shared, patience_s)


def taking_turns(folder: Path) -> contextlib.AbstractContextManager[int]:
    """Wait until no other command is writing the files at the top of `folder`."""
    return _holding(folder / ".turn", False, math.inf)


def is_claimed(folder: Path) -> bool:
    return is_locked(folder / ".lock")


@contextlib.contextmanager
def _holding(path: Path, shared: bool, patience_s: float) -> Iterator[int]:
    deadline = time.monotonic() + patience_s
    while (descriptor := _acquire(path, shared)) is None:
        if time.monotonic() > deadline:
            raise BusyError(f"another command is writing {path.parent}; wait for it, or choose another --out")
        time.sleep(0.02)
    try:
        yield descriptor
    finally:
        with contextlib.suppress(OSError):  # a lock file left behind holds nothing
            if try_lock(descriptor) and _is_at(descriptor, path):
                path.unlink()
        os.close(descriptor)


def _acquire(path: Path, shared: bool) -> int | None:
    with writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)  # NFS locks only what is open for writing
    try:
        if try_lock(descriptor, shared=shared) and _is_at(descriptor, path):
            return descriptor
    except OSError as error:
        raise UsageError(
            f"cannot lock {path.parent}: {error.strerror}; choose an --out on a file system that has flock"
        ) from error
    os.close(descriptor)
    return None


def _is_at(descriptor: int, path: Path) -> bool:
    """The last holder removes the file, and a lock on a removed file keeps nobody out."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False
