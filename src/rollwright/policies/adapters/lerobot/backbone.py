"""SmolVLA's frozen vision-language model, as an observation connector. Importing this loads torch."""

from __future__ import annotations

import functools
import hashlib
import importlib
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from torch.nn import functional

from rollwright.connectors.connector import Connector, EnvSpaces, State
from rollwright.data.arrays import to_device, to_host
from rollwright.data.context import Context
from rollwright.data.trees import Tree, map_tree, named_leaves
from rollwright.errors import UsageError
from rollwright.policies.adapters.lerobot.features import Frame, Frames
from rollwright.policies.adapters.lerobot.folder import PolicyFolder
from rollwright.policies.adapters.lerobot.model import Model, blamed_on_folder
from rollwright.policies.adapters.lerobot.spec import LeRobotSpec

SUMMARY = "summary"
"""The leaf that a critic reads: the mean of the backbone's last layer, and the normalised state."""
_TOKENS, _MASK = "observation.language.tokens", "observation.language.attention_mask"


class Backbone(Connector):
    """Turns cameras, state and the slot's task into what the action expert attends to.

    That is `keys` and `values`, each (layers, heads, tokens, width), and the tokens' `mask`. A checkpoint
    keeps only a digest of the folder.
    """

    def __init__(self, spec: LeRobotSpec, folder: PolicyFolder) -> None:
        self._spec = spec
        stamp = tuple((file, file.stat().st_ctime_ns) for file in folder.files())
        self._base = _base(folder.path, spec.device, stamp)
        self.model = self._base.model

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        self._frames = Frames(self.model.folder, space, self._spec.columns)
        if self._base.blank is None:
            with blamed_on_folder(self.model.folder, "policy fails on a blank observation"):
                self._base.blank = self._encode(self._frames.blank(), "")
        self._blank = self._base.blank
        return spaces.Dict(
            {name: spaces.Box(-np.inf, np.inf, leaf.shape, np.float32) for name, leaf in self._blank.items()}
        )

    def __call__(self, data: Tree, context: Context) -> Tree:
        hosted, like = map_tree(to_host, data), next(named_leaves(data))[1]
        idle = np.zeros(len(like), bool) if context.idle is None else to_host(context.idle)
        rows = [
            self._blank if idle[slot] else self._encode(self._frames(hosted, slot), task)
            for slot, task in enumerate(context.tasks)
        ]
        return map_tree(lambda *leaves: to_device(np.stack(leaves), like), *rows)

    def get_state(self) -> State:
        return {"digest": self._base.digest.copy()}

    def set_state(self, state: State) -> None:
        if not np.array_equal(state["digest"], self._base.digest):
            raise UsageError(
                f"{self.model.folder.path} has changed since this checkpoint was made. It holds the frozen "
                "backbone, which the checkpoint doesn't; restore it"
            )

    @torch.no_grad()
    def _encode(self, frame: Frame, task: str | None) -> dict[str, np.ndarray]:
        policy, batch = self.model.policy, self.model.batch(frame, task)
        longest = max(step.config.get("max_length", 0) for step in self.model.folder.preprocessor)
        tokens, words = (  # padding is masked, so it gives every instruction one shape and changes nothing
            functional.pad(batch[name], (0, longest - batch[name].shape[1])) for name in (_TOKENS, _MASK)
        )
        state = policy.prepare_state(batch)
        embedded, mask, blocks = policy.model.embed_prefix(
            *policy.prepare_images(batch), tokens, words, state
        )
        attention = importlib.import_module("lerobot.policies.common.vla_utils").make_att_2d_masks
        (last, _), cache = policy.model.vlm_with_expert(
            attention_mask=attention(mask, blocks),
            position_ids=mask.cumsum(1) - 1,
            inputs_embeds=[embedded, None],
            use_cache=True,
        )
        leaves = {
            "keys": torch.cat([layer.keys for layer in cache.layers]),
            "values": torch.cat([layer.values for layer in cache.layers]),
            "mask": mask[0].float(),
            SUMMARY: torch.cat([last[mask].mean(0), state[0]]),
        }
        return {name: leaf.cpu().numpy() for name, leaf in leaves.items()}


class _Base:
    """Loaded once, however many pipelines are made of a checkpoint. Nothing changes its weights."""

    def __init__(self, path: Path, device: str | None) -> None:
        self.model = Model(PolicyFolder(path), device)
        self.model.policy.float().requires_grad_(False)  # bfloat16 would round most of PPO's steps away
        self.blank: dict[str, np.ndarray] | None = None
        digest = hashlib.sha256()
        for file in self.model.folder.files():
            with file.open("rb") as opened:
                digest.update(hashlib.file_digest(opened, "sha256").digest())
        self.digest = np.frombuffer(digest.digest(), np.uint8)


@functools.lru_cache(1)
def _base(path: Path, device: str | None, stamp: object) -> _Base:
    return _Base(path, device)
