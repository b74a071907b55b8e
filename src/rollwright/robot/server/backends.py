"""What the control thread acts on: a driver, or a served Gymnasium env."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import gymnasium
import numpy as np

from rollwright.robot.errors import RobotError
from rollwright.robot.protocol.codec import ObservationCodec
from rollwright.robot.safety.limits import Limits
from rollwright.robot.safety.messages import Order, Outcome

OBSERVE_TIMEOUT_S = 5.0

Sight = tuple[list[np.ndarray], dict[str, Any]]
"""An observation's leaves, and its info."""
Capture = Callable[[], Sight]
"""Waits for an observation that has been asked for, or raises RobotError."""


def explain(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]


def _known(reward: Any) -> float | None:
    value = None if reward is None else float(reward)
    return value if value is not None and math.isfinite(value) else None


class DriverBody:
    def __init__(self, driver: Any, limits: Limits, control_hz: float) -> None:
        self.device = driver
        self.codec = ObservationCodec(driver.observation_space)
        self.simulated = hasattr(driver, "advance")
        self.seedable = self.simulated and hasattr(driver, "reset")
        self.rewards = hasattr(driver, "outcome")
        self._limits = limits
        self._dt = 1 / control_hz
        self._camera = ThreadPoolExecutor(1, "camera")
        self._asked: deque[tuple[float, Future[Sight]]] = deque(maxlen=3)

    def position(self) -> np.ndarray | None:
        return self._limits.valid_pose(self.device.position())

    def held_target(self) -> np.ndarray | None:
        held = self.device.held_target() if hasattr(self.device, "held_target") else None
        return None if held is None else self._limits.valid_pose(held)

    def perform(self, order: Order) -> Outcome | None:
        driver = self.device
        if order.scene is not None:
            if hasattr(driver, "reset"):
                driver.reset(order.scene.seed)
            return None
        if order.target is not None:
            driver.command(order.target.astype(self._limits.dtype))
        if order.torque is not None:
            driver.set_torque(order.torque)
        if self.simulated:
            driver.advance(self._dt)
        if not order.is_row:
            return None
        reward, success = driver.outcome() if self.rewards else (None, None)
        if success is not None and success not in (0, 1):  # NaN would count as true
            raise ValueError(f"outcome() gave the success {success!r}, expected True, False or None")
        return Outcome(_known(reward), None if success is None else bool(success), terminated=bool(success))

    def backlog(self) -> int:
        """Observations under way, up to 3, leaving out those that hang."""
        recent = time.monotonic() - OBSERVE_TIMEOUT_S
        return sum(asked > recent and not future.done() for asked, future in list(self._asked))

    def capture(self, then: Callable[[], None] | None = None) -> Capture:
        future = self._camera.submit(self._observe)
        self._asked.append((time.monotonic(), future))
        if then is not None:
            future.add_done_callback(lambda _: then())

        def wait() -> Sight:
            try:
                error = future.exception(OBSERVE_TIMEOUT_S)
            except TimeoutError:
                future.cancel()
                message = f"the driver's observe() did not return within {OBSERVE_TIMEOUT_S:g} s"
                raise RobotError(message, "observation") from None
            if error is not None:
                raise RobotError(f"the driver's observe() failed: {explain(error)}", "observation")
            return future.result()

        return wait

    def _observe(self) -> Sight:
        return [leaf.copy() for leaf in self.codec.leaves(self.device.observe())], {}


class EnvBody:
    simulated = False  # in the sense that time passes in it between actions
    seedable = rewards = True

    def __init__(self, env: gymnasium.Env) -> None:
        self.device = env
        self.codec = ObservationCodec(env.observation_space)
        self._sight: Sight = ([], {})

    def position(self) -> np.ndarray | None:
        return None

    held_target = position

    def perform(self, order: Order) -> Outcome | None:
        outcome = None
        if order.scene is not None:
            observation, info = self.device.reset(seed=order.scene.seed, options=order.scene.options)
        else:
            observation, reward, terminated, truncated, info = self.device.step(order.target)
            outcome = Outcome(_known(reward), None, bool(terminated), bool(truncated))
        self._sight = self.codec.leaves(observation), info
        return outcome

    def backlog(self) -> int:
        return 0

    def capture(self, then: Callable[[], None] | None = None) -> Capture:
        """`then` marks a frame from within a chunk, which must be copied: the env may reuse its arrays."""
        leaves, info = self._sight
        sight = [leaf.copy() for leaf in leaves] if then else leaves, info
        return lambda: sight
