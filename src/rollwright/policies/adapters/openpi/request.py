"""Turns one slot's observation into the keys and pictures that an openpi policy expects."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
from gymnasium import Space

from rollwright.data.layout import Layout, is_camera, space_tree
from rollwright.data.trees import Tree, named_leaves
from rollwright.errors import UsageError, did_you_mean
from rollwright.imports import require
from rollwright.policies.adapters.host import join_leaves, misfit
from rollwright.policies.adapters.openpi.spec import OpenPiSpec

_log = logging.getLogger(__name__)


class Requests:
    def __init__(self, spec: OpenPiSpec, space: Space) -> None:
        self._layout = layout = Layout(space, "observation")
        self._cameras = {path for path, leaf in named_leaves(space) if is_camera(leaf)}
        self._size = (spec.image_size,) * 2 if isinstance(spec.image_size, int) else spec.image_size
        self._channels_first, self._rotate = spec.channels_first, spec.rotate_180
        if spec.inputs is not None:
            self._sources: dict[str, Any] = spec.inputs
        elif isinstance(space_tree(space), dict):
            self._sources = layout.unflatten(layout.paths)
        elif layout.is_leaf:
            self._sources = {"image" if self._cameras else "state": ""}
        else:
            raise misfit(
                "an openpi server needs named observations; set policy.inputs", "a map of keys", space
            )
        if "prompt" in self._sources:
            raise UsageError("policy.inputs: `prompt` is the run's task; set it with the `task` key")
        used = _paths(self._sources)
        for path in used:
            if path not in layout.paths:
                problem = (
                    f"policy.inputs: the observation has no leaf {path!r}{did_you_mean(path, layout.paths)}"
                )
                raise misfit(problem, ", ".join(used), space)
        if (self._size or self._channels_first or self._rotate) and not self._cameras.intersection(used):
            problem = "policy.image_size, rotate_180 and channels_first need a camera, a uint8 leaf (H, W, C)"
            raise misfit(problem, ", ".join(used), space)
        if self._rotate is None and any(path.endswith("agentview_image") for path in used):
            _log.warning(
                "openpi's LIBERO policies learnt from LIBERO's pictures turned by 180 degrees; "
                "set policy.rotate_180 to true, or to false if yours need no turn"
            )

    def blank(self, task: str) -> dict[str, Any]:
        return self.build(self._layout.zeros(1), 0, task)

    def build(self, observations: Tree, slot: int, task: str | None) -> dict[str, Any]:
        leaves = dict(zip(self._layout.paths, self._layout.flatten(observations), strict=True))

        def fill(source: Any) -> Any:
            if isinstance(source, dict):
                return {key: fill(part) for key, part in source.items()}
            if isinstance(source, tuple):  # from a Tuple space
                return tuple(map(fill, source))
            if isinstance(source, list):
                return join_leaves([leaves[path][slot : slot + 1] for path in source])[0]
            return self._picture(leaves[source][slot]) if source in self._cameras else leaves[source][slot]

        return fill(self._sources) | ({} if task is None else {"prompt": task})

    def _picture(self, frame: np.ndarray) -> np.ndarray:
        if self._rotate:
            frame = frame[..., ::-1, ::-1, :]
        if self._size:
            frame = resize_with_padding(frame, *self._size)
        return np.moveaxis(frame, -1, -3) if self._channels_first else frame


def resize_with_padding(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """Fit (..., H, W, C) into the new size and centre it on black, with the pixels of openpi's own client."""
    if frame.shape[-3:-1] == (height, width):
        return frame
    if frame.ndim > 3:
        return np.stack([resize_with_padding(one, height, width) for one in frame])
    images = require("PIL.Image", "openpi")
    shrink = max(frame.shape[0] / height, frame.shape[1] / width)
    rows, columns = (max(1, int(side / shrink)) for side in frame.shape[:2])
    picture = images.fromarray(frame[..., 0] if frame.shape[2] == 1 else frame)
    resized = np.asarray(picture.resize((columns, rows), images.Resampling.BILINEAR))
    top, left = (height - rows) // 2, (width - columns) // 2
    canvas = np.zeros((height, width, frame.shape[2]), np.uint8)
    canvas[top : top + rows, left : left + columns] = resized.reshape(rows, columns, -1)
    return canvas


def _paths(source: Any) -> list[str]:
    if isinstance(source, str):
        return [source]
    if not source:
        raise UsageError("policy.inputs: expected at least one observation leaf under each key")
    return [
        path for part in (source.values() if isinstance(source, dict) else source) for path in _paths(part)
    ]
