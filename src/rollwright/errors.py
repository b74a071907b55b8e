"""Errors whose message says it all, so that they are shown without a traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class RollwrightError(Exception):
    """The work failed for a known cause. Exit code 1."""


class UsageError(RollwrightError, ValueError):
    """The call or a file is wrong. Exit code 2."""

    keys: tuple[str | int, ...] | None = None
    """Where in a run's keys the fault lies, if it was found only when the run was built."""


@contextmanager
def blamed_on(*keys: str | int) -> Iterator[None]:
    """Give a UsageError that has no place yet this one."""
    try:
        yield
    except UsageError as error:
        error.keys = error.keys or keys
        raise


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return "; did you mean 'x'?" for the nearest choice, or "" when none is near."""
    nearest = difflib.get_close_matches(word[:200], list(choices), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
