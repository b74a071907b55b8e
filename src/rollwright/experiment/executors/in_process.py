"""Runs one after another in the caller's own process, where a debugger can reach them."""

from __future__ import annotations

import contextvars
import time
from pathlib import Path
from typing import Protocol

from rollwright import timing
from rollwright.experiment.executors.attempt import RunAttempt
from rollwright.experiment.executors.interface import Event, Message, Notice, Report, RunRequest, Stop, Update
from rollwright.experiment.executors.process_state import borrowing_process
from rollwright.experiment.executors.result import Ending, PendingResult
from rollwright.files import writing
from rollwright.timing.tree import format_tree


class _Listener(Protocol):
    """Is called from within the run, since no poll comes before its end."""

    def on_message(self, text: str) -> None: ...
    def on_notice(self, notice: Notice) -> None: ...
    def on_update(self, update: Update) -> None: ...
    def on_stats(self, report: Report) -> bool: ...


class InProcessExecutor:
    """No time limits and no retries, and what a run prints goes to the terminal."""

    def __init__(self, stop: Stop, listener: _Listener) -> None:
        self._stop, self._listener = stop, listener
        self._ended: list[Event] = []
        self._answers: dict[str, bool] = {}

    def start(self, request: RunRequest) -> None:
        result, callers = PendingResult(request), contextvars.copy_context()

        def hear(message: Message) -> None:
            if isinstance(event := result.hear(message), Update):
                self._stop.moves_robot |= bool(event.on_hardware)
                self._listener.on_update(event)
                result.write_interim_if_due()
            elif isinstance(event, Report):
                self.answer(event, callers.run(self._listener.on_stats, event))
            elif event:
                self._listener.on_notice(event)

        def log(text: str) -> None:
            result.note(text)
            self._listener.on_message(text)

        with writing(request.path):
            request.path.mkdir(parents=True, exist_ok=True)
        attempt = RunAttempt(request, hear, self._answers.pop, log)
        with borrowing_process(Path(request.config.source_dir)):
            self._stop.interrupt = attempt.interrupt
            if self._stop.level:  # it came a moment before
                attempt.interrupt()
            # A context of its own, or its timers would nest in those that the caller has open.
            contextvars.Context().run(attempt.run)
            self._stop.interrupt = None
            timers = timing.snapshot()
        ending = result.ending or Ending("failed")
        result.note(f"{ending.status} with --in-process, so its output went to the terminal")
        result.note(ending.error or f"its timers:\n{format_tree(timers)}")
        self._ended.append(result.settle(ending))

    def poll(self, timeout_s: float) -> list[Event]:
        if not self._ended:  # waiting for another command's checkpoint
            time.sleep(timeout_s)
        ended, self._ended = self._ended, []
        return ended

    def answer(self, report: Report, go_on: bool) -> None:
        self._answers[report.ticket] = go_on

    def stop(self, hurry: bool) -> None:
        return

    def close(self) -> None:
        return
