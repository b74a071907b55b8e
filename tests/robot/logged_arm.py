"""A hardware driver that logs all it is told, outlives its server as a real arm does, and fails on request.

Its third joint is a gripper fast enough to reach any target in a tick. Tests send each row a new number
there, its tag, so the log shows exactly which rows ran.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces

HZ = 50
STEP = 0.1
TOLERANCE = 0.05
MAX_TAG = 1e6
SETTINGS = {
    "driver": "tests.robot.logged_arm:LoggedArm",
    "control_hz": HZ,
    "max_speed": [STEP * HZ, STEP * HZ, MAX_TAG * HZ],
    "park_speed": [STEP * HZ, STEP * HZ, MAX_TAG * HZ],
    "home": [0, 0, None],
    "home_tolerance": TOLERANCE,
}
TROUBLES = [
    None, "blocked", "torque raises",
    "command raises", "command hangs", "command exits",
    "position raises", "position hangs", "position is NaN",
    "observe raises", "observe hangs", "observe is misshapen", "observe is NaN",
    "reset hangs", "bus is down",
]  # fmt: skip


class Mechanism:
    """The physical arm, in a file that every process maps."""

    def __init__(self, folder):
        self.path = Path(folder) / "arm.jsonl"
        state = Path(folder) / "arm.state"
        cells = np.asarray(np.memmap(state, np.float64, "r+" if state.exists() else "w+", shape=9))
        self.pose, self.target, self._flags = cells[:3], cells[3:6], cells[6:]

    torque = property(lambda self: bool(self._flags[0]), lambda self, on: self._flags.__setitem__(0, on))
    trouble = property(
        lambda self: TROUBLES[int(self._flags[1])],
        lambda self, name: self._flags.__setitem__(1, TROUBLES.index(name)),
    )
    hanging = property(lambda self: bool(self._flags[2]), lambda self, on: self._flags.__setitem__(2, on))

    def log(self, event, **details):
        line = {"event": event, "time": time.monotonic(), "pose": self.pose.tolist(), **details}
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps(line).encode() + b"\n")

    def events(self, *kinds):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [event for event in map(json.loads, lines) if not kinds or event["event"] in kinds]


class LoggedArm:
    observation_space = spaces.Dict(
        {"joints": spaces.Box(-np.inf, np.inf, (3,)), "image": spaces.Box(0, 255, (16, 24, 3), np.uint8)}
    )
    action_space = spaces.Box(np.float32([-1, -1, 0]), np.float32([1, 1, MAX_TAG]))
    joint_names = ("shoulder", "elbow", "tag")
    units = "rad"

    def __init__(self, folder, sag=0.0):
        self.arm, self.sag = Mechanism(folder), sag
        self.arm.log("boot")

    def observe(self):
        self._trouble("observe")
        joints = self.arm.pose.astype(np.float32) * (np.nan if self.arm.trouble == "observe is NaN" else 1)
        return {
            "joints": joints[: 2 if self.arm.trouble == "observe is misshapen" else 3],
            "image": picture(joints[2]),
        }

    def position(self):
        self._trouble("position")
        return self.arm.pose * (np.nan if self.arm.trouble == "position is NaN" else 1)

    def reset(self, seed):
        self._trouble("reset")

    def held_target(self):
        return self.arm.target.copy() if self.arm.torque else None

    def command(self, target):
        self._trouble("command")
        self.arm.log("command", target=target.tolist())
        self.arm.target[:] = target
        self._settle()

    def set_torque(self, on):
        self._trouble("torque")
        self.arm.log("torque", on=on)
        self.arm.torque = on
        self._settle()  # as a servo does, it jumps to whatever target it has

    def close(self):
        self.arm.log("close")
        self.arm.torque = False

    def __del__(self):
        self.close()

    def _settle(self):
        if self.arm.torque:
            free = slice(2, 3) if self.arm.trouble == "blocked" else slice(3)
            self.arm.pose[free] = (self.arm.target - [self.sag, 0, 0])[free]

    def _trouble(self, call):
        if self.arm.trouble in (f"{call} raises", "bus is down"):
            raise OSError("the bus is down")
        if self.arm.trouble == f"{call} exits":
            sys.exit(3)
        while self.arm.trouble == f"{call} hangs":
            self.arm.hanging = True
            time.sleep(0.02)
            self.arm.hanging = self.arm.trouble == f"{call} hangs"


class LoggedSim(LoggedArm):
    def advance(self, dt):
        pass

    def outcome(self):
        return 1.0, bool(self.arm.pose[1] < -0.85)


def picture(tag):
    """Mostly red, with noise that JPEG can't keep, and different for each tag."""
    noise = np.random.default_rng(int(np.nan_to_num(tag))).integers(0, 30, (16, 24, 3), np.uint8)
    return noise + np.uint8([200, 100, 0])


def rows(first_tag, count, goal=(0.5, -0.4)):
    return np.array([[*goal, first_tag + row] for row in range(count)], np.float32)


def run_client():
    """A client in a process of its own, to be killed or frozen: one long chunk, then one more."""
    from rollwright.robot import RemoteEnv, RobotError

    address, first_tag, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    env = RemoteEnv(address, episode_cooldown_s=0)
    try:
        env.reset()
        env.step_chunk(rows(first_tag, count))
        env.step_chunk(rows(first_tag + count, 2))
    except RobotError:
        os._exit(7)
