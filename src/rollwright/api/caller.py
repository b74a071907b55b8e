"""The program that called `run`: its `on_stats`, and its ways of stopping the runs."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import numpy as np

from rollwright.cli.signals import stopping_on_signals
from rollwright.experiment.executors.interface import Notice, Report, Stop, Update
from rollwright.experiment.listener import Listener
from rollwright.experiment.outcome import Outcome
from rollwright.timing.summary import TimerStats

OnStats = Callable[[str, int, int, dict[str, float]], object]


class Caller(Listener, contextlib.AbstractContextManager):
    """Passes all that it hears on to `printer`. In the main thread it has the signals until it exits."""

    def __init__(
        self, printer: Listener, stop: Stop, on_stats: OnStats | None, asked: threading.Event | None
    ) -> None:
        self._printer, self._on_stats, self._asked = printer, on_stats, asked
        self.watches_stats = on_stats is not None
        self.stop = stop
        self.error: BaseException | None = None
        """What `on_stats` raised."""
        self.warnings: list[str] = []
        """Those about the call, which no file holds."""
        self._in_main_thread = threading.current_thread() is threading.main_thread()
        self._held = contextlib.ExitStack()
        if self._in_main_thread and (handler := signal.getsignal(signal.SIGTERM)) is not None:
            self._held.callback(signal.signal, signal.SIGTERM, handler)  # Ray leaves its own behind

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def on_stats(self, report: Report) -> bool:
        assert self._on_stats is not None
        name, _, seed = report.key.rpartition(":seed-")
        of_run = self.stop.interrupt
        try:
            try:
                # Nobody polls meanwhile, so a slow `on_stats` would keep a stop from the other runs.
                self.stop.interrupt = of_run or self._interrupt_once
                answer = self._on_stats(name, int(seed), report.step, report.values)
            finally:
                self.stop.interrupt = of_run
        except BaseException as error:
            self.error = self.error or error
            self.stop.ask()
            return True
        self._heed_event()
        return not (answer is False or answer is np.False_)

    def _interrupt_once(self) -> NoReturn:
        self.stop.interrupt = None
        raise KeyboardInterrupt

    def _heed_event(self) -> None:
        if self._asked and self._asked.is_set() and not self.stop.level:
            self.stop.ask()

    def on_message(self, text: str) -> None:
        if text.startswith(("note: ", "warning: ")):
            self.warnings.append(text)
        self._printer.on_message(text)

    def on_begin(self, keys: Sequence[str]) -> None:
        if self._in_main_thread:
            self._held.enter_context(stopping_on_signals(self.stop))
        self._printer.on_begin(keys)
        self._heed_event()

    def on_update(self, update: Update) -> None:
        self._printer.on_update(update)
        self._heed_event()

    def on_poll(self) -> None:
        self._heed_event()

    def on_notice(self, notice: Notice) -> None:
        self._printer.on_notice(notice)

    def on_start(self, key: str) -> None:
        self._printer.on_start(key)

    def on_stopping(self, hurry: bool, parking: bool) -> None:
        self._printer.on_stopping(hurry, parking)

    def on_end(self, key: str, status: str, cause: str | None, timers: Mapping[str, TimerStats]) -> None:
        self._printer.on_end(key, status, cause, timers)

    def on_verdict(self, outcome: Outcome) -> None:
        self._printer.on_verdict(outcome)
