"""Why nothing may move, and whether unattended clients may move the arm again afterwards."""

from __future__ import annotations

from dataclasses import replace
from enum import Enum, auto

from rollwright.robot.errors import RobotError
from rollwright.robot.safety.lease import Lease
from rollwright.robot.safety.messages import Halt, Log, SafetyRules


class _Runs(Enum):
    """Unattended clients. While paused they wait for a person's word, which a release is not."""

    NONE_YET = auto()
    ALLOWED = auto()
    PAUSED = auto()


class Halts:
    def __init__(self, rules: SafetyRules, stopped_by: str | None, note: Log) -> None:
        self.cause = None if stopped_by is None else Halt(stopped_by)
        self._rules, self._note = rules, note
        self._runs = _Runs.NONE_YET

    @property
    def runs_paused(self) -> bool:
        return self._runs is _Runs.PAUSED

    @property
    def fault(self) -> str | None:
        return self.cause.fault if self.cause else None

    def add_stop(self, who: str, overwrite: bool = False) -> None:
        halt = self.cause or Halt()
        self.cause = replace(halt, stopped_by=who if overwrite else halt.stopped_by or who)

    def add_fault(self, message: str) -> None:
        if self.fault is None:
            self.cause = replace(self.cause or Halt(), fault=message)
            self._note("fault", message=message)

    def release(self, who: str) -> None:
        self.cause = None
        self._note("release", by=who)

    def admit_run(self) -> None:
        if self._runs is _Runs.NONE_YET:
            self._runs = _Runs.ALLOWED

    def pause_runs(self, lease: Lease | None) -> None:
        """Hardware that was halted or sent home may have hands on it, so no run moves it again unasked:
        neither the one that holds it, nor one that is reconnecting or next in line."""
        if not self._rules.hardware or self._runs is _Runs.NONE_YET:
            return
        if lease and lease.unattended:
            lease.may_park = False
        if self._rules.approve == "never" and self._runs is _Runs.ALLOWED:  # other modes ask anyway
            self._runs = _Runs.PAUSED
            self._note("pause")

    def resume_runs(self, who: str) -> None:
        if self.runs_paused and not self.cause:
            self._runs = _Runs.ALLOWED
            self._note("resume", by=who)

    def check_reset(self, lease: Lease) -> None:
        """Raises if the client may not ask for an episode."""
        if self.cause or (self.runs_paused and lease.unattended):
            self.pause_runs(lease)
            raise self.refusal()

    def refusal(self) -> RobotError:
        if (halt := self.cause) is None:
            return RobotError(
                "runs are paused since the robot was halted or parked; once everyone is clear of the arm, "
                "press g at its console or use `rollwright release --let-runs-move`",
                "halted",
            )
        what = f"was stopped by {who}" if (who := halt.stopped_by) else f"holds after a fault: {halt.fault}"
        return RobotError(f"the robot {what}; lift the halt with `rollwright release`", "halted")


def shutting_down() -> RobotError:
    return RobotError("the server is shutting down", "shutdown")
