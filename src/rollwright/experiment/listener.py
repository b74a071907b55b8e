"""How a caller follows an experiment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rollwright.experiment.executors.interface import Notice, Report, Update
from rollwright.experiment.outcome import Outcome
from rollwright.timing.summary import TimerStats


class Listener:
    """Called in the caller's own thread. This one ignores everything: override what you want to hear."""

    watches_stats = False
    """Whether `on_stats` is to be called."""

    def on_message(self, text: str) -> None:
        """A note, warning or error, worded for the user."""

    def on_notice(self, notice: Notice) -> None:
        self.on_message(str(notice))

    def on_stats(self, report: Report) -> bool:
        """The run waits for the answer: whether to go on training."""
        return True

    def on_begin(self, keys: Sequence[str]) -> None:
        """These runs are about to be performed. From here on a `Stop` is heeded."""

    def on_start(self, key: str) -> None: ...

    def on_update(self, update: Update) -> None: ...

    def on_poll(self) -> None:
        """Comes about ten times a second at least, while runs are in processes of their own."""

    def on_stopping(self, hurry: bool, parking: bool) -> None:
        """The runs have been asked to stop. With `parking`, one of them drives a robot."""

    def on_end(self, key: str, status: str, cause: str | None, timers: Mapping[str, TimerStats]) -> None: ...

    def on_verdict(self, outcome: Outcome) -> None:
        """Comes before the merge, which takes a while and can fail."""

    def on_checked(self, line: str) -> None:
        """A line of what `check` finds."""
