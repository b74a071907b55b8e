"""What the operator must be asked, and the question that is open."""

from __future__ import annotations

import numpy as np

from rollwright.robot.safety.arm import Arm
from rollwright.robot.safety.lease import Approved, Lease
from rollwright.robot.safety.messages import Chunk, Log, Prompt, Question, SafetyRules
from rollwright.robot.safety.shown import Shown


def question_before_reset(
    rules: SafetyRules, lease: Lease, powered: bool, pose: np.ndarray | None, episodes: int, attended: bool
) -> Question | None:
    asks, may_home = rules.approve != "never", Approved.HOME in lease.approved
    if powered:
        return "park" if asks and not may_home else None
    if Approved.START in lease.approved:
        return None
    if rules.wait_for_scene and (asks or episodes > 0):
        return "start"
    if lease.scene.shared and rules.hardware and attended:  # no seed sets a real scene
        return "start"
    moved_by_hand = rules.limits is not None and not rules.limits.at_home(pose)
    return "start" if asks and (rules.approve == "every" or not may_home or moved_by_hand) else None


def chunk_needs_approval(rules: SafetyRules, lease: Lease) -> bool:
    return rules.approve == "every" or (rules.approve == "first" and Approved.ACT not in lease.approved)


class Questions:
    """`pose` is always the arm's measured one."""

    def __init__(self, arm: Arm | None, note: Log) -> None:
        self.prompt: Prompt | None = None
        self.shown: Shown | None = None
        self._arm, self._note = arm, note
        self._count = 0

    def ask(self, now: float, kind: Question, pose: np.ndarray | None, chunk: Chunk | None = None) -> None:
        """Ask whether the arm may move."""
        self.show(now, kind, pose, chunk)
        self.put(kind, self._arm.target if self._arm and self._arm.torque else pose, chunk)

    def show(self, now: float, kind: Question, pose: np.ndarray | None, chunk: Chunk | None = None) -> None:
        if self._arm and pose is not None:
            self.shown = Shown(now, kind, chunk, pose, self._arm.target if self._arm.torque else None)

    def put(self, kind: Question, start: np.ndarray | None = None, chunk: Chunk | None = None) -> None:
        self._count += 1
        self.prompt = Prompt(self._count, kind, start, chunk)
        self._note("prompt", number=self._count, kind=kind)

    def withdraw(self) -> None:
        self.prompt = self.shown = None

    def withdraw_if_moved(self, now: float, pose: np.ndarray | None, asking: bool) -> Shown | None:
        """Take back the question, or the approval that has not yet been acted on, and return what it was."""
        shown = self.shown
        if not (self._arm and shown and pose is not None and (joint := shown.moved(pose, self._arm.limits))):
            return None
        if self.prompt or not asking:
            self._note("warning", message=f"{joint} has moved; you are asked again once the arm is still")
        self.prompt, self.shown = None, Shown(now, shown.kind, shown.chunk, pose, None)
        return shown

    def ask_again(self, now: float, pose: np.ndarray | None) -> None:
        """A question that was withdrawn comes again, with the new pose, once the arm is left alone."""
        if self.prompt is None and (shown := self.shown) and shown.is_still(now):
            self.show(now, shown.kind, pose, shown.chunk)
            self.put(shown.kind, pose, shown.chunk)
