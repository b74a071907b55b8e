"""Writes that really fail part-way, as on a full disk."""

import contextlib
import resource


@contextlib.contextmanager
def room_for(size):
    """No file can grow past `size` bytes. The cause then reads "File too large"."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
