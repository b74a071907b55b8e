"""One attempt at a run, in the process that holds the user's code."""

from __future__ import annotations

import contextlib
import faulthandler
import logging
import os
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from rollwright import timing
from rollwright.errors import RollwrightError
from rollwright.experiment.executors import descendants
from rollwright.experiment.executors.interface import RunRequest
from rollwright.experiment.executors.local.channel import Channel, Message
from rollwright.experiment.executors.result import Ending
from rollwright.experiment.output import provenance
from rollwright.experiment.run.perform import Progress, Tally, perform
from rollwright.files import WriteError
from rollwright.timing.trace import tracing
from rollwright.timing.tree import format_tree

REPORT_INTERVAL_S = 0.1
MAX_ERROR_LENGTH = 2_000
MAX_NOTICES = 10


class RunAttempt:
    """Performs a request, and tells `send` enough that a `PendingResult` survives its sudden death."""

    def __init__(self, request: RunRequest, send: Callable[[Message], None]) -> None:
        self._request, self._send = request, send
        self._tally = Tally()
        self._reported: tuple[str, bool] | None = None
        self._report_at = 0.0
        self._stop_asked = False
        self._interruptible = False

    def run(self) -> None:
        timing.reset()
        error: BaseException | None = None
        trace = (
            tracing(self._request.path / "trace.json") if self._request.trace else contextlib.nullcontext()
        )
        try:
            with trace:
                self._perform()
        except BaseException as raised:
            error = raised
            if not isinstance(raised, RollwrightError | KeyboardInterrupt):  # ours say it all
                with contextlib.suppress(OSError):  # a full disk
                    traceback.print_exception(raised)
        self._send(self._conclusion(error))

    def interrupt(self, *_: object) -> None:
        """A signal handler. Only the first interrupts: the next must not cut saving or parking short."""
        if not self._stop_asked:
            self._stop_asked = True
            self._send({"stopping": True})
            if self._interruptible:
                raise KeyboardInterrupt

    def _perform(self) -> None:
        try:
            self._interruptible = True
            if self._stop_asked:
                raise KeyboardInterrupt
            perform(
                self._request.config,
                self._request.folder,
                self._tally,
                self._on_progress,
                self._request.resume,
            )
        finally:
            self._interruptible = False

    def _on_progress(self, progress: Progress) -> None:
        if progress.phase == "closing":  # said in a `finally`, so the exception is that of the work
            self._interruptible = False
            self._send({**self._conclusion(sys.exception()), "progress": asdict(progress)})
            return
        if self._stop_asked and sys.exception() is None:
            raise KeyboardInterrupt  # the first was swallowed, by a bare `except` or a finaliser
        state, now = (progress.phase, self._tally.moved), time.monotonic()
        if state == self._reported and now < self._report_at:
            return
        message = {"progress": asdict(progress), "tally": asdict(self._tally)}
        if state != self._reported:
            message["versions"] = provenance.loaded_versions()
        self._reported, self._report_at = state, now + REPORT_INTERVAL_S
        self._send(message)
        while (
            self._tally.on_hardware
            and self._request.clearance
            and not os.path.exists(self._request.clearance)
        ):
            time.sleep(REPORT_INTERVAL_S)
            self._send(message)  # progress is dropped when its reader is behind

    def _conclusion(self, error: BaseException | None) -> Message:
        try:
            if self._reported:  # before that, the timers of an earlier attempt may not have been restored
                self._request.folder.write_timings(timing.snapshot())
        except WriteError as full:
            error = error or full
        ending = asdict(_ending_of(error))
        return {"ending": ending, "tally": asdict(self._tally), "versions": provenance.loaded_versions()}


def become_worker(request: RunRequest, supervisor: Channel, log: int) -> NoReturn:
    """Turn a fresh fork into the run's process. It exits as Python does, so users' atexit hooks run."""
    descendants.die_with_parent()
    os.setpgid(0, 0)  # a simulator that signals its own group misses the supervisor
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)
    with contextlib.suppress(OSError):  # short of memory, the kernel should pick a run over the command
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    np.random.seed()  # or every run would draw the forkserver's numbers

    def send(message: Message) -> None:
        if "versions" in message:  # at each change of phase, as some simulators install their own handler
            signal.signal(signal.SIGTERM, attempt.interrupt)
        supervisor.send(message)

    attempt = RunAttempt(request, send)
    for number in (signal.SIGCHLD, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, attempt.interrupt)
    os.register_at_fork(after_in_child=_default_signals)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    _route_messages(supervisor, robot=request.config.spec.env.remote is not None)
    attempt.run()
    with contextlib.suppress(OSError):
        print(format_tree(timing.snapshot()))
    sys.exit(0)


class _Notices(logging.Handler):
    """Passes the first few warnings on to the user's terminal."""

    def __init__(self, supervisor: Channel) -> None:
        super().__init__(logging.WARNING)
        self._supervisor, self._left = supervisor, MAX_NOTICES

    def emit(self, record: logging.LogRecord) -> None:
        self._left -= 1
        if self._left >= 0:
            self._supervisor.send(
                {"notice": record.getMessage()[:500] if self._left else "more are in its log"}
            )


def _route_messages(supervisor: Channel, robot: bool) -> None:
    ours, to_log = logging.getLogger("rollwright"), logging.StreamHandler()
    to_log.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    ours.setLevel(logging.INFO)
    ours.handlers, ours.propagate = [to_log, _Notices(supervisor)], False
    show = warnings.showwarning

    def show_and_tell(message: Warning | str, *details: Any, **named: Any) -> None:
        show(message, *details, **named)
        supervisor.send({"notice": str(message)[:500]})

    if robot:  # its client warns, for one, when the arm could not be parked
        warnings.showwarning = show_and_tell


def _default_signals() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _ending_of(error: BaseException | None) -> Ending:
    if error is None:
        return Ending("completed")
    if isinstance(error, KeyboardInterrupt):
        return Ending("interrupted", "interrupted")
    if isinstance(error, RollwrightError):
        keys = getattr(error, "keys", None)
        return Ending("failed", str(error)[:MAX_ERROR_LENGTH], None if keys is None else list(keys))
    return Ending("failed", "".join(traceback.format_exception_only(error)).strip()[:MAX_ERROR_LENGTH])
