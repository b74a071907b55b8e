"""Runs one after another in the command's own process, where a debugger can reach them."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable

from rollwright import timing
from rollwright.cli.signals import stop_signals
from rollwright.experiment.executors.attempt import Work
from rollwright.experiment.executors.interface import News, Order, Update
from rollwright.experiment.executors.local.channel import Message
from rollwright.experiment.executors.result import Account, Ending
from rollwright.files import WriteError
from rollwright.timing.tree import format_tree


class InProcessExecutor:
    """No time limits and no retries, and what a run prints goes to the terminal."""

    def __init__(self, show: Callable[[Update], None]) -> None:
        self._show = show
        self._ended: list[News] = []

    def start(self, order: Order) -> None:
        account = Account(order)

        def hear(message: Message) -> None:
            if isinstance(update := account.hear(message), Update):
                self._show(update)

        def interrupt(number: int, frame: object) -> None:
            if callable(handler := before[number]):
                handler(number, None)  # the command's own, which keeps further runs from starting
            work.interrupt()

        try:
            order.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WriteError(order.path, error) from error
        work = Work(order, hear)
        before = {number: signal.getsignal(number) for number in stop_signals()}
        for number in before:
            signal.signal(number, interrupt)
        try:
            work.run()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        ending = account.ending or Ending("failed")
        account.note(f"{ending.status} with --in-process, so its output went to the terminal")
        account.note(ending.error or f"its timers:\n{format_tree(timing.snapshot())}")
        self._ended.append(account.settle(ending))

    def poll(self, timeout_s: float) -> list[News]:
        if not self._ended:  # waiting for another command's checkpoint
            time.sleep(timeout_s)
        ended, self._ended = self._ended, []
        return ended

    def stop(self, hurry: bool) -> None:
        return

    def close(self) -> None:
        return
