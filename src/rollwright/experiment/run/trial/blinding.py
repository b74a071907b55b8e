"""Keeping what a policy prints, warns of or raises from the operator of a blind trial."""

from __future__ import annotations

import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rollwright.errors import RollwrightError
from rollwright.files import write_whole, writing
from rollwright.robot.errors import RobotError

_WHOEVER_PLAYS = ("busy", "halted", "shutdown", "observation", "lost", "token", "version", "changed")


class _Warnings(logging.Handler):
    def __init__(self, keep: Callable[[str], None], public: Sequence[logging.Handler] = ()) -> None:
        super().__init__(logging.WARNING)
        self._keep, self._public = keep, public

    def emit(self, record: logging.LogRecord) -> None:
        self._keep(record.getMessage())
        for handler in self._public if getattr(record, "for_operator", False) else ():
            handler.handle(record)


@contextmanager
def noting_warnings(keep: Callable[[str], None]) -> Iterator[None]:
    """Give `keep` each warning, which is shown as always."""
    logger, handler = logging.getLogger("rollwright"), _Warnings(keep)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def silenced(log: Path, keep: Callable[[str], None]) -> Iterator[None]:
    """Send all that Python or C prints to `log`, and warnings to `keep`, but for those about the rig."""
    logger = logging.getLogger("rollwright")
    before = logger.handlers, logger.propagate, warnings.showwarning
    with _printing_to(log):
        try:
            logger.handlers = [_Warnings(keep, logger.handlers), logging.StreamHandler()]
            logger.propagate = False
            warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
            yield
        finally:
            logger.handlers, logger.propagate, warnings.showwarning = before


@contextmanager
def withholding_errors(path: Path) -> Iterator[None]:
    """A resume plays the same policy next, so an error that names it would give that episode away."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RobotError) and error.code in _WHOEVER_PLAYS:
            raise
        write_whole(path, traceback.format_exc())
        raise RollwrightError(
            f"an episode failed. The cause may tell whose it was, so it is in {path}, for someone "
            "other than the operator to read; --resume then goes on"
        ) from None


@contextmanager
def _printing_to(log: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with writing(log):
            log.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(log.open("ab"))
        for number, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            stack.callback(os.close, saved := os.dup(number))
            stack.callback(os.dup2, saved, number)
            stack.callback(stream.flush)
            os.dup2(file.fileno(), number)
        yield
