"""LeRobot robots, teleoperators and settings that break what the server relies on, as of LeRobot 0.7.1.

The server takes its last target for the motors' goal, stops an arm by sending nothing, and trusts
each pose to be measured now.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rollwright.errors import UsageError

_STALE = "gives its last known pose when its CAN link is lost, so a dead link looks like a still arm"
_UNFIT = {  # by the robot's type, or the class of its bus
    "openarm_follower": _STALE,
    "rebot_b601_follower": f"{_STALE}; and a `mit_impedance` gripper keeps its last torque after a stop",
    "yam_follower": (
        "drops its target after `command_timeout_s` without a command, and its torque when the server "
        "ends, so it does not hold when nothing is sent"
    ),
    "DamiaoMotorsBus": _STALE,
    "RobstrideMotorsBus": _STALE,
    "unitree_g1": "is a humanoid, which cannot be stopped by holding its joints",
    "sim": "ignores actions once an episode of its own ends; serve its env with `env` in place of `driver`",
}

NO_JOINTS = "gives no joint positions; to jog an arm, use `teleop: {type: keyboard}` or `{type: gamepad}`"
_STALE_LEADER = "gives its last known pose when its link is lost, so an unplugged one looks like a still hand"
_UNFIT_TELEOPERATORS = {
    **dict.fromkeys(
        ("gamepad", "keyboard", "keyboard_ee", "keyboard_rover", "phone", "unitree_g1"), NO_JOINTS
    ),
    **dict.fromkeys(("openarm_leader", "rebot_102_leader"), _STALE_LEADER),
    "composite": "also drives a base, which the server can't hold still; name its `arm` alone",
}


def refuse_teleoperator(kind: str) -> None:
    if reason := _UNFIT_TELEOPERATORS.get(kind.removeprefix("bi_")):
        raise UsageError(f"lerobot: the teleoperator {kind} is not supported: it {reason}")


def refuse_type(name: str, kind: str) -> None:
    if reason := _UNFIT.get(kind.removeprefix("bi_")):
        raise UsageError(f"lerobot: {name} is not supported, whatever `safe_to_connect` says: it {reason}")


def refuse_unfit(name: str, parts: Mapping[str, Any], servos: bool) -> None:
    """`parts` holds the robot and each of its arms, by the prefix of their keys."""
    clips = {"max_relative_target": "`max_speed` and `max_tracking_error`"}
    if servos:  # another robot's may be built in, and are a fault only when they clip
        clips["joint_limits"] = "`limits`"
    for prefix, part in parts.items():
        for base in type(part).__mro__:  # a plugin may give a known robot a name of its own
            refuse_type(name, getattr(base, "name", ""))
        for base in type(getattr(part, "bus", None)).__mro__:
            refuse_type(name, base.__name__)
        if getattr(part, "supports_command_hold", False):
            raise UsageError(f"lerobot: {name} is not supported: it holds only once its hold() is called")
        for key, instead in clips.items():
            if getattr(getattr(part, "config", None), key, None) not in (None, {}):
                raise UsageError(
                    f"lerobot: `{prefix}{key}` changes targets after the server has checked them, so the arm "
                    f"could stop short of home; remove it, and use {instead}"
                )
