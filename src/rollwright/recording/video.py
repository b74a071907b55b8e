"""Videos of an env's episodes.

A video has the first observation, and then a frame for each action, timed by its tick. An env that resets
inside its step can't render an episode's last state, so its videos are a frame shorter. Frames are encoded as
they come and the outcome is known only at the end, so `episodes: failed` costs as much as `all`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled

from rollwright.data.context import Context
from rollwright.data.layout import describe
from rollwright.data.pictures import as_picture
from rollwright.data.trees import Tree, leaf_at
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.errors import UsageError
from rollwright.imports import require
from rollwright.recording.spec import VideoSpec
from rollwright.recording.video_file import DRAFT_SUFFIX, VideoFile, side_by_side
from rollwright.rollout.episodes import EpisodeResult
from rollwright.rollout.observer import Observer, Transition
from rollwright.timing import Timer

MAX_OPEN_VIDEOS = 128
_RECORD, _FINALIZE = Timer("record_camera_frames"), Timer("finalize_video")


def check_video(env: BatchedEnv, spec: VideoSpec) -> None:
    """Refuse what can't be recorded, so that a run finds out before it trains or moves."""
    require("av", "video")
    for camera in spec.cameras:
        if as_picture(leaf_at(env.observation_space, camera)) is None:
            raise UsageError(
                f"video.camera {camera!r} is not a picture; "
                f"the observation has {describe(env.observation_space)}"
            )
    if spec.frame_interval and not spec.cameras:
        raise UsageError("video.frame_interval needs video.camera: render() can't see inside a chunk")
    if spec.training_every and env.device is not None:
        raise UsageError("video.training_every would make a GPU simulator wait at every step; leave it out")
    if (at_once := _at_once(env, spec)) > MAX_OPEN_VIDEOS:
        raise UsageError(
            f"this would record {at_once} videos at once, and the limit is {MAX_OPEN_VIDEOS}; "
            "lower env.num_envs, or record the evaluation's first few with video.episodes"
        )


def try_render(env: BatchedEnv, spec: VideoSpec) -> None:
    """Draw one picture, if videos will need `render()`. This resets the env, so hardware is left alone."""
    if not (spec.cameras or env.hardware):
        env.reset(np.ones(env.num_envs, bool), list(range(env.num_envs)))
        _rendered(env, _at_once(env, spec) - 1)


def _at_once(env: BatchedEnv, spec: VideoSpec) -> int:
    if spec.training_every:  # any slot may get a recorded episode
        return env.num_envs
    return min(env.num_envs, spec.episodes) if isinstance(spec.episodes, int) else env.num_envs


def _rendered(env: BatchedEnv, slot: int) -> np.ndarray:
    try:
        return side_by_side([env.render(slot)])
    except DependencyNotInstalled as error:
        raise UsageError(f"video needs the env's render(), which can't run: {error}") from None


@dataclass(slots=True)
class _Video:
    name: str
    first_frame: np.ndarray
    file: VideoFile | None = None
    ticks: int = 0


class VideoRecorder(Observer):
    """Writes `folder/<name>.mp4`, and notes it with the episode. Closing it drops unfinished videos.

    `name_of(slot)` is asked at an episode's first action; None means that the episode is not recorded.
    """

    def __init__(
        self,
        env: BatchedEnv,
        spec: VideoSpec,
        folder: Path,
        name_of: Callable[[int], str | None],
        only_failed: bool = False,
    ) -> None:
        check_video(env, spec)
        self._env, self._spec, self._folder, self._name_of = env, spec, folder, name_of
        self._only_failed = only_failed
        self._pictures: list[Any] = [
            as_picture(leaf_at(env.observation_space, name)) for name in spec.cameras
        ]
        self._videos: dict[int, _Video] = {}
        self._playing: set[int] = set()
        if spec.frame_interval:
            for camera in spec.cameras:
                env.request_frames(camera, spec.frame_interval)
        for draft in folder.glob(f".*{DRAFT_SUFFIX}"):  # left by a killed run
            draft.unlink()

    @classmethod
    def of_evaluation(
        cls, env: BatchedEnv, spec: VideoSpec, folder: Path, index_of: Callable[[int], int | None]
    ) -> VideoRecorder:
        def name_of(slot: int) -> str | None:
            index = index_of(slot)
            chosen = index is not None and (isinstance(spec.episodes, str) or index < spec.episodes)
            return f"episode-{index:04d}" if chosen else None

        return cls(env, spec, folder, name_of, only_failed=spec.episodes == "failed")

    @classmethod
    def of_training(
        cls, env: BatchedEnv, spec: VideoSpec, folder: Path, step: Callable[[], int]
    ) -> VideoRecorder:
        """A video is named for the training's step at its start, which a resume goes on from."""
        chosen = (number % (spec.training_every or 1) == 0 for number in itertools.count())
        return cls(env, spec, folder, lambda slot: f"training-{step():09d}-{slot}" if next(chosen) else None)

    def before_step(self, inputs: Tree, context: Context) -> None:
        for slot in () if context.starts is None else context.starts.nonzero()[0].tolist():
            # A slot that restarts within its episode has only lost a life.
            if slot not in self._playing and (name := self._name_of(slot)):
                self._videos[slot] = _Video(name, self._frame(slot, context.observation))
            self._playing.add(slot)

    def on_transition(self, transition: Transition) -> None:
        step = transition.step
        for slot, video in self._videos.items():
            file = video.file or self._open(video)
            with _RECORD:
                ticks = int(step.ticks[slot])
                frames = self._new_frames(slot, step)[-ticks:] if ticks else []
                for tick, frame in zip(self._ticks_of(len(frames), ticks), frames, strict=True):
                    file.add(frame, video.ticks + tick)
                video.ticks += ticks

    def on_episode(self, episode: EpisodeResult) -> None:
        self._playing.discard(episode.slot)
        if (video := self._videos.get(episode.slot)) and video.file:
            with _FINALIZE:
                if not (self._only_failed and episode.success):
                    video.file.finish()
                    episode.notes["video"] = f"{self._folder.name}/{video.file.path.name}"
                self._discard(episode.slot)

    def close(self) -> None:
        for slot in list(self._videos):
            self._discard(slot)

    def _open(self, video: _Video) -> VideoFile:
        with _RECORD:
            fps = self._spec.fps or self._env.fps or 30
            video.file = file = VideoFile(self._folder / f"{video.name}.mp4", video.first_frame.shape, fps)
            file.path.unlink(missing_ok=True)  # from an attempt that was cut before it was counted
            file.add(video.first_frame, 0)
        return file

    def _discard(self, slot: int) -> None:
        """Forget the slot's video. A finished file stays."""
        if (video := self._videos.pop(slot, None)) and video.file:
            video.file.discard()

    def _new_frames(self, slot: int, step: Step) -> list[np.ndarray]:
        shows_next = not self._env.has_final_observations if self._spec.cameras else self._env.resets_in_step
        if shows_next and step.ended is not None and step.ended[slot]:
            return []  # the picture is already of the next episode
        within = [step.infos[slot].get("frames", {}).get(camera, ()) for camera in self._spec.cameras]
        if len({len(frames) for frames in within}) == 1 and len(within[0]):
            return [self._shown(frames) for frames in zip(*within, strict=True)]
        return [self._frame(slot, step.observation)]

    def _ticks_of(self, count: int, ticks: int) -> list[int]:
        """When a chunk's frames were taken. Spread evenly if some were lost, or a reward model chose them."""
        every = self._spec.frame_interval or ticks or 1
        asked = [*range(every, ticks, every), ticks]
        return asked if len(asked) == count else [ticks * number // count for number in range(1, count + 1)]

    def _frame(self, slot: int, observation: Tree) -> np.ndarray:
        frames = [leaf_at(observation, camera)[slot] for camera in self._spec.cameras]
        return self._shown(frames) if frames else _rendered(self._env, slot)

    def _shown(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        return side_by_side(
            [picture.shown(frame) for picture, frame in zip(self._pictures, frames, strict=True)]
        )
