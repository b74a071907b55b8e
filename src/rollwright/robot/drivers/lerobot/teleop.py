"""The `lerobot` teleop: a leader arm, behind a clutch."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollwright.data.trees import Tree
from rollwright.errors import RollwrightError, UsageError
from rollwright.robot.drivers.lerobot.clutch import Clutch
from rollwright.robot.drivers.lerobot.config import make_teleoperator
from rollwright.robot.drivers.lerobot.leader import Leader
from rollwright.robot.drivers.teleop_arm import TeleopArm

_HALF_TURN = {"deg": 180.0, "rad": math.pi, "percent": 100.0}


class LeRobotTeleop:
    """`same_units` is the user's word for it, where the leader or the arm does not say what its units are."""

    def __init__(self, arm: TeleopArm, device: Mapping[str, Any] | str, same_units: bool = False) -> None:
        self._arm, self._joints = arm, list(arm.limits.names)
        self._leader = leader = Leader(make_teleoperator(device))
        units = dict(zip(self._joints, arm.limits.units, strict=False))
        _require_match(leader, self._joints, units, same_units is True)
        known = units or leader.units
        half_turns = [_HALF_TURN.get(known.get(joint, ""), math.inf) for joint in self._joints]
        self._longest_move = np.where(arm.limits.grippers, math.inf, half_turns)
        self._engaged = False
        self._clutch: Clutch | None = None
        leader.open()
        self._last_pose = np.zeros(len(self._joints))

    def reset(self) -> None:
        self.engage(False)
        self._leader.prepare()

    def engage(self, engaged: bool) -> None:
        self._engaged, self._clutch = engaged, None

    def read(self, observation: Tree, proposed: Tree | None) -> np.ndarray | None:
        pose = self._leader.pose(self._joints)  # also with hands off: the operator counts on it being there
        if not self._engaged:
            return None
        if self._clutch is None:
            limits = self._arm.limits
            self._clutch = Clutch(pose, self._arm.target(), limits.low, limits.high, limits.grippers)
        elif (jumped := np.abs(pose - self._last_pose) > self._longest_move).any():
            joint = jumped.argmax()
            raise RollwrightError(
                f"lerobot: the leader's {self._joints[joint]} jumped from {self._last_pose[joint]:.4g} to "
                f"{pose[joint]:.4g}, as when it turns past the end of its count; turn it back"
            )
        self._last_pose = pose
        return self._clutch.follow(pose)

    def close(self) -> None:
        self._leader.close()


def _require_match(leader: Leader, joints: list[str], units: Mapping[str, str], vouched: bool) -> None:
    if lacking := [joint for joint in joints if joint not in leader.joints]:
        raise UsageError(
            f"lerobot: joints are matched by name, and the leader {leader.name} lacks the arm's "
            f"{', '.join(lacking)}; it has {', '.join(leader.joints)}"
        )
    if not vouched and not (leader.units and units):
        silent = "the driver" if leader.units else f"the leader {leader.name}"
        raise UsageError(
            f"lerobot: {silent} does not say what its units are; if the leader's are the arm's, "
            "set `same_units: true`"
        )
    for joint in units if leader.units else ():
        if leader.units[joint] != units[joint]:
            raise UsageError(
                f"lerobot: {joint} is in {leader.units[joint]} on the leader, and in {units[joint]} on the "
                "arm; if both are LeRobot's, give them the same `use_degrees`"
            )
