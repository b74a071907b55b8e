"""What is known about one run, kept outside its process, and the result.json made from it."""

from __future__ import annotations

import contextlib
import os
import time
import traceback
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from rollwright.errors import RollwrightError, UsageError
from rollwright.experiment.executors.interface import (
    Ended,
    Event,
    Message,
    Notice,
    Report,
    RunRequest,
    Update,
)
from rollwright.experiment.output import provenance
from rollwright.files import WriteError
from rollwright.jsonable import jsonable

TAIL_LINES, TAIL_BYTES = 40, 8_000
INTERIM_S = 1.0, 15.0  # a crash forgets the time since the last: between these, a fiftieth of the run's
MAX_ERROR_LENGTH = 2_000
NOTE_PREFIX = "rollwright: "
_KINDS = {kind.__name__: kind for kind in (Update, Notice, Report, Ended)}
_METRICS = ("reward", "episode_length", "success_rate", "steps_per_second")


@dataclass
class Ending:
    status: str
    error: str | None = None
    fault: list[str | int] | None = None
    warning: str | None = None
    findings: Sequence[str] = ()


UNFINISHED = Ending("interrupted", "unfinished: it is still running, or its machine went down")
_AWAITS_TRIAL = {"status": "interrupted", "error": "it is trained, and its trial has not ended"}


def ending_of(error: BaseException) -> Ending:
    if isinstance(error, KeyboardInterrupt):
        return Ending("interrupted", "interrupted")
    if isinstance(error, RollwrightError):
        keys = getattr(error, "keys", None)
        return Ending("failed", str(error)[:MAX_ERROR_LENGTH], None if keys is None else list(keys))
    return Ending("failed", "".join(traceback.format_exception_only(error)).strip()[:MAX_ERROR_LENGTH])


@dataclass
class PendingResult:
    request: RunRequest
    tally: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=provenance.loaded_versions)
    ending: Ending | None = None
    """What the run itself reported, if it got that far."""
    retried: list[str] = field(default_factory=list)
    built: bool = False

    def __post_init__(self) -> None:
        self._start = self._interim_at = time.monotonic()
        self._earlier: dict[str, Any] = {}
        if self.request.resume:
            with contextlib.suppress(UsageError):  # a damaged result is about to be replaced
                self._earlier = self.request.folder.read_result() or {}
        self._warnings = dict.fromkeys(self._earlier.get("warnings") or ())
        self._started_at = self._earlier.get("started_at") or datetime.now(UTC).isoformat(timespec="seconds")

    def hear(self, message: Message) -> Update | Notice | Report | None:
        """Take in a message of `RunAttempt`."""
        if "report" in message:
            return Report(self.request.key, **message["report"])
        if "notice" in message:
            self._warnings[message["notice"]] = None
            return Notice(self.request.key, message["notice"])
        self.versions = message.get("versions", self.versions)
        if "ending" in message:
            self.ending = Ending(**message["ending"])
        if "tally" not in message:
            return None
        self.tally = message["tally"]
        if "progress" not in message:
            return None
        self.built |= self.ending is None
        on_hardware = self.tally["on_hardware"] if self.built else None
        return Update(self.request.key, **message["progress"], on_hardware=on_hardware)

    @property
    def may_have_moved(self) -> bool:
        """A robot's reset is motion too, and follows the build at once."""
        robot = bool(self.request.config.spec.remotes) or self.tally.get("on_hardware", False)
        return bool(self.tally.get("moved")) or (robot and self.built)

    def result(self, ending: Ending) -> dict[str, Any]:
        config, tally = self.request.config, self.tally if self.built else self._earlier
        earlier_s = max(self._earlier.get("duration_s") or 0, tally.get("earlier_s", 0))
        completed = ending.status == "completed"
        retried = [*(self._earlier.get("retried_errors") or ()), *self.retried]
        return jsonable(
            {
                "name": config.name,
                "seed": config.seed,
                "status": ending.status,
                "error": ending.error,
                "warning": ending.warning,
                "warnings": list(self._warnings),
                "steps": tally.get("steps", 0),
                "episodes": tally.get("episodes", 0),
                "duration_s": earlier_s + time.monotonic() - self._start,
                "train_duration_s": tally.get("train_duration_s"),
                "update_path": tally.get("update_path"),
                "workers": tally.get("workers"),
                "correction": tally.get("correction"),
                "metrics": {**dict.fromkeys(_METRICS), **tally.get("metrics", {})},
                "intervals": {"reward": None, "success_rate": None, **tally.get("intervals", {})},
                "slots": tally.get("slots", []),
                "copied_episodes": tally.get("copied_episodes", []),
                "interruptions": tally.get("interruptions", []),
                "trained": config.spec.train is not None,
                "on_hardware": tally.get("on_hardware", False),
                "control_hz": tally.get("control_hz"),
                "stopped_early": tally.get("stopped_early", False),
                "training_stopped": tally.get("training_stopped", False),
                "retries": len(retried),
                "retried_errors": retried,
                "log_tail": None if completed else self._log_tail(),
                "started_at": self._started_at,
                "versions": self.versions,
                "git": self.request.git,
                "hardware": provenance.hardware(),
                "pace_us": tally.get("pace_us"),
                "spec": config.spec.model_dump(mode="json"),
                "spec_digest": config.spec.digest(),
            }
        )

    def settle(self, ending: Ending, **known: Any) -> Ended:
        """Write result.json. A run whose result can't be stored has failed."""
        result = {**self.result(ending), **known}
        awaits_trial = self.request.train_only and ending.status == "completed"
        try:
            self.request.folder.write_result(result | _AWAITS_TRIAL if awaits_trial else result)
        except WriteError as error:
            causes = [ending.error, str(error)] if ending.error else [str(error)]
            result = {**result, "status": "failed", "error": "; ".join(causes)}
        return Ended(self.request.key, result, ending.fault, ending.findings)

    def write_interim_if_due(self) -> None:
        now = time.monotonic()
        if now >= self._interim_at + min(max((now - self._start) / 50, INTERIM_S[0]), INTERIM_S[1]):
            self._interim_at = now
            self.settle(UNFINISHED)

    def note(self, line: str) -> None:
        """Add a line of ours to the run's log."""
        with (
            contextlib.suppress(OSError),
            self.request.folder.log.open("a", errors="backslashreplace") as log,
        ):
            log.writelines(f"{NOTE_PREFIX}{part}\n" for part in line.splitlines())

    def _log_tail(self) -> str:
        try:
            with self.request.folder.log.open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
                return "\n".join(log.read(TAIL_BYTES).decode(errors="replace").splitlines()[-TAIL_LINES:])
        except OSError:
            return ""


def settle_lost(request: RunRequest, ending: Ending, **known: Any) -> Ended:
    """Store the result of a run whose supervisor is gone, with the figures of its last interim one."""
    unknown = () if request.folder.result.exists() else ("steps", "episodes", "duration_s")
    return PendingResult(replace(request, resume=True)).settle(ending, **dict.fromkeys(unknown), **known)


def event_to_json(event: Event) -> Message:
    return {type(event).__name__: asdict(event)}


def event_from_json(message: Message) -> Event:
    ((kind, fields),) = message.items()
    return _KINDS[kind](**fields)
