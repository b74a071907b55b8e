"""Progress on standard error: one live table on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rollwright.cli.printing import format_number, format_time, say
from rollwright.cli.signals import stopping_on_signals
from rollwright.cli.summary import print_merged_timers, print_summary
from rollwright.experiment.executors.interface import Notice, Stop, Update
from rollwright.experiment.listener import Listener
from rollwright.experiment.outcome import Outcome
from rollwright.text import printable
from rollwright.timing.summary import TimerStats
from rollwright.timing.tree import format_tree

if TYPE_CHECKING:
    from rich.table import Table

REDRAW_S, LINE_S = 0.2, 10.0
RATE_WINDOW_S = 15.0


@dataclass
class Row:
    key: str
    state: str = "waiting"
    running: bool = False
    recent: deque[tuple[float, Update]] = field(default_factory=deque)
    """The updates of its present phase, with their times."""
    said_at: float = -math.inf

    def add(self, update: Update, now: float) -> None:
        if update.phase != self.state:
            self.recent.clear()
        self.state = update.phase
        self.recent.append((now, update))
        while len(self.recent) > 2 and self.recent[1][0] < now - RATE_WINDOW_S:
            self.recent.popleft()

    def figures(self) -> tuple[str, str, str, str]:
        """Done of total, steps a second, recent reward and time left; each empty while unknown."""
        if not self.recent:
            return "", "", "", ""
        (start, first), (end, last) = self.recent[0], self.recent[-1]
        count = f"{last.done:,}/{last.total:,}" if last.total else ""
        reward = "" if last.reward is None else format_number(last.reward)
        rate = left = ""
        if end > start and last.steps > first.steps:
            rate = format_number((last.steps - first.steps) / (end - start))
        if last.total and last.done > first.done:
            left = format_time(max(last.total - last.done, 0) * (end - start) / (last.done - first.done))
        return count, rate, reward, left


class PlainProgress(Listener, contextlib.AbstractContextManager):
    """From the first run until it exits, signals ask `stop`, so that none cuts the merge short.

    With several runs it is quiet, unless `verbose`: it tells what went wrong, and their timers as one tree.
    """

    def __init__(self, verbose: bool = False, stop: Stop | None = None) -> None:
        """A caller that brings its own `stop` keeps the signals."""
        self._verbose, self._quiet, self._takes_signals = verbose, False, stop is None
        self._noticed: set[str] = set()
        self._ended, self._counted_at = 0, time.monotonic()
        self.rows: dict[str, Row] = {}
        self.stop = stop or Stop()
        self._held = contextlib.ExitStack()

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def on_begin(self, keys: Sequence[str]) -> None:
        self.rows = {key: Row(key) for key in keys}
        self._quiet = len(keys) > 1 and not self._verbose
        # No earlier: Ray sets a handler of its own.
        if self._takes_signals:
            self._held.enter_context(stopping_on_signals(self.stop))

    def on_start(self, key: str) -> None:
        self.rows[key].state, self.rows[key].running = "starting", True
        self.rows[key].said_at = time.monotonic()
        if not self._quiet:
            self.on_message(f"{key} started")

    def on_notice(self, notice: Notice) -> None:
        if not (self._quiet and notice.text in self._noticed) or self.stop.moves_robot:
            self._noticed.add(notice.text)
            super().on_notice(notice)

    def on_update(self, update: Update) -> None:
        row, now = self.rows[update.key], time.monotonic()
        row.add(update, now)
        if now >= row.said_at + LINE_S:
            row.said_at = now
            count, *figures = row.figures()
            forms = (", {} steps/s", ", reward {}", ", {} left")
            rest = "".join(form.format(value) for form, value in zip(forms, figures, strict=True) if value)
            self.on_message(f"{row.key} {row.state} {count}".rstrip() + rest)

    def on_stopping(self, hurry: bool, parking: bool) -> None:
        how = " now" if hurry else ": the runs are saving what they have (Ctrl+C again to end them now)"
        robot = "; a run that drives a robot gets the time to park it" if parking else ""
        self.on_message(f"stopping{how}{robot}")

    def on_end(self, key: str, status: str, cause: str | None, timers: Mapping[str, TimerStats]) -> None:
        self.rows[key] = Row(key, status)
        self._ended += 1
        if self._quiet and status == "completed" and not cause:
            self._count_ended()
        else:
            self.on_message(f"{key} {status}" + (f": {cause}" if cause and cause != status else ""))
        if timers and not self._quiet:
            self.print(f"{key}\n{format_tree(timers)}\n")

    def _count_ended(self) -> None:
        """Runs that each end before their first line of progress would leave a log silent."""
        if (now := time.monotonic()) >= self._counted_at + LINE_S and self._ended < len(self.rows):
            self._counted_at = now
            self.on_message(f"{self._ended:,} of {len(self.rows):,} runs have ended")

    def on_verdict(self, outcome: Outcome) -> None:
        if len(self.rows) > 1:
            print_merged_timers(outcome)
        print_summary(outcome, self._verbose)

    def on_checked(self, line: str) -> None:
        self.print(line)

    def on_message(self, text: str) -> None:
        say(text, sys.stderr)

    def print(self, text: str) -> None:
        """Results go to standard output."""
        say(text, sys.stdout)


class LiveProgress(PlainProgress):
    def __init__(self, verbose: bool = False) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__(verbose)
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._drawn_at = -math.inf

    def on_begin(self, keys: Sequence[str]) -> None:
        super().on_begin(keys)
        self._held.callback(self._erase)
        self._live.start()
        self._console.show_cursor(True)  # or a kill would leave the terminal without one

    def on_start(self, key: str) -> None:
        self.rows[key].state, self.rows[key].running = "starting", True

    def on_update(self, update: Update) -> None:
        self.rows[update.key].add(update, time.monotonic())

    def _count_ended(self) -> None:
        """The table shows them."""

    def on_message(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._console.print(printable(text, keep="\n"), soft_wrap=True)

    def print(self, text: str) -> None:
        if sys.stdout.isatty():
            self.on_message(text)
        else:
            super().print(text)

    def on_poll(self) -> None:
        if (now := time.monotonic()) >= self._drawn_at + REDRAW_S:
            self._drawn_at = now
            with contextlib.suppress(OSError):
                self._live.update(self._table(), refresh=True)

    def on_verdict(self, outcome: Outcome) -> None:
        self._erase()
        super().on_verdict(outcome)

    def _erase(self) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()

    def _table(self) -> Table:
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        table = Table(box=None, pad_edge=False, caption_justify="left")
        table.add_column("run", overflow="fold")
        table.add_column("state", no_wrap=True)
        table.add_column("")
        for heading in ("done", "steps/s", "reward", "left"):
            table.add_column(heading, justify="right", no_wrap=True)
        room = max(self._console.height - 4, 1)
        by_interest = sorted(self.rows.values(), key=lambda r: (not r.running, r.state != "failed"))
        shown = {row.key for row in by_interest[:room]}
        for row in self.rows.values():
            if row.key in shown:
                last = row.recent[-1][1] if row.recent else None
                width = 20 if self._console.width >= 100 else 10
                bar = ProgressBar(last.total, last.done, width=width) if last and last.total else ""
                table.add_row(row.key, row.state, bar, *row.figures())
        if len(self.rows) > room:
            counts = Counter("running" if row.running else row.state for row in self.rows.values())
            table.caption = ", ".join(f"{count} {state}" for state, count in counts.items())
        return table
