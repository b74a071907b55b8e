"""Teleops for the logged arm. A hand's tags are fractions, so the log tells its targets from rows."""

import threading
import time
from pathlib import Path

import numpy as np

from tests.robot.logged_arm import Mechanism

MODES = ["off", "on", "raises", "hangs", "is NaN", "is misshapen", "has wrong units"]
LOSSES = MODES[2:]


def hand_target(goal, tag):
    """Its tag differs from the last one, whatever that was."""
    return np.array([*goal, int(tag) + (0.25 if tag % 1 == 0.5 else 0.5)])


class Grip:
    """What the person does, in a file that every process maps."""

    def __init__(self, folder):
        state = Path(folder) / "hand.state"
        self._cells = np.asarray(np.memmap(state, np.float64, "r+" if state.exists() else "w+", shape=3))
        self.goal = self._cells[1:]

    mode = property(
        lambda self: MODES[int(self._cells[0])],
        lambda self, name: self._cells.__setitem__(0, MODES.index(name)),
    )


class LoggedHand:
    def __init__(self, folder):
        self.arm, self.grip = Mechanism(folder), Grip(folder)

    def read(self, observation, proposed):
        mode = self.grip.mode
        if mode in ("off", "on"):
            return hand_target(self.grip.goal, self.arm.target[2]) if mode == "on" else None
        self.arm.log("hand_lost")
        while self.grip.mode == "hangs":
            time.sleep(0.01)
        if mode == "raises":
            raise OSError("unplugged")
        return {"is NaN": [np.nan, 0, 0], "is misshapen": [0, 0], "has wrong units": [45, 0, 0]}.get(mode)


class Script:
    """Has the arm in its reads `first` to `last` of each episode, and moves on from what it is shown."""

    def __init__(self, folder, first=0, last=10**6):
        self.path, self.span = Path(folder) / "script.txt", range(first, last + 1)

    def reset(self):
        self.reads = 0
        self.say("reset")

    def engage(self, engaged):
        self.say(f"engage {engaged}")

    def close(self):
        self.say("close")

    def read(self, observation, proposed):
        self.reads += 1
        self.say(f"read {None if proposed is None else int(proposed[2])}")
        joints = observation["joints"]
        return (
            hand_target([joints[0] - 0.0625, joints[1]], joints[2]) if self.reads - 1 in self.span else None
        )

    def say(self, line):
        assert threading.current_thread().name.startswith("teleop")
        with self.path.open("a") as file:
            print(line, file=file)


def teleop(folder, name="LoggedHand", **kwargs):
    return {"target": f"tests.robot.logged_hand:{name}", "kwargs": {"folder": str(folder), **kwargs}}
