"""A remote robot as a Gymnasium env."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import gymnasium

from rollwright.robot.client.client import Client
from rollwright.robot.client.result import Result

StepResult = tuple[Any, float, bool, bool, dict[str, Any]]


class RemoteEnv(gymnasium.Env):
    """Holds the robot that `rollwright serve` hosts at `address`, until `close`. Connecting moves nothing.

    Args:
        episode_duration_s: Counted from the first action. Default: 120 for a driver, none for a served env.
        episode_cooldown_s: The rest after the clock has run out. Default: 60 on hardware, else 0.
        token: Default: ROLLWRIGHT_TOKEN, or for a server on this machine the one that it stored.
        tls_ca: The certificate that a server with `tls` must match. Default: ROLLWRIGHT_TLS_CA.
        jpeg_quality: Of cameras, 1 to 100, or 0 for lossless. Default: 90 on hardware, else lossless.
        timeout_s: Each call's deadline, beyond motion, cooldowns and waiting for the operator.

    Every call raises `RobotError` if the robot refuses it or can't be reached. After a lost
    connection, `reset` connects again. Ctrl+C during a call drops its rows, and the arm holds until `reset`
    or `close`. A thread keeps the lease, so an extension that holds Python's global lock for 1.8 s loses it.
    """

    def __init__(
        self,
        address: str,
        episode_duration_s: float | None = None,
        episode_cooldown_s: float | None = None,
        token: str | None = None,
        *,
        tls_ca: str | os.PathLike | None = None,
        jpeg_quality: int | None = None,
        timeout_s: float = 30.0,
    ) -> None:
        self._client = client = Client(
            address, episode_duration_s, episode_cooldown_s, token, tls_ca, jpeg_quality, timeout_s
        )
        client.connect()
        self._ending: Result | None = None
        """An episode's end that `observe` met, kept for the next step."""
        self.observation_space, self.action_space = client.observation_space, client.action_space
        self.joint_names: list[str] = list(client.description.joint_names)
        self.units: list[str] = list(client.description.units)
        self.control_hz: float = client.description.control_hz
        self.hardware: bool = client.description.hardware

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Park if need be, wait for the cooldown and the operator, and start an episode at home."""
        super().reset(seed=seed)
        self._ending = None
        result = self._client.reset(seed, options)
        return result.observation, result.info

    def step(self, action: Any) -> StepResult:
        return self._run(action, single=True)

    def step_chunk(self, actions: Any) -> StepResult:
        """Run (H, A) actions, one a tick. Rewards are summed; `info["executed"]` has the rows that ran.

        After a take-over those may be more than were sent, or none. The info may also have:

        - `clamped`: how many rows a limit changed.
        - `intervention`: for each row, whether a hand acted. If one did, drop any actions that are queued.
        - `reward_missing`: the driver gives no reward, so the 0.0 is none.
        - `observation_age_s`: the observation was begun so long before, and may not show the last rows.
        - At the end, `end_reason`, and `is_success` where that is known. `cut_short` marks an ending that
          was the rig's or the operator's doing, and `fault` gives a fault's cause.
        - `operator_label`: the operator's `success`, `score`, `stage`, `note`, or `void` and `void_reason`.
        """
        return self._run(actions, single=False)

    def observe(self) -> Any:
        """A new observation, without acting: the way on after a chunk was refused as stale."""
        result = self._ending or self._client.observe()
        if result.terminated or result.truncated:
            self._ending = result
        return result.observation

    def set_episode_timing(self, duration_s: float | None = None, cooldown_s: float | None = None) -> None:
        """Takes effect at once, in a running episode or cooldown too. None keeps a value."""
        self._client.set_timing(duration_s, cooldown_s)

    def set_task(self, task: str) -> None:
        self._client.change(True, task=task)

    def set_learning(self, learning: bool) -> None:
        """Pause the episode's clock, until this is False or the next action comes."""
        self._client.change(False, learning=learning)

    def request_frames(self, camera: str, interval: int) -> None:
        """Have `info["frames"][camera]` list every `interval`th tick's frame and the last, lossless."""
        self._client.request_frames(camera, interval)

    def request_ticks(self) -> None:
        """Have `info["ticks"]` give each row's observation, reward and times. Call it before `reset`."""
        self._client.request_ticks()

    def push_status(self, values: Mapping[str, float], text: str = "") -> None:
        """Show these to the operator. A failure only warns."""
        self._client.push_status(values, text)

    def stop(self) -> None:
        """Halt the robot until `rollwright release`. Any thread may call this; it returns once confirmed."""
        self._client.call("Stop")

    def close(self) -> None:
        """Park the arm, and give it up."""
        self._client.close()

    def _run(self, actions: Any, single: bool) -> StepResult:
        result, self._ending = self._ending, None
        if result is None:
            result = self._client.step(actions, single)
        return result.observation, result.reward, result.terminated, result.truncated, result.info
