"""Who may write an output folder. The kernel drops these locks when their last holder dies."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

from rollwright.errors import UsageError
from rollwright.files import WriteError

LOCK_FILES = (".lock", ".turn")
PATIENCE_S = 3.0  # the processes of a command that was just killed need a moment to end


class BusyError(UsageError):
    """Another command holds the folder."""


def claim(folder: Path, *, shared: bool = False) -> contextlib.AbstractContextManager[int]:
    """Hold `folder` against other commands. A child process that is given the descriptor holds it too."""
    return _holding(folder / ".lock", shared, PATIENCE_S)


def taking_turns(folder: Path) -> contextlib.AbstractContextManager[int]:
    """Wait until no other command is writing the files at the top of `folder`."""
    return _holding(folder / ".turn", False, math.inf)


def is_claimed(folder: Path) -> bool:
    path = folder / ".lock"
    try:
        with path.open("rb") as file:
            return not _try_lock(file.fileno(), path, shared=True)
    except FileNotFoundError:
        return False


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
            if _try_lock(descriptor, path, shared=False) and _is_at(descriptor, path):
                path.unlink()
        os.close(descriptor)


def _acquire(path: Path, shared: bool) -> int | None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)  # NFS locks only what is open for writing
    except OSError as error:
        raise WriteError(path.parent, error) from error
    if _try_lock(descriptor, path, shared) and _is_at(descriptor, path):
        return descriptor
    os.close(descriptor)
    return None


def _is_at(descriptor: int, path: Path) -> bool:
    """The last holder removes the file, and a lock on a removed file keeps nobody out."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False


def _try_lock(descriptor: int, path: Path, shared: bool) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EWOULDBLOCK, errno.EACCES):
            return False
        raise UsageError(
            f"cannot lock {path.parent}: {error.strerror}; choose an --out on a file system that has flock"
        ) from error
    return True
