"""What the control thread acts on: a driver, or a served Gymnasium env."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import gymnasium
import numpy as np

from rollwright.robot.config.robot_file import RobotFile
from rollwright.robot.drivers.teleop_arm import TeleopArm
from rollwright.robot.errors import RobotError
from rollwright.robot.protocol.codec import ObservationCodec
from rollwright.robot.safety.freeze import FreezeWatch
from rollwright.robot.safety.limits import JointLimits
from rollwright.robot.safety.messages import Command, Reading, TickResult
from rollwright.robot.server.camera_thread import OBSERVE_TIMEOUT_S, CameraThread, Sample
from rollwright.robot.server.ticker import Ticker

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
    def __init__(self, driver: Any, limits: JointLimits, file: RobotFile) -> None:
        spec = file.spec
        self.device = driver
        self.codec = ObservationCodec(driver.observation_space)
        self.simulated = file.advances(driver)
        self.seedable = self.simulated and hasattr(driver, "reset")
        self.rewards = hasattr(driver, "outcome")
        self.view = driver.render if spec.driver == "sim-arm" and not self.codec.cameras else None
        """Draws the scene for a console, where the observation has no picture. Any thread may call it."""
        self.ticker = Ticker(spec.control_hz)
        self._limits = limits
        self._dt = 1 / spec.control_hz
        try:
            still = [self.codec.camera(name) for name in spec.still_cameras]
        except RobotError as error:
            raise file.error("still_cameras", str(error)) from None
        real = self.codec.cameras if file.is_hardware(driver) and not self.simulated else []
        watches = {index: FreezeWatch(self.codec.layout.paths[index]) for index in real if index not in still}
        self._camera = CameraThread(self._observe, spec.control_hz, spec.max_observation_age_s, watches)
        self.backlog, self.row_ran = self._camera.backlog, self._camera.row_ran
        self._target, self._changed_at = np.zeros_like(limits.low), 0.0
        self._info: dict[str, Any] = {}
        self._in_trial = False
        self.teleop = file.build_teleop(
            TeleopArm(driver, limits, spec.control_hz, lambda: self._target.copy(), lambda: self._in_trial)
        )

    def read(self, ask_held: bool) -> Reading:
        driver, valid, held = self.device, self._limits.valid_pose, None
        try:
            if ask_held and hasattr(driver, "held_target") and (target := driver.held_target()) is not None:
                held = valid(target)
            position = valid(driver.position())
        except Exception as error:
            return Reading(None, held, explain(error))
        watches = self._camera.watches.values()
        frozen = "; ".join(filter(None, (watch.fault for watch in watches)))
        return Reading(position, held, "", frozen, tuple(filter(None, (watch.warning for watch in watches))))

    def perform(self, command: Command) -> TickResult | None:
        try:
            return self._perform(command)
        finally:
            self._changed_at = time.monotonic()

    def _perform(self, command: Command) -> TickResult | None:
        driver = self.device
        if command.scene is not None:
            self._info, self._in_trial = {}, command.scene.shared is not None
            if hasattr(driver, "reset"):
                driver.reset(command.scene.seed)
            return None
        if command.target is not None:
            self._target = command.target
            with self.ticker.commanding(powered=command.torque is None):
                driver.command(command.target.astype(self._limits.dtype))
        if command.torque is not None:
            driver.set_torque(command.torque)
        if self.simulated:
            driver.advance(self._dt)
        if not command.scored:
            return None
        reward, success = driver.outcome() if self.rewards else (None, None)
        if hasattr(driver, "info"):
            self._info = dict(driver.info())
        if success is not None and success not in (0, 1):  # NaN would count as true
            raise ValueError(f"outcome() gave the success {success!r}, expected True, False or None")
        return TickResult(
            _known(reward), None if success is None else bool(success), terminated=bool(success)
        )

    def capture(self, then: Callable[[], None] | None = None) -> Capture:
        future, info = self._camera.ask().leaves, self._info
        if then is not None:
            future.add_done_callback(lambda _: then())
        return lambda: (_wait_for(future), info)

    def capture_ready(self) -> tuple[Capture, float]:
        """An observation that costs no tick where that can be, and how long ago it was begun."""
        now, look, info = time.monotonic(), self._camera.ask(ready=True), self._info
        return lambda: (_wait_for(look.leaves), info), max(0.0, now - look.asked_at)

    def newest(self) -> Sample | None:
        return self._camera.newest

    def refresh(self, max_age_s: float) -> None:
        """Have `newest` renewed if it is older, or from before the last command. Nothing waits for it."""
        self._camera.refresh(max(self._changed_at, time.monotonic() - max_age_s))

    def refresh_in_lockstep(self, then: Callable[[], None]) -> None:
        """Have `newest` show the last command. Until it does, that is a `backlog`."""
        self._camera.refresh(self._changed_at, then)

    def close(self) -> None:
        self._camera.end()
        self.device.close()

    def _observe(self) -> list[np.ndarray]:
        return [leaf.copy() for leaf in self.codec.leaves(self.device.observe())]


def _wait_for(leaves: Future[list[np.ndarray]]) -> list[np.ndarray]:
    try:
        error = leaves.exception(OBSERVE_TIMEOUT_S)
    except TimeoutError:
        leaves.cancel()
        message = f"the driver's observe() did not return within {OBSERVE_TIMEOUT_S:g} s"
        raise RobotError(message, "observation") from None
    if error is not None:
        raise RobotError(f"the driver's observe() failed: {explain(error)}", "observation")
    return leaves.result()


class EnvBackend:
    simulated = False  # in the sense that time passes in it between actions
    seedable = rewards = True
    teleop = view = None

    def __init__(self, env: gymnasium.Env) -> None:
        self.device = env
        self.codec = ObservationCodec(env.observation_space)
        self._observation: Observation = ([], {})
        self._taken_at = 0.0

    def read(self, ask_held: bool) -> Reading:
        return Reading()

    def perform(self, command: Command) -> TickResult | None:
        outcome = None
        if command.scene is not None:
            observation, info = self.device.reset(seed=command.scene.seed, options=command.scene.options)
        else:
            observation, reward, terminated, truncated, info = self.device.step(command.target)
            outcome = TickResult(_known(reward), None, bool(terminated), bool(truncated))
        self._observation, self._taken_at = (self.codec.leaves(observation), info), time.time()
        return outcome

    def backlog(self) -> int:
        return 0

    def newest(self) -> Sample | None:
        """Copied, since the env may reuse its arrays."""
        leaves = [leaf.copy() for leaf in self._observation[0]]
        return Sample(leaves, [self._taken_at] * len(leaves)) if leaves else None

    def capture(self, then: Callable[[], None] | None = None) -> Capture:
        """`then` marks a frame from within a chunk, which must be copied: the env may reuse its arrays."""
        leaves, info = self._observation
        observation = [leaf.copy() for leaf in leaves] if then else leaves, info
        return lambda: observation

    def close(self) -> None:
        self.device.close()


Backend = DriverBackend | EnvBackend
