"""What the command and an executor say to each other."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from rollwright.experiment.file.spec import RunConfig
from rollwright.results.folder import RunFolder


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

    @property
    def key(self) -> str:
        return f"{self.config.name}:seed-{self.config.seed}"

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "config": self.config.model_dump(mode="json"), "path": str(self.path)}

    @classmethod
    def from_json(cls, sent: dict[str, Any]) -> RunRequest:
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


@dataclass(frozen=True)
class Ended:
    key: str
    result: dict[str, Any]
    """The content of result.json, even if the disk had no room for it."""
    fault: list[str | int] | None = None
    """Where the cause is a mistake in the experiment file, its keys within the run."""


Event = Update | Notice | Ended


class Executor(Protocol):
    def start(self, request: RunRequest) -> None: ...

    def poll(self, timeout_s: float) -> list[Event]:
        """Wait for events, for at most `timeout_s`. Each request gets exactly one `Ended`."""

    def stop(self, hurry: bool) -> None:
        """Have every run save and end. With `hurry`, wait for none but those that drive a robot."""

    def close(self) -> None:
        """End whatever is left."""
