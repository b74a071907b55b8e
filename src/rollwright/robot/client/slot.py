"""A remote robot as the rollout loop's env: one slot, which outlasts the robot's pauses."""

from __future__ import annotations

import contextlib
import inspect
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollwright.data.layout import repeat_space
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.errors import UsageError, did_you_mean
from rollwright.robot.client.client import Client, Result, seconds
from rollwright.robot.errors import RobotError
from rollwright.timing import Timer

_log = logging.getLogger("rollwright.robot")
_STEP = Timer("sim_step")
_PASSING = ("lost", "shutdown", "observation")  # what a training run outlasts
_MAX_STALE = 3
_RETRY_S = 0.25
_BUSY_S = 3.0  # a dead client's lease is free by then
_PAUSES_S = {
    "rejected": 1.0,  # so that an Enter typed after `x`, out of habit, meets no new question
    "observation": 5.0,  # each try turns torque off and on
}


class RemoteSlot(BatchedEnv):
    """Building one takes no lease and moves nothing: the first `reset` does.

    Takes `RemoteEnv`'s arguments, and two more. `prefetch`, in evaluation only, asks for the next chunk
    while this one runs: when so many rows are left, or half for True. `reconnect_s` is how long a reset
    waits for a lost server to come back, or for a halt to be lifted.
    """

    num_envs = 1

    def __init__(
        self,
        address: str,
        *,
        chunk: int | None = None,
        training: bool = False,
        prefetch: bool | int = False,
        reconnect_s: float = 600.0,
        **kwargs: Any,
    ) -> None:
        known = [*list(inspect.signature(Client).parameters)[1:], "prefetch", "reconnect_s"]
        for key in kwargs.keys() - set(known):
            hint = did_you_mean(key, known) or f"; expected one of: {', '.join(known)}"
            raise UsageError(f"a remote env has no argument {key!r}{hint}")
        if prefetch and training:
            raise UsageError(
                "prefetch is for evaluation only: it drops rows, and training needs all it sampled"
            )
        self._prefetch_rows = (chunk or 0) // 2 if prefetch is True else prefetch
        if prefetch and not (type(self._prefetch_rows) is int and 0 < self._prefetch_rows < (chunk or 0)):
            raise UsageError(
                f"prefetch needs `env.chunk` above 1, and is true or fewer rows; got {prefetch!r}"
            )
        self._reconnect_s = seconds("reconnect_s", reconnect_s, zero_allowed=True) or 0.0
        self._client = client = Client(address, **kwargs)
        client.unattended = True
        self._chunk, self._training = chunk, training
        description = client.description
        self.observation_space, self.action_space = client.observation_space, client.action_space
        if chunk is not None:
            self.action_space = repeat_space(client.action_space, chunk)
        self.tasks = [None]
        self.hardware, self.seedable = description.hardware, description.seedable
        self.signature = {}  # a served env has only its spaces
        if description.joint_names:
            self.fps = description.control_hz
            self.signature = {"joint_names": list(description.joint_names), "control_hz": self.fps}
        if description.units:
            self.signature["units"] = list(description.units)
        self._observation: Tree = None
        self._running, self._end_reason = False, ""
        self._unsent: RobotError | None = None
        self._stale = self._rows = self._clamped = self._cooldowns = self._reconnects = 0
        self._counted = (0, 0)  # rows and clamped rows at the last `take_stats`

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        if slots[0]:
            if self._end_reason == "rejected":
                time.sleep(_PAUSES_S["rejected"])
            self._running = False
            self._observation = self._reset_patiently(seeds[0] if seeds else None).observation
            self._running, self._stale = True, 0
        return _batch(self._observation)

    def send(self, actions: Tree) -> None:
        self._unsent = None
        if self._running:
            try:
                self._client.send(
                    map_tree(lambda leaf: leaf[0], actions), self._chunk is None, self._prefetch_rows
                )
            except RobotError as error:
                self._unsent = error

    def receive(self) -> Step:
        with _STEP:
            result = self._receive() if self._running else Result(self._observation, 0.0, False, False, {}, 0)
        ended = result.terminated or result.truncated
        self._observation, self._running = result.observation, self._running and not ended
        self._rows += result.ticks
        self._clamped += result.info.get("clamped", 0)
        self._end_reason = result.info.get("end_reason", "")
        self._cooldowns += self._end_reason == "time_limit"
        return Step(
            observation=_batch(result.observation),
            reward=np.array([result.reward]),
            terminated=np.array([result.terminated]),
            truncated=np.array([result.truncated]),
            ticks=np.array([result.ticks]),
            infos=[result.info],
            ended=np.array([True]) if ended else None,
            missing=np.array([True]) if result.info.get("reward_missing") else None,
        )

    def close(self) -> None:
        self._running = False
        self._client.close()

    def set_task(self, slot: int, task: str) -> None:
        try:
            self._client.change(True, task=task)
        except RobotError as error:
            # The next action will fail as well, and the next connection begins with this task.
            if not (self._training and error.code == "lost"):
                raise
        self.tasks[slot] = task

    def request_frames(self, camera: str, interval: int) -> None:
        self._client.request_frames(camera, interval)

    def push_status(self, values: Mapping[str, float], text: str = "") -> None:
        self._client.push_status(values, text)

    def set_learning(self, learning: bool) -> None:
        with contextlib.suppress(RobotError):  # the next action reports a lost link
            self._client.change(False, learning=learning)

    def take_stats(self) -> Mapping[str, float]:
        rows, clamped = self._rows - self._counted[0], self._clamped - self._counted[1]
        self._counted = self._rows, self._clamped
        stats = {"Robot/Cooldowns": float(self._cooldowns), "Robot/Reconnects": float(self._reconnects)}
        return {**stats, "Robot/Clamped Share": clamped / rows} if rows and self.signature else stats

    def metrics(self) -> Mapping[str, float | None]:
        return {"clamped_share": self._clamped / self._rows if self._rows else None} if self.signature else {}

    def render(self, slot: int) -> np.ndarray:
        codec = self._client.codec
        if not codec.cameras or self._observation is None:
            return super().render(slot)
        return codec.layout.flatten(self._observation)[codec.cameras[0]]

    def _receive(self) -> Result:
        try:
            return self._receive_fresh()
        except RobotError as error:
            blind = error.code == "observation"
            halt = self._halt() if blind else None
            if not (halt or (self._training and error.code in _PASSING)):
                raise
            _log.warning("the episode is cut: %s", error)
            info = halt or {"end_reason": "no_observation" if blind else "disconnected"}
            return Result(self._observation, 0.0, False, True, {**info, "reward_missing": True}, 0)

    def _receive_fresh(self) -> Result:
        """A stale chunk, as after a slow first inference, runs no row; the policy gets a new observation."""
        try:
            if self._unsent:
                raise self._unsent
            result = self._client.receive()
        except RobotError as error:
            self._stale += 1
            if error.code != "stale":
                raise
            if self._stale >= _MAX_STALE:
                advice = "make the policy faster, or raise max_chunk_age_s in the robot file"
                raise RobotError(
                    f"{self._stale} chunks in a row came too late to run; {advice}", "stale"
                ) from error
            _log.warning("a chunk came too late to run; observing again")
            return self._client.observe()
        self._stale = 0
        return result

    def _reset_patiently(self, seed: int | None) -> Result:
        first, began, told = self._observation is None, time.monotonic(), ""
        passing = ("busy",) if first else ("busy", "halted", *(_PASSING if self._training else ()))
        was_connected = self._client.connected
        while True:
            try:
                result = self._client.reset(seed)
            except RobotError as error:
                was_connected &= self._client.connected
                if self._training and error.code in ("rejected", "parked"):
                    began = time.monotonic()  # the operator is there, and is asked again
                elif error.code not in passing or time.monotonic() - began > (
                    _BUSY_S if first else self._reconnect_s
                ):
                    raise
                if (reason := str(error) if error.code == "halted" else error.code) != told:
                    _log.warning("waiting for the robot: %s", error)
                told = reason
                time.sleep(_PAUSES_S.get(error.code, _RETRY_S))
            else:
                self._reconnects += not (first or was_connected)
                return result

    def _halt(self) -> dict[str, Any] | None:
        """What broke the observation may have halted the arm too, and that is a failed episode."""
        try:
            status = self._client.call("Describe").status
        except RobotError:  # the caller reports the first error
            return None
        if status.state not in ("stopped", "fault"):
            return None
        fault = {"fault": status.detail} if status.state == "fault" else {}
        return {"end_reason": status.state, "is_success": False, **fault}


def _batch(observation: Tree) -> Tree:
    return map_tree(lambda leaf: np.array(leaf)[None], observation)
