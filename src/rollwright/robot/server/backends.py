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
from rollwright.robot.safety.limits import JointLimits
from rollwright.robot.safety.messages import Command, Outcome, Reading

OBSERVE_TIMEOUT_S = 5.0

Observation = tuple[list[np.ndarray], dict[str, Any]]
"""An observation's leaves, and its info."""
Capture = Callable[[], Observation]
"""Waits for an observation that has been asked for, or raises RobotError."""


def explain(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]


def _known(reward: Any) -> float | None:
    value = None if reward is None else float(reward)
    return value if value is not None and math.isfinite(value) else None


class DriverBackend:
    def __init__(self, driver: Any, limits: JointLimits, control_hz: float) -> None:
        self.device = driver
        self.codec = ObservationCodec(driver.observation_space)
        self.simulated = hasattr(driver, "advance")
        self.seedable = self.simulated and hasattr(driver, "reset")
        self.rewards = hasattr(driver, "outcome")
        self._limits = limits
        self._dt = 1 / control_hz
        self._camera = ThreadPoolExecutor(1, "camera")
        self._asked: deque[tuple[float, Future[Observation]]] = deque(maxlen=3)

    def read(self, ask_held: bool) -> Reading:
        driver, valid, held = self.device, self._limits.valid_pose, None
        try:
            if ask_held and hasattr(driver, "held_target") and (target := driver.held_target()) is not None:
                held = valid(target)
            return Reading(valid(driver.position()), held)
        except Exception as error:
            return Reading(None, held, explain(error))

    def perform(self, command: Command) -> Outcome | None:
        driver = self.device
        if command.scene is not None:
            if hasattr(driver, "reset"):
                driver.reset(command.scene.seed)
            return None
        if command.target is not None:
            driver.command(command.target.astype(self._limits.dtype))
        if command.torque is not None:
            driver.set_torque(command.torque)
        if self.simulated:
            driver.advance(self._dt)
        if not command.scored:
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

        def wait() -> Observation:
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

    def _observe(self) -> Observation:
        return [leaf.copy() for leaf in self.codec.leaves(self.device.observe())], {}


class EnvBackend:
    simulated = False  # in the sense that time passes in it between actions
    seedable = rewards = True

    def __init__(self, env: gymnasium.Env) -> None:
        self.device = env
        self.codec = ObservationCodec(env.observation_space)
        self._observation: Observation = ([], {})

    def read(self, ask_held: bool) -> Reading:
        return Reading()

    def perform(self, command: Command) -> Outcome | None:
        outcome = None
        if command.scene is not None:
            observation, info = self.device.reset(seed=command.scene.seed, options=command.scene.options)
        else:
            observation, reward, terminated, truncated, info = self.device.step(command.target)
            outcome = Outcome(_known(reward), None, bool(terminated), bool(truncated))
        self._observation = self.codec.leaves(observation), info
        return outcome

    def backlog(self) -> int:
        return 0

    def capture(self, then: Callable[[], None] | None = None) -> Capture:
        """`then` marks a frame from within a chunk, which must be copied: the env may reuse its arrays."""
        leaves, info = self._observation
        observation = [leaf.copy() for leaf in leaves] if then else leaves, info
        return lambda: observation


Backend = DriverBackend | EnvBackend
