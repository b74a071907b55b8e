"""Runs one after another in the command's own process, where a debugger can reach them."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable

from rollwright import timing
from rollwright.cli.signals import stop_signals
from rollwright.experiment.executors.attempt import RunAttempt
from rollwright.experiment.executors.interface import Event, RunRequest, Update
from rollwright.experiment.executors.local.channel import Message
from rollwright.experiment.executors.result import Ending, PendingResult
from rollwright.files import WriteError
from rollwright.timing.tree import format_tree


class InProcessExecutor:
    """No time limits and no retries, and what a run prints goes to the terminal."""

    def __init__(self, show: Callable[[Update], None]) -> None:
        self._show = show
        self._ended: list[Event] = []

    def start(self, request: RunRequest) -> None:
        result = PendingResult(request)

        def hear(message: Message) -> None:
            if isinstance(update := result.hear(message), Update):
                self._show(update)

        def interrupt(number: int, frame: object) -> None:
            if callable(handler := before[number]):
                handler(number, None)  # the command's own, which keeps further runs from starting
            attempt.interrupt()

        try:
            request.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WriteError(request.path, error) from error
        attempt = RunAttempt(request, hear)
        before = {number: signal.getsignal(number) for number in stop_signals()}
        for number in before:
            signal.signal(number, interrupt)
        try:
            attempt.run()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        ending = result.ending or Ending("failed")
        result.note(f"{ending.status} with --in-process, so its output went to the terminal")
        result.note(ending.error or f"its timers:\n{format_tree(timing.snapshot())}")
        self._ended.append(result.settle(ending))

    def poll(self, timeout_s: float) -> list[Event]:
        if not self._ended:  # waiting for another command's checkpoint
            time.sleep(timeout_s)
        ended, self._ended = self._ended, []
        return ended

    def stop(self, hurry: bool) -> None:
        return

    def close(self) -> None:
        return
