"""A frozen, pretrained picture model as a connector. What stands after it sees features, and no camera."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Connector, EnvSpaces, State
from rollwright.data.arrays import to_device, to_host
from rollwright.data.context import Context
from rollwright.data.layout import Layout, tree_space
from rollwright.data.pictures import Picture, known_picture
from rollwright.data.trees import Tree
from rollwright.errors import UsageError
from rollwright.imports import require

_MOST_FEATURES = 8192  # of one picture; the model's map is averaged down to a grid that fits
_SIDE = 224  # unless the model's processor names another


class PretrainedEncoder(Connector):
    """Each camera as the model's feature map. A checkpoint keeps only a fingerprint of the model."""

    def __init__(self, name: str) -> None:
        self._name = name

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        self._layout = Layout(space, "observation")
        leaves = list(self._layout.spaces)
        self._pictures = {i: found for i, leaf in enumerate(leaves) if (found := known_picture(leaf))}
        self._model = _load(self._name)
        for index, picture in self._pictures.items():
            *frames, _, _, _ = picture.shape_with_channels
            size = math.prod(frames) * len(self._model.fingerprint)
            leaves[index] = spaces.Box(-np.inf, np.inf, (size,), np.float32)
        return tree_space(self._layout.unflatten(leaves))

    def __call__(self, data: Tree, context: Context) -> Tree:
        leaves = self._layout.flatten(data)
        for index, picture in self._pictures.items():
            rows = leaves[index]
            # One at a time, so that a row's features don't depend on the batch.
            features = np.array([self._model(frame) for frame in _as_rgb(to_host(rows), picture)])
            leaves[index] = to_device(features.reshape(len(rows), -1), rows)
        return self._layout.unflatten(leaves)

    def get_state(self) -> State:
        return {"fingerprint": self._model.fingerprint.copy()}

    def set_state(self, state: State) -> None:
        stored, found = state["fingerprint"], self._model.fingerprint
        if stored.shape != found.shape or np.linalg.norm(stored - found) > 0.01 * np.linalg.norm(stored):
            raise UsageError(f"the encoder {self._name} is no longer the model that this policy learned with")


def _as_rgb(rows: np.ndarray, picture: Picture) -> np.ndarray:
    """(frames, H, W, 3), from 0 to 1."""
    frames = rows.reshape(-1, *picture.shape_with_channels[-3:]).astype(np.float32) / picture.white
    return frames[..., :3] if frames.shape[-1] >= 3 else frames[..., :1].repeat(3, -1)


class _Model:
    """Takes an (H, W, 3) picture from 0 to 1, and gives its features."""

    def __init__(self, name: str) -> None:
        self._torch, transformers = require("torch", "train"), require("transformers", "vlm")
        try:
            self._network, loading = transformers.AutoModel.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
            processor, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
        except (OSError, ValueError) as error:
            raise UsageError(f"the encoder {name} can't be loaded: {error!s:.500}") from error
        if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):  # that is unused
            raise UsageError(f"the encoder {name} lacks {len(missing)} of its weights, such as {missing[0]}")
        self._network = getattr(self._network, "vision_model", self._network).float().eval()
        self._mean, self._std = (
            np.array(processor.get(key, 0.5), np.float32) for key in ("image_mean", "image_std")
        )
        size = processor.get("crop_size") or processor.get("size") or _SIDE
        self._side = size if isinstance(size, int) else min(value for value in size.values() if value)
        self.fingerprint = self(np.linspace(0, 50, 32 * 32 * 3, dtype=np.float32).reshape(32, 32, 3) % 1)

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        torch = self._torch
        functional = torch.nn.functional
        with torch.no_grad():
            pixels = torch.from_numpy((picture - self._mean) / self._std).movedim(-1, 0)[None]
            pixels = functional.interpolate(pixels, (self._side,) * 2, mode="bilinear", antialias=True)
            grid: Any = self._network(pixel_values=pixels).last_hidden_state
            if grid.ndim == 3:  # a transformer's tokens: a few of its own, then one for each patch
                side = math.isqrt(grid.shape[1])
                grid = grid[:, -side * side :].mT.unflatten(2, (side, side))
            cells = min(max(math.isqrt(_MOST_FEATURES // grid.shape[1]), 1), grid.shape[-1])
            return functional.adaptive_avg_pool2d(grid, cells).numpy().ravel()


_load = functools.cache(_Model)
