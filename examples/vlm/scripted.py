"""A policy that does sim-arm's task, to record a video of it being done."""

import numpy as np


class Reach:
    """Finds the pose whose tip is on the ball, by the law of cosines. Each link is 0.25 m long."""

    def reset(self) -> None:
        self.pose = None

    def __call__(self, observation: dict) -> np.ndarray:
        if self.pose is None:  # the arm is still at home, where its links lean by -0.9 and 1.7 rad
            tip = 0.25 * np.array([np.sin(-0.9) + np.sin(1.7), 0, np.cos(-0.9) + np.cos(1.7)])
            x, y, z = ball = tip + observation["to_target"]
            bend = np.arccos(np.linalg.norm(ball) / 0.5)
            lean = np.arctan2(np.hypot(x, y), z)
            self.pose = np.array([np.arctan2(y, x), lean - bend + 0.9, 2.6 - 2 * bend, 0], np.float32)
        return self.pose
