"""One attempt at a run, in the process that holds the user's code."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Mapping
from dataclasses import asdict

from rollwright import timing
from rollwright.errors import RollwrightError, UsageError, blamed_on
from rollwright.experiment.executors.interface import Message, RunRequest
from rollwright.experiment.executors.result import Ending, ending_of
from rollwright.experiment.executors.trial import perform_trial
from rollwright.experiment.output import provenance
from rollwright.experiment.run.checks import check_run
from rollwright.experiment.run.perform import perform
from rollwright.experiment.run.tally import Progress, Tally
from rollwright.files import WriteError
from rollwright.timing.trace import tracing

REPORT_INTERVAL_S = 0.1
MAX_NOTICES, MAX_NOTICE_LENGTH = 20, 1_000


class _Notices(logging.Handler):
    """Passes each of the first few warnings on, to the user's terminal and the run's result."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        super().__init__(logging.WARNING)
        self._send = send
        self._sent: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = (
            record.getMessage()[:MAX_NOTICE_LENGTH]
            if len(self._sent) < MAX_NOTICES
            else "more are in its log"
        )
        if text not in self._sent:
            self._sent.add(text)
            self._send({"notice": text})


class RunAttempt:
    """Performs a request, and tells `send` enough that a `PendingResult` survives its sudden death.

    `answer_to` takes the ticket of a report that was sent, and waits to hear whether training goes on.
    """

    def __init__(
        self,
        request: RunRequest,
        send: Callable[[Message], None],
        answer_to: Callable[[str], bool],
        log: Callable[[str], None],
    ) -> None:
        self._request, self._send, self._answer_to, self._log = request, send, answer_to, log
        self._thread = threading.current_thread()
        self._findings: list[str] = []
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
        logger, notices = logging.getLogger("rollwright"), _Notices(self._send)
        logger.addHandler(notices)
        try:
            with trace:
                self._perform()
        except BaseException as raised:
            error = raised
            if not isinstance(raised, RollwrightError | KeyboardInterrupt):  # ours say it all
                self._log(traceback.format_exc().rstrip())
        logger.removeHandler(notices)
        self._send(self._conclusion(error))

    def interrupt(self, *_: object) -> None:
        """Only the first call interrupts: the next must not cut saving or parking short.

        As a signal handler it does so at once, and from another thread at the run's next progress.
        """
        if not self._stop_asked:
            self._stop_asked = True
            self._send({"stopping": True})
            if self._interruptible and threading.current_thread() is self._thread:
                raise KeyboardInterrupt

    def _perform(self) -> None:
        try:
            self._interruptible = True
            if self._stop_asked:
                raise KeyboardInterrupt
            request = self._request
            if request.check_only:
                self._check()
            elif request.trial:
                perform_trial(request, self._tally, self._on_progress)
            else:
                on_stats = self._on_stats if request.watched else None
                config, folder, evaluates = request.config, request.folder, not request.train_only
                perform(config, folder, self._tally, self._on_progress, request.resume, on_stats, evaluates)
        finally:
            self._interruptible = False

    def _check(self) -> None:
        """Here the run as a whole is to blame for a mistake that has no place, or for a foreign exception."""
        with blamed_on():
            try:
                self._findings = check_run(self._request.config)
            except RollwrightError:
                raise
            except Exception as error:
                self._log(traceback.format_exc().rstrip())
                raise UsageError(f"building it raised {error!r}") from error

    def _on_stats(self, step: int, values: Mapping[str, float]) -> bool:
        if not self._stop_asked:
            ticket = uuid.uuid4().hex
            self._send({"report": {"step": step, "values": dict(values), "ticket": ticket}})
            go_on = self._answer_to(ticket)
            if not self._stop_asked:
                return go_on
        raise KeyboardInterrupt  # the first was swallowed, and no further step may follow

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
        ending = asdict(Ending("completed", findings=self._findings) if error is None else ending_of(error))
        return {"ending": ending, "tally": asdict(self._tally), "versions": provenance.loaded_versions()}
