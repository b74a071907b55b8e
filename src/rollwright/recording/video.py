"""Videos of an env's episodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from gymnasium.error import DependencyNotInstalled

from rollwright.data.layout import describe, is_camera
from rollwright.data.trees import Array, Tree, leaf_at
from rollwright.envs.interface import BatchedEnv, EnvWrapper, Step, read_success
from rollwright.envs.spec import VideoSpec
from rollwright.errors import UsageError
from rollwright.imports import require
from rollwright.recording.video_file import DRAFT_SUFFIX, VideoFile, side_by_side
from rollwright.timing import Timer

MAX_OPEN_VIDEOS = 128
_RECORD, _FINALIZE = Timer("record_camera_frames"), Timer("finalize_video")


def check_video(env: BatchedEnv, spec: VideoSpec) -> None:
    """Refuse what can't be recorded, so that a run finds out before it trains or moves."""
    require("av", "video")
    for camera in spec.cameras:
        if not is_camera(leaf_at(env.observation_space, camera)):
            raise UsageError(
                f"video.camera {camera!r} is not a uint8 (H, W, 3) picture; "
                f"the observation has {describe(env.observation_space)}"
            )
    if spec.frame_interval and not spec.cameras:
        raise UsageError("video.frame_interval needs video.camera: render() can't see inside a chunk")
    if (at_once := _at_once(env, spec)) > MAX_OPEN_VIDEOS:
        raise UsageError(
            f"this would record {at_once} videos at once, and the limit is {MAX_OPEN_VIDEOS}; "
            "lower video.episodes or env.num_envs"
        )


def try_render(env: BatchedEnv, spec: VideoSpec) -> None:
    """Draw one picture, if videos will need `render()`. This resets the env, so hardware is left alone."""
    if not (spec.cameras or env.hardware):
        env.reset(np.ones(env.num_envs, bool), list(range(env.num_envs)))
        _rendered(env, _at_once(env, spec) - 1)


def _at_once(env: BatchedEnv, spec: VideoSpec) -> int:
    return min(env.num_envs, spec.episodes) if isinstance(spec.episodes, int) else env.num_envs


def _rendered(env: BatchedEnv, slot: int) -> np.ndarray:
    try:
        return side_by_side([env.render(slot)])
    except DependencyNotInstalled as error:
        raise UsageError(f"video needs the env's render(), which can't run: {error}") from None


@dataclass(slots=True)
class _Take:
    file: VideoFile
    ticks: int = 0


class RecordVideo(EnvWrapper):
    """Writes `folder/episode-<index>.mp4`, and names it in the last step's `info["episode_notes"]`.

    `index_of(slot)` is asked at an episode's first action; None means that the episode doesn't count.
    """

    def __init__(
        self, env: BatchedEnv, spec: VideoSpec, folder: Path, index_of: Callable[[int], int | None]
    ) -> None:
        super().__init__(env)
        check_video(env, spec)
        self._spec, self._folder, self._index_of = spec, folder, index_of
        self._fps = spec.fps or env.fps or 30
        self._starting: dict[int, np.ndarray | None] = {}  # slot to its cameras' first frame
        self._takes: dict[int, _Take] = {}
        if spec.frame_interval:
            for camera in spec.cameras:
                env.request_frames(camera, spec.frame_interval)
        for draft in folder.glob(f".episode-*{DRAFT_SUFFIX}"):  # left by a killed run
            draft.unlink()

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        observation = self.env.reset(slots, seeds)
        for slot in np.flatnonzero(slots.tolist()).tolist():
            if slot in self._takes:
                self._takes.pop(slot).file.discard()
            self._starting[slot] = self._frame(slot, observation) if self._spec.cameras else None
        return observation

    def send(self, actions: Tree) -> None:
        starting, self._starting = self._starting, {}
        for slot, frame in starting.items():
            self._start(slot, frame)
        self.env.send(actions)

    def receive(self) -> Step:
        step = self.env.receive()
        for slot, take in list(self._takes.items()):
            with _RECORD:
                ticks = int(step.ticks[slot])
                frames = self._new_frames(slot, step)[-ticks:] if ticks else []
                for tick, frame in zip(self._ticks_of(len(frames), ticks), frames, strict=True):
                    take.file.add(frame, take.ticks + tick)
                take.ticks += ticks
            if step.ended is not None and step.ended[slot]:
                with _FINALIZE:
                    step = self._end(slot, step)
        return step

    def close(self) -> None:
        try:
            while self._takes:
                self._takes.popitem()[1].file.discard()
        finally:
            self.env.close()

    def _start(self, slot: int, frame: np.ndarray | None) -> None:
        index = self._index_of(slot)
        if index is None or (isinstance(self._spec.episodes, int) and index >= self._spec.episodes):
            return
        with _RECORD:
            frame = self._frame(slot, None) if frame is None else frame
            file = VideoFile(self._folder / f"episode-{index:04d}.mp4", frame.shape, self._fps)
            self._takes[slot] = _Take(file)
            file.path.unlink(missing_ok=True)  # from an attempt that was cut before it was counted
            file.add(frame, 0)

    def _end(self, slot: int, step: Step) -> Step:
        file, info = self._takes[slot].file, step.infos[slot]
        if self._spec.episodes == "failed" and read_success(info):
            file.discard()
        else:
            file.finish()
            notes = {**info.get("episode_notes", {}), "video": f"{self._folder.name}/{file.path.name}"}
            infos = list(step.infos)
            infos[slot] = {**info, "episode_notes": notes}
            step = replace(step, infos=infos)
        del self._takes[slot]
        return step

    def _new_frames(self, slot: int, step: Step) -> list[np.ndarray]:
        shows_next = not self.has_final_observations if self._spec.cameras else self.resets_in_step
        if shows_next and step.ended is not None and step.ended[slot]:
            return []  # the picture is already of the next episode
        within = [step.infos[slot].get("frames", {}).get(camera, ()) for camera in self._spec.cameras]
        if len({len(frames) for frames in within}) == 1 and len(within[0]):
            return [side_by_side(pictures) for pictures in zip(*within, strict=True)]
        return [self._frame(slot, step.observation)]

    def _ticks_of(self, count: int, ticks: int) -> list[int]:
        """When a chunk's frames were taken. Spread evenly if some were lost, or a reward model chose them."""
        every = self._spec.frame_interval or ticks or 1
        asked = [*range(every, ticks, every), ticks]
        return asked if len(asked) == count else [ticks * number // count for number in range(1, count + 1)]

    def _frame(self, slot: int, observation: Tree) -> np.ndarray:
        pictures = [leaf_at(observation, camera)[slot] for camera in self._spec.cameras]
        return side_by_side(pictures) if pictures else _rendered(self.env, slot)
