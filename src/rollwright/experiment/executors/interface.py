"""What the command and an executor say to each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from rollwright.results.folder import RunFolder

if TYPE_CHECKING:
    from rollwright.experiment.file.spec import RunConfig

Message = dict[str, Any]


@dataclass(frozen=True)
class RunRequest:
    """Perform one run into one folder."""

    config: RunConfig
    path: Path
    resume: bool = False
    trace: bool = False
    git: dict[str, Any] | None = None
    clearance: str | None = None
    """A file that must exist before hardware moves. It shows that a distant command knows of the hardware."""
    check_only: bool = False
    """Build the run and describe it, in place of performing it."""
    train_only: bool = False
    """Leave the evaluation to a trial."""
    trial: dict[str, Any] | None = None
    """The `spec` and the `runs` of a trial to play. `config` then only gives the limits."""
    watched: bool = False
    """Send each report of stats as a `Report`, and wait for its answer."""

    @property
    def key(self) -> str:
        return f"{self.config.name}:seed-{self.config.seed}"

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)

    def to_json(self) -> Message:
        return {**vars(self), "config": self.config.model_dump(mode="json"), "path": str(self.path)}

    @classmethod
    def from_json(cls, sent: Message) -> RunRequest:
        from rollwright.experiment.file.spec import RunConfig  # loads Gymnasium, which `collect` can spare

        return cls(**{**sent, "config": RunConfig.model_validate(sent["config"]), "path": Path(sent["path"])})


@dataclass(frozen=True)
class Update:
    """How far a run has got."""

    key: str
    phase: str
    done: int = 0
    total: int | None = None
    steps: int = 0
    reward: float | None = None
    on_hardware: bool | None = None
    """None until the env is built."""


@dataclass(frozen=True)
class Notice:
    """A warning that should not wait for someone to open the log."""

    key: str
    text: str

    def __str__(self) -> str:
        return f"{self.key} warning: {self.text}"


@dataclass(frozen=True)
class Report:
    """A run's stats at one step. The run waits until it is answered or stopped."""

    key: str
    step: int
    values: dict[str, float]
    ticket: str
    """Goes with the answer, so that a run that was started again takes none that is stale."""


@dataclass(frozen=True)
class Ended:
    key: str
    result: dict[str, Any]
    """The content of result.json, even if the disk had no room for it."""
    fault: list[str | int] | None = None
    """Where the cause is a mistake in the experiment file, its keys within the run."""
    findings: Sequence[str] = ()
    """The description that `check_only` asks for."""


Event = Update | Notice | Report | Ended


@dataclass
class Stop:
    """How a signal handler or another thread asks an experiment to end."""

    level: int = 0
    """0: go on. 1: save and stop. 2: stop now."""
    interrupt: Callable[[], None] | None = None
    """Reaches a run in the caller's own process, which leaves no time between two polls."""

    moves_robot: bool = False
    """Set by the experiment once it is known to drive a robot. It must then be stopped, never suspended."""
    signal: int | None = None
    """The last signal that asked for it."""

    def ask(self, hurry: bool = False) -> None:
        self.level = max(self.level, 2 if hurry else 1)
        if self.interrupt:
            self.interrupt()


class Executor(Protocol):
    def start(self, request: RunRequest) -> None: ...

    def poll(self, timeout_s: float) -> list[Event]:
        """Wait for events, for at most `timeout_s`. Each request gets exactly one `Ended`."""

    def answer(self, report: Report, go_on: bool) -> None:
        """Tell the run whether to go on training."""

    def stop(self, hurry: bool) -> None:
        """Have every run save and end. With `hurry`, wait for none but those that drive a robot."""

    def close(self) -> None:
        """End whatever is left."""
