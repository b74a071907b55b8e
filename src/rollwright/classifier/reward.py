"""The env whose reward and success ending come from a classifier."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.classifier.saved import Classifier
from rollwright.classifier.spec import ClassifierSpec
from rollwright.classifier.verdicts import Verdicts
from rollwright.data.trees import Tree
from rollwright.datasets.columns import ObservationColumns
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.errors import UsageError
from rollwright.vlm.camera import Camera
from rollwright.vlm.episodic import EpisodicWrapper

_log = logging.getLogger(__name__)


@dataclass
class _Episode:
    ticks: int = 0
    seen_since: int | None = None
    """The tick of the first of the latest frames that all showed success."""
    done: bool = False
    pending: tuple[int, Future[bool]] | None = None
    """A frame's tick, and its verdict to come."""


class ClassifierReward(EpisodicWrapper):
    """1 once the frames have shown success for `hold_s`, or if an episode's last frame does; else 0.

    On a robot a thread judges, and no step waits for it but an episode's last. Frames that come while it
    is busy are passed over. `env` is on the host.
    """

    def __init__(
        self, env: BatchedEnv, spec: ClassifierSpec, source_dir: Path, success_key: str | None = None
    ) -> None:
        super().__init__(env)
        if env.resets_in_step or env.late_starts:
            raise UsageError(
                "a classifier ends episodes, and this env restarts them only by itself; "
                "give the id or target of one Gymnasium env, with env.num_envs"
            )
        self.reward_source = "verdict"
        self._classifier = classifier = Classifier.read(source_dir / Path(spec.path).expanduser())
        self._camera, facts = _camera_for(classifier, env, spec.camera), classifier.facts
        self._hold_ticks = round(spec.hold_s * (env.fps or facts.fps))
        self._verdicts = Verdicts(facts.held_out, success_key)
        self._thread = ThreadPoolExecutor(1, "classifier") if env.hardware or env.has_operator else None
        self._episodes: dict[int, _Episode] = {}
        for doubt in facts.held_out.doubts():
            _log.warning(f"the classifier {spec.path}: {doubt}")

    def send(self, actions: Tree) -> None:
        if self.can_conclude and (episode := self._episodes.get(0)) and self._is_done(episode):
            self.env.conclude()
        else:
            self.env.send(actions)

    def corrections(self, keys: Iterable[str], ask: bool) -> Mapping[str, Mapping[str, Any]]:
        """The operator's verdict is the reward here too."""
        labels = dict(self.env.corrections(keys, ask))
        for key, label in labels.items():
            if "success" in label:
                labels[key] = {**label, "reward": float(label["success"])}
                self._verdicts.correct(key, label["success"])
        return labels

    def take_stats(self) -> Mapping[str, float]:
        count = self._verdicts.false_successes()
        return {**self.env.take_stats(), **({} if count is None else {"Classifier/False Successes": count})}

    def metrics(self) -> Mapping[str, float | None]:
        return {
            **self.env.metrics(),
            "false_successes": self._verdicts.false_successes(),
            "false_success_bound": self._classifier.facts.held_out.false_success_bound(),
        }

    def close(self) -> None:
        try:
            self.env.close()
        finally:
            if self._thread:
                self._thread.shutdown()

    def _begin(self, slot: int, observation: Tree) -> None:
        self._episodes[slot] = _Episode()

    def _abandon(self, slot: int) -> None:
        self._episodes.pop(slot, None)

    def _follow(self, step: Step, ticks: np.ndarray, ended: np.ndarray) -> Step:
        # The env inside plays on in a slot that was ended here, and that must look idle.
        playing = np.isin(np.arange(self.num_envs), list(self._episodes))
        terminated, truncated = step.terminated & playing, step.truncated & playing
        reward, missing = np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
        infos = [info if plays else {} for info, plays in zip(step.infos, playing, strict=True)]
        for slot, episode in list(self._episodes.items()):
            episode.ticks += int(ticks[slot])
            if not ended[slot] and ticks[slot]:
                self._look(episode, step, slot)
            if not (ended[slot] or (not self.can_conclude and self._is_done(episode))):
                continue
            del self._episodes[slot]
            if infos[slot].get("cut_short"):
                missing[slot] = True
                continue
            seen = episode.done or self._classifier.sees_success(self._camera.frame(step.observation, slot))
            ending = {} if ended[slot] else {"end_reason": "judged"}
            infos[slot], reward[slot] = self._verdicts.close({**infos[slot], **ending}, seen)
            if reward[slot] or episode.done:
                terminated[slot], truncated[slot] = True, False
        ended = terminated | truncated
        return replace(
            step,
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            ticks=ticks * playing,
            infos=infos,
            ended=ended if ended.any() else None,
            missing=missing if missing.any() else None,
        )

    def _look(self, episode: _Episode, step: Step, slot: int) -> None:
        if self._is_done(episode) or episode.pending:
            return
        frame, judge = self._camera.frame(step.observation, slot), self._classifier.sees_success
        if self._thread:
            episode.pending = episode.ticks, self._thread.submit(judge, frame)
        else:
            self._note(episode, episode.ticks, judge(frame))

    def _is_done(self, episode: _Episode) -> bool:
        """By the verdicts that have come."""
        if episode.pending and episode.pending[1].done():
            (tick, verdict), episode.pending = episode.pending, None
            self._note(episode, tick, verdict.result())
        return episode.done

    def _note(self, episode: _Episode, tick: int, seen: bool) -> None:
        episode.seen_since = (episode.seen_since or tick) if seen else None
        episode.done = episode.seen_since is not None and tick - episode.seen_since >= self._hold_ticks


def _camera_for(classifier: Classifier, env: BatchedEnv, path: str | None) -> Camera:
    facts, space = classifier.facts, env.observation_space
    if path is None:
        columns = ObservationColumns(space)
        path = next((leaf for leaf in columns.cameras if columns.names[leaf] == facts.column), None)
        if path is None and columns.cameras and "" not in columns.cameras:
            raise UsageError(
                f"the classifier learned from {facts.column}, and the env's cameras are "
                f"{list(columns.cameras)}; if one has that view, name it with reward.camera"
            )
    camera = Camera(space, path, "reward.camera")
    if camera.shape != facts.frame_shape:
        raise UsageError(
            f"the classifier learned from frames of {facts.frame_shape}, and the camera's are {camera.shape}"
        )
    return camera
