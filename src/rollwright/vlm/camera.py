"""The pictures that the model gets."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import describe, is_camera
from rollwright.data.trees import Array, Tree, leaf_at, named_leaves
from rollwright.envs.interface import Step
from rollwright.errors import UsageError, did_you_mean
from rollwright.recording.video_file import side_by_side


def as_frame(picture: Array) -> np.ndarray:
    """An RGB copy that no scorer can change, since every later score sees it again."""
    frame = side_by_side([picture])
    frame.flags.writeable = False
    return frame


class Camera:
    """One picture leaf of the observation. `key` is what errors call the setting."""

    def __init__(self, space: spaces.Space, path: str | None, key: str) -> None:
        cameras = {name: leaf for name, leaf in named_leaves(space) if is_camera(leaf)}
        if not cameras:
            raise UsageError(
                f"{key}: the observation has no camera, a uint8 (H, W, 3) leaf; it has {describe(space)}"
            )
        if path is None and len(cameras) > 1:
            raise UsageError(f"{key}: the observation has several cameras, so name one of {list(cameras)}")
        if path is not None and path not in cameras:
            if list(cameras) == [""]:
                raise UsageError(f"{key}: the whole observation is the picture, so leave this key out")
            raise UsageError(
                f"{key}: there is no camera {path!r} among {list(cameras)}{did_you_mean(path, cameras)}"
            )
        self.path = next(iter(cameras)) if path is None else path
        self.shape = (*cameras[self.path].shape[-3:-1], 3)

    def frame(self, observation: Tree, slot: int) -> np.ndarray:
        return as_frame(leaf_at(observation, self.path)[slot])

    def frames(self, step: Step, slot: int) -> list[np.ndarray]:
        """The frames of one chunk. A single tick has only its observation."""
        within = step.infos[slot].get("frames")
        within = within.get(self.path, ()) if isinstance(within, Mapping) else ()  # an env's own "frames"
        return [as_frame(picture) for picture in within] or [self.frame(step.observation, slot)]
