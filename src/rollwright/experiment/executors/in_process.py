"""Runs one after another in the command's own process, where a debugger can reach them."""

from __future__ import annotations

import time
from collections.abc import Callable

from rollwright import timing
from rollwright.experiment.executors.attempt import RunAttempt
from rollwright.experiment.executors.interface import Event, Message, RunRequest, Stop, Update
from rollwright.experiment.executors.result import Ending, PendingResult
from rollwright.files import writing
from rollwright.timing.tree import format_tree


class InProcessExecutor:
    """No time limits and no retries, and what a run prints goes to the terminal."""

    def __init__(self, stop: Stop, show: Callable[[Update], None], log: Callable[[str], None]) -> None:
        self._stop, self._show, self._log = stop, show, log
        self._ended: list[Event] = []

    def start(self, request: RunRequest) -> None:
        result = PendingResult(request)

        def hear(message: Message) -> None:
            if isinstance(event := result.hear(message), Update):
                self._stop.moves_robot |= bool(event.on_hardware)
                self._show(event)
                result.write_interim_if_due()
            elif event:
                self._log(str(event))

        with writing(request.path):
            request.path.mkdir(parents=True, exist_ok=True)
        attempt = RunAttempt(request, hear, self._log)
        self._stop.interrupt = attempt.interrupt
        attempt.run()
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
