"""TOPReward: a chunk's reward is the change in a model's progress score.

The clip starts again at each reset and each new instruction, and its first frame's score is the baseline.
Without `env.chunk`, each tick is a chunk. On a robot the episode's clock runs while a chunk is scored in
step, and a long wait makes the next chunk stale.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.data.arrays import cast, to_device
from rollwright.data.trees import Tree
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.timing import Timer
from rollwright.vlm.archive import Archive
from rollwright.vlm.backend import Backend
from rollwright.vlm.camera import Camera
from rollwright.vlm.curve import ScorePoint
from rollwright.vlm.episodic import EpisodicWrapper, with_note
from rollwright.vlm.scoring import ScoredEpisode, ScoringThread
from rollwright.vlm.spec import RewardSpec

_log = logging.getLogger(__name__)
_WAIT = Timer("wait_for_score")


class ProgressReward(EpisodicWrapper):
    """Scores each slot against its task, which must be set before its first action.

    In step and with `overlap` the same thread does the same work: they differ only in how long the env waits.
    """

    def __init__(self, env: BatchedEnv, backend: Backend, spec: RewardSpec, folder: Path) -> None:
        super().__init__(env)
        self._spec, self.reward_source = spec, "progress"
        self._camera = Camera(env.observation_space, spec.camera, "reward.camera")
        backend.prepare(self._camera.shape, spec.timeout_s)
        self._archive = Archive(folder) if spec.save else None
        self._scoring = ScoringThread(backend, spec, env.push_status)
        self._episodes: dict[int, ScoredEpisode] = {}
        self._endings: dict[int, Future[list[dict[str, Any]] | None]] = {}
        self._queued: deque[Future[float | None]] = deque()
        self._room = spec.queue * env.num_envs if spec.overlap else 0
        env.request_frames(self._camera.path, spec.frame_interval)

    def _begin(self, slot: int, observation: Tree) -> None:
        saved = self._archive.new_episode() if self._archive else None
        self._episodes[slot] = ScoredEpisode(slot, self._camera.frame(observation, slot), saved=saved)

    def _abandon(self, slot: int) -> None:
        if slot in self._episodes:
            self._end(slot)
        if slot in self._endings:  # a robot's server files each score under the episode that is running
            with _WAIT:
                self._endings.pop(slot).result()
        self._scoring.raise_if_failed()  # before a reset moves the robot

    def _end(self, slot: int) -> Future[list[dict[str, Any]] | None]:
        self._endings[slot] = self._scoring.queue(self._episodes.pop(slot).finish)
        return self._endings[slot]

    def send(self, actions: Tree) -> None:
        # Not at the reset: a planner names the instruction only once it has seen the first frame.
        for slot, episode in self._episodes.items():
            task = self.tasks[slot]
            if episode.curve is None or episode.curve.task != task:
                assert task is not None, "a progress reward needs a task"
                self._queued.append(self._scoring.baseline(episode, task))
        self._wait_for_room()
        self.env.send(actions)

    def _follow(self, step: Step, ticks: np.ndarray, ended: np.ndarray) -> Step:
        infos = [{**info, "reward_missing": False} for info in step.infos]
        missing = np.zeros(self.num_envs, bool)
        late: dict[int, Future[float | None]] = {}
        for slot, episode in list(self._episodes.items()):
            if ended[slot] and not self.has_final_observations:
                missing[slot] = True  # the picture is already of the next episode
                self._scoring.skip()
            elif ticks[slot]:
                frames = self._camera.frames(step, slot)
                episode.frame = frames[-1]
                episode.frame_number += len(frames)
                episode.chunks += 1
                episode.ticks += int(ticks[slot])
                late[slot] = self._scoring.chunk(episode, frames)
            if ended[slot]:
                infos[slot] = with_note(infos[slot], "scores", self._end(slot))
                if episode.saved is not None:
                    infos[slot] = with_note(infos[slot], "saved", episode.saved.name)
        self._queued.extend(late.values())
        self._wait_for_room()
        reward = np.zeros(self.num_envs)
        if not self._spec.overlap:
            for slot, future in late.items():
                delta = future.result()
                missing[slot], reward[slot] = delta is None, delta or 0.0
            late = {}
        for slot in np.flatnonzero(missing).tolist():
            infos[slot]["reward_missing"] = True
        return replace(
            step,
            reward=reward if self.device is None else cast(to_device(reward, step.reward), "float32"),
            infos=infos,
            missing=to_device(missing, step.reward) if missing.any() else None,
            late=late or None,
        )

    def points(self, slot: int) -> Sequence[ScorePoint]:
        """The scores so far under the slot's instruction. The list grows, and a new baseline replaces it."""
        curve = self._episodes[slot].curve
        return () if curve is None else curve.points

    def save_plan(self, slot: int, frame: np.ndarray, record: Mapping[str, Any]) -> None:
        if (saved := self._episodes[slot].saved) is not None:
            self._scoring.queue(saved.add_plan, frame, record)

    def request_frames(self, camera: str, interval: int) -> None:
        if camera != self._camera.path:
            self.env.request_frames(camera, interval)
            # A robot's link carries the frames of one camera, the last that was asked for.
            self.env.request_frames(self._camera.path, self._spec.frame_interval)
        elif interval != self._spec.frame_interval:  # other frames would be other rewards
            _log.warning(
                "camera %r keeps the reward's frame_interval, not an interval of %d", camera, interval
            )

    def take_stats(self) -> Mapping[str, float]:
        return {**self.env.take_stats(), **self._scoring.take_stats()}

    def metrics(self) -> Mapping[str, float | None]:
        failed, missing = self._scoring.scores_failed, self._scoring.rewards_missing
        return {**self.env.metrics(), "scores_failed": failed, "rewards_missing": missing}

    def close(self) -> None:
        self._scoring.stop()
        try:
            self.env.close()  # before any wait: this parks the arm
        finally:
            while self._episodes:
                self._end(next(iter(self._episodes)))
            self._scoring.close()

    def _wait_for_room(self) -> None:
        if len(self._queued) > self._room:
            with _WAIT:
                while len(self._queued) > self._room:
                    self._queued.popleft().result()
        self._scoring.raise_if_failed()
