"""What the critics see of the actor's inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import EnvSpaces
from rollwright.connectors.encoder_input import EncoderInput
from rollwright.connectors.structure import Flatten
from rollwright.data.context import Context
from rollwright.data.trees import Tree
from rollwright.policies.networks.encoder import FEATURES

if TYPE_CHECKING:
    from rollwright.learn.sac.torch_networks import TorchNetwork

UNUSED_SHARE = 0.05  # of an input that the actor ignores, beside its most used
_LENGTH = 3.0  # of a row of features, so that the action counts beside them


class CriticFeatures:
    """A vector. With cameras, `encoder` makes it."""

    def __init__(self, inputs: spaces.Space, env: EnvSpaces) -> None:
        self._pieces = [
            Flatten(keep_cameras=True),
            *([EncoderInput()] if EncoderInput.is_needed(inputs) else []),
        ]
        for piece in self._pieces:
            inputs = piece.connect(inputs, env)
        self.space: Any = inputs
        parts: Any = inputs.spaces if isinstance(inputs, spaces.Dict) else {"vector": inputs}
        self.size: int = parts["vector"].shape[0] + FEATURES * (len(parts) - 1)
        self.encoder: TorchNetwork | None = None
        self._focus: np.ndarray | None = None

    def __call__(self, inputs: Tree, averaged: bool = False) -> np.ndarray:
        for piece in self._pieces:
            inputs = piece(inputs, Context(None, [], []))
        if self.encoder:
            return self.encoder.averaged(inputs) if averaged else self.encoder(inputs)
        return inputs if self._focus is None else inputs @ self._focus

    def focus(self, weight: np.ndarray, inputs: np.ndarray) -> None:
        """Stretch each direction by how much the actor's first layer uses it.

        A hand's actions tell far more of what matters than a reward at the end does.
        """
        directions, uses, _ = np.linalg.svd(weight, full_matrices=False)
        focus = (directions * uses) @ directions.T
        focus[np.diag_indices_from(focus)] += UNUSED_SHARE * uses[0]
        self._focus = focus * (_LENGTH / (np.sqrt(((inputs @ focus) ** 2).sum(1).mean()) + 1e-6))
