"""A remote robot as the rollout loop's env: one slot, which outlasts the robot's pauses."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from rollwright.data.layout import repeat_space
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.errors import UsageError, did_you_mean
from rollwright.robot.client.client import FOR_OPERATOR, Client, seconds
from rollwright.robot.client.rate import RateMeter, TickCounts, chunk_advice
from rollwright.robot.client.result import Result
from rollwright.robot.errors import RobotError
from rollwright.text import printable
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
_CAUSES = {"lost": "disconnected", "observation": "no_observation"}  # of refusals, as `end_reason` names them
_STATS = {
    "clamped_share": "Robot/Clamped Share",
    "control_rate_hz": "Robot/Control Rate",
    "longest_gap_s": "Robot/Longest Gap",
    "idle_share": "Robot/Idle Share",
}

Interruption = tuple[str, str]
"""A cause, and the text of a fault."""


@dataclass(frozen=True)
class Pacing:
    """How one policy's rows are sent, and how well they kept the arm fed."""

    chunk: int | None
    prefetch_rows: int
    action_space: gymnasium.Space
    rate: RateMeter


class RemoteSlot(BatchedEnv):
    """Building one takes no lease and moves nothing: the first `reset` does.

    Takes `RemoteEnv`'s arguments, and two more. `prefetch`, in evaluation only, asks for the next chunk
    while this one runs: when so many rows are left, or half for True. `reconnect_s` is how long a reset
    waits for a lost server to come back, or for a halt to be lifted.
    """

    num_envs = 1
    has_operator = True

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
        self._training = training
        _prefetch_rows(chunk, prefetch, training)  # refused before the robot is called
        self._reconnect_s = seconds("reconnect_s", reconnect_s, zero_allowed=True) or 0.0
        self._client = client = Client(address, **kwargs)
        client.unattended = True
        description = client.description
        self.observation_space, self.rubric = client.observation_space, tuple(description.rubric)
        self.use_pacing(self.pacing(chunk, prefetch))
        self.tasks = [None]
        self.hardware, self.seedable = description.hardware, description.seedable
        self.can_conclude, self.unpaced = description.labels, description.unpaced
        self.reward_source = "verdict" if description.operator_reward else "env"
        self.signature = {}  # a served env has only its spaces
        if description.joint_names:
            self.fps = description.control_hz
            self.signature = {"joint_names": list(description.joint_names), "control_hz": self.fps}
        if description.units:
            self.signature["units"] = list(description.units)
        self._observation: Tree = None
        self._running = self._told_of_reward = False
        self._tags: dict[str, str] = {}
        """What has been said of the next episode."""
        self._label_key = ""
        self._unsent: RobotError | None = None
        self._stale = self._cooldowns = self._reconnects = 0
        self._interruptions: Counter[Interruption] = Counter()
        self._lasting: Interruption | None = None
        """The latest one, for as long as it may keep the robot from a reset."""

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        if slots[0]:
            if self._lasting == ("rejected", ""):
                time.sleep(_PAUSES_S["rejected"])
            self._running = False
            self._observation = self._reset_patiently(seeds[0] if seeds else None).observation
            self._label_key = self._tags.get("key", "")
            self._running, self._stale, self._tags, self._lasting = True, 0, {}, None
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

    def conclude(self) -> None:
        self._unsent = None
        try:
            self._client.conclude()
        except RobotError as error:
            self._unsent = error

    def receive(self) -> Step:
        with _STEP:
            result = self._receive() if self._running else Result(self._observation, 0.0, False, False, {}, 0)
        ended = result.terminated or result.truncated
        self._observation, self._running = result.observation, self._running and not ended
        self._cooldowns += result.info.get("end_reason") == "time_limit"
        if ended and self._label_key:
            result.info["label_key"] = self._label_key  # for a learner that takes corrections
        if ended and "operator_label" in result.info:
            self._note_label(result.info)
        if result.info.get("cut_short") and result.info.get("end_reason", "void") != "void":
            cause = result.info["end_reason"]
            self._count(
                (cause, result.info.get("fault", "") if cause == "fault" else ""), "the episode is cut short"
            )
        return Step(
            observation=_batch(result.observation),
            reward=np.array([result.reward]),
            terminated=np.array([result.terminated]),
            truncated=np.array([result.truncated]),
            ticks=np.array([result.ticks]),
            infos=[result.info],
            ended=np.array([True]) if ended else None,
            missing=np.array([True]) if result.info.get("reward_missing") else None,
            rows_left=self._rows_left(result),
        )

    def close(self) -> None:
        self._running = False
        if (status := self._client.close()) and (halt := _halt_in(status)):  # as on the last way home
            self._count_once(halt)

    def set_task(self, slot: int, task: str) -> None:
        try:
            self._client.change(True, task=task)
        except RobotError as error:
            # The next action will fail as well, and the next connection begins with this task.
            if not (self._training and error.code == "lost"):
                raise
        self.tasks[slot] = task

    def name_episode(self, slot: int, name: str) -> None:
        self._tags["name"] = name

    def set_scene(self, name: str) -> None:
        self._tags["scene"] = name

    def set_label_key(self, key: str) -> None:
        self._tags["key"] = key

    def corrections(self, keys: Iterable[str], ask: bool) -> Mapping[str, Mapping[str, Any]]:
        try:
            return self._client.corrections(keys, ask)
        except RobotError as error:
            _log.info("the robot could not be asked for corrections, which its audit log has: %s", error)
            return {}

    def review_labels(self) -> None:
        with contextlib.suppress(RobotError):  # the episodes are all stored, and a lost link undoes none
            self._client.review()

    def pacing(self, chunk: int | None, prefetch: bool | int = False) -> Pacing:
        """For a policy that shares this connection with others."""
        client, rows = self._client, _prefetch_rows(chunk, prefetch, self._training)
        rate = RateMeter(client.description.control_hz)
        rate.advise = functools.partial(chunk_advice, self._training, chunk or 1, rows)
        space = client.action_space if chunk is None else repeat_space(client.action_space, chunk)
        return Pacing(chunk, rows, space, rate)

    def use_pacing(self, pacing: Pacing) -> None:
        """Between episodes."""
        self._chunk, self._prefetch_rows = pacing.chunk, pacing.prefetch_rows
        self.action_space, self._client.rate = pacing.action_space, pacing.rate

    def request_frames(self, camera: str, interval: int) -> None:
        self._client.request_frames(camera, interval)

    def request_ticks(self) -> None:
        self._client.request_ticks()

    def hand_over(self) -> None:
        self._client.hand_over()

    def push_progress(self, finished: int, total: int, successes: int | None) -> None:
        with contextlib.suppress(RobotError):  # the next action reports a lost link
            self._client.push_progress(finished, total, successes)

    def push_status(self, values: Mapping[str, float], text: str = "") -> None:
        self._client.push_status(values, text)

    def set_learning(self, learning: bool) -> None:
        with contextlib.suppress(RobotError):  # the next action reports a lost link
            self._client.change(False, learning=learning)

    def take_stats(self) -> Mapping[str, float]:
        meter = self._client.rate
        recent, meter.recent = meter.recent.metrics(), TickCounts()
        stats = {_STATS[name]: value for name, value in recent.items() if value is not None}
        return {
            "Robot/Cooldowns": float(self._cooldowns),
            "Robot/Reconnects": float(self._reconnects),
            **stats,
        }

    def metrics(self) -> Mapping[str, float | None]:
        return self._client.rate.whole.metrics() if self.signature else {}

    def interruptions(self) -> list[dict[str, Any]]:
        counts = self._interruptions.items()
        return [{"cause": cause, "text": text, "count": count} for (cause, text), count in counts]

    def render(self, slot: int) -> np.ndarray:
        codec = self._client.codec
        if not codec.cameras or self._observation is None:
            return super().render(slot)
        return codec.layout.flatten(self._observation)[codec.cameras[0]]

    def _note_label(self, info: dict[str, Any]) -> None:
        label = info["operator_label"]
        if label.get("void"):
            info["reward_missing"] = True
        elif (
            self._training
            and label.get("success")
            and info.get("reward_missing")
            and not self._told_of_reward
        ):
            self._told_of_reward = True
            _log.warning(
                "the robot gives no reward; for 1 at each success, set `reward: operator` in its file"
            )

    def _rows_left(self, result: Result) -> int:
        """After a hand's rows, none of the policy's is about to run."""
        if not self._running or np.any(result.info.get("intervention", False)):
            return 0
        return (self._chunk or 1) - (0 if self._stale else result.ticks)

    def _receive(self) -> Result:
        try:
            return self._receive_fresh()
        except RobotError as error:
            halt = self._halt() if error.code == "observation" else None  # one cause may have done both
            cause, text = halt or (_CAUSES.get(error.code, error.code), "")
            if not (halt or (self._training and error.code in _PASSING)):
                raise
            _log.warning("%s", error)
            info = {"end_reason": cause, "cut_short": True, "is_success": False, "reward_missing": True}
            return Result(self._observation, 0.0, False, True, {**info, "fault": text} if text else info, 0)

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
        first, was_connected, told = self._observation is None, self._client.connected, ""
        outlasted = ("busy", "halted", *(_PASSING if self._training else ()))
        passing = ("busy",) if first else outlasted
        deadline = time.monotonic() + (_BUSY_S if first else self._reconnect_s)
        while True:
            try:
                result = self._client.reset(seed, None, **self._tags)
            except RobotError as error:
                was_connected &= self._client.connected
                self._count_refusal(error, told)
                if error.code in ("rejected", "parked"):  # the operator is there, and is asked again
                    passing, deadline = outlasted, time.monotonic() + self._reconnect_s
                elif error.code not in passing or time.monotonic() > deadline:
                    raise
                if (reason := str(error) if error.code == "halted" else error.code) != told:
                    _log.warning("waiting for the robot: %s", error, extra=FOR_OPERATOR)
                told = reason
                time.sleep(_PAUSES_S.get(error.code, _RETRY_S))
                if error.code == "halted":
                    self._await_release(deadline)
            else:
                self._reconnects += not (first or was_connected)
                return result

    def _await_release(self, deadline: float) -> None:
        """Seeing one halt end is what tells the next from it."""
        while halt := self._halt():
            self._count_once(halt)
            if time.monotonic() > deadline:
                return
            time.sleep(_RETRY_S)
        self._lasting = None

    def _count_refusal(self, error: RobotError, told: str) -> None:
        if error.code in ("rejected", "parked"):
            self._count((error.code, ""), "between episodes")
        elif error.code in _PASSING:
            self._count_once((_CAUSES.get(error.code, error.code), ""))
        elif error.code == "halted" and (halt := self._halt()):
            self._count_once(halt)
        elif error.code == "halted" and not (told or self._lasting):  # it was lifted before we could look
            self._count_once(("halted", ""))

    def _count_once(self, interruption: Interruption) -> None:
        """For what goes on, and meets each new try."""
        if interruption != self._lasting:
            self._count(interruption, "between episodes")

    def _count(self, interruption: Interruption, effect: str) -> None:
        self._interruptions[interruption] += 1
        self._lasting = interruption
        _log.warning("%s: %s", effect, printable(": ".join(filter(None, interruption))), extra=FOR_OPERATOR)

    def _halt(self) -> Interruption | None:
        try:
            return _halt_in(self._client.call("Describe").status)
        except RobotError:  # the caller has an error of its own, or meets this one next
            return None


def _prefetch_rows(chunk: int | None, prefetch: bool | int, training: bool) -> int:
    if prefetch and training:
        raise UsageError("prefetch is for evaluation only: it drops rows, and training needs all it sampled")
    rows = (chunk or 0) // 2 if prefetch is True else prefetch
    if prefetch and not (type(rows) is int and 0 < rows < (chunk or 0)):
        raise UsageError(f"prefetch needs `env.chunk` above 1, and is true or fewer rows; got {prefetch!r}")
    return rows or 0


def _halt_in(status: Any) -> Interruption | None:
    return {"stopped": ("stopped", ""), "fault": ("fault", status.detail)}.get(status.state)


def _batch(observation: Tree) -> Tree:
    return map_tree(lambda leaf: np.array(leaf)[None], observation)
