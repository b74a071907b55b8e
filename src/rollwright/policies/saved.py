"""The checkpoint file, and the agent that it holds."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
from gymnasium import spaces
from pydantic import ValidationError
from safetensors import SafetensorError

from rollwright.connectors.connector import State, state_under
from rollwright.errors import UsageError
from rollwright.files import FORMAT_VERSION, check_format_version, write_json, write_whole
from rollwright.imports import require
from rollwright.policies.adapters.lerobot.spec import LeRobotSpec
from rollwright.policies.adapters.lerobot.tuning import expert_policy
from rollwright.policies.agent import Agent, Pipelines
from rollwright.policies.config import BaseConfig, PolicyConfig
from rollwright.policies.correction import CorrectedPolicy, flat_head
from rollwright.policies.frozen import foreign_agent
from rollwright.policies.networks.flow.player import FlowPolicy
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import MlpPolicy
from rollwright.policies.spec import FlowSpec, MlpSpec, has_memory
from rollwright.results.records import read_record

if TYPE_CHECKING:
    from rollwright.policies.networks.flow.torch_network import Flow

LAST, BEST = "last.safetensors", "best.safetensors"
CHOSEN = "chosen.json"  # only where a folder stands for its best checkpoint
_UNKNOWN = ("extra_forbidden", "union_tag_invalid")  # pydantic's words for an unknown key or type


def choose_best(folder: Path) -> None:
    """From now on this checkpoint folder stands for its best."""
    write_json(folder / CHOSEN, {"format_version": FORMAT_VERSION, "checkpoint": "best"})


def checkpoint_file(path: Path, which: str | None = None) -> Path:
    """The file that a checkpoint folder or a run's folder stands for, or else `path`. It need not exist.

    `which` is `last` or `best`, and by default the one that the run evaluates.
    """
    for folder in (path, path / "checkpoint"):
        if any(os.path.isfile(folder / name) for name in (LAST, CHOSEN)):
            which = which or (read_record(folder / CHOSEN) or {}).get("checkpoint")
            return folder / (BEST if which == "best" else LAST)
    return path


@dataclass(frozen=True)
class Checkpoint:
    """One safetensors file: arrays by name, and the rest as JSON in its header."""

    config: PolicyConfig
    state: State
    """Under the prefixes `network`, `observation`, `action`, `critic`, `training` and `optimizer`."""
    trained: bool
    progress: Mapping[str, Any]
    """Where training stood. Only the learner reads it."""

    def write(self, path: Path) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            "blueprint": self.config.model_dump(mode="json"),  # the name that format 1 gives it
            "trained": self.trained,
            "progress": self.progress,
        }
        arrays = {name: np.asarray(value, order="C") for name, value in self.state.items()}
        write_whole(path, safetensors.numpy.save(arrays, {"rollwright": json.dumps(header, allow_nan=False)}))

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        """`path` is a checkpoint file, or a folder that stands for one."""
        if not (file := checkpoint_file(path)).is_file():
            raise UsageError(f"there is no checkpoint at {file}")
        if file.suffix == ".onnx":
            raise UsageError(
                f"{file} is an export, not a checkpoint: use `policy: {{type: onnx}}` or ONNX Runtime"
            )
        try:
            with safetensors.safe_open(file, "np") as stored:
                header = json.loads((stored.metadata() or {})["rollwright"])
                check_format_version(header, file)
                state = {name: np.array(stored.get_tensor(name)) for name in stored.keys()}  # noqa: SIM118
            return cls(
                PolicyConfig.model_validate(header["blueprint"]), state, header["trained"], header["progress"]
            )
        except (SafetensorError, OSError, KeyError, json.JSONDecodeError, ValidationError) as error:
            if isinstance(error, ValidationError) and any(e["type"] in _UNKNOWN for e in error.errors()):
                raise UsageError(
                    f"{file} has keys that this Rollwright doesn't know; upgrade to the release that wrote it"
                ) from error
            raise UsageError(
                f"{file} is damaged, or is not a Rollwright checkpoint: {error!r:.300}"
            ) from error

    def agent(
        self, device: str | None = None, wrap_head: Callable[[ActionHead], ActionHead] = lambda head: head
    ) -> Agent:
        """The deterministic policy with its connectors, their statistics as they were saved.

        It takes and gives numpy. Without a torch `device`, the built-in networks need no torch.
        `wrap_head` may replace the network's head, as by one that samples.
        """
        pipelines, network = self.config.pipelines(), self.config.network
        pipelines.set_state(self.state)
        if isinstance(network, LeRobotSpec):
            return Agent(pipelines, expert_policy(network, pipelines, state_under("network", self.state)))
        base = self.config.base
        head = wrap_head(flat_head(base.limit) if base else ActionHead(pipelines.actions))
        if base:
            assert isinstance(network, MlpSpec)
            correction = MlpPolicy(network, state_under("network", self.state), head)
            return Agent(pipelines, CorrectedPolicy(self._frozen(base, device), correction, base.limit))
        if isinstance(network, MlpSpec) and device is None:
            return Agent(pipelines, MlpPolicy(network, state_under("network", self.state), head))
        if isinstance(network, FlowSpec):
            if network.target is None and device is None:
                return Agent(
                    pipelines, FlowPolicy(network.flow_steps, state_under("network", self.state), head)
                )
            flow = self.flow(pipelines.network_inputs, head.width)
            from rollwright.policies.networks.flow.torch_network import TorchFlowPolicy

            return Agent(pipelines, TorchFlowPolicy(flow, head, device or "cpu"))
        actor = self.module("actor", pipelines.network_inputs, head.width)
        from rollwright.policies.networks.torch_memory import RecurrentTorchPolicy
        from rollwright.policies.networks.torch_network import TorchPolicy

        if has_memory(network):
            return Agent(pipelines, RecurrentTorchPolicy(actor, head, device or "cpu"))
        return Agent(pipelines, TorchPolicy(actor, head, device or "cpu"))

    def _frozen(self, base: BaseConfig, device: str | None) -> Agent:
        config = self.config
        if not isinstance(base.network, FlowSpec):
            pipelines = Pipelines(config.env_spaces(), config.connectors)
            return foreign_agent(base.network, base.sha256, pipelines, config.signature)
        own = {"network": base.network, "normalize_observations": base.normalize_observations, "base": None}
        return Checkpoint(config.model_copy(update=own), state_under("base", self.state), True, {}).agent(
            device
        )

    def module(self, tower: str, inputs: spaces.Space, outputs: int) -> Any:
        """The actor or the critic as a torch module."""
        require("torch", "train")
        from rollwright.policies.networks.own_network import make_module
        from rollwright.policies.networks.torch_memory import RecurrentTower
        from rollwright.policies.networks.torch_network import BuiltIn

        network, weights = self.config.network, state_under("network", self.state)
        if isinstance(network, MlpSpec) and network.memory:
            return RecurrentTower(weights, tower, network.activation, network.memory)
        if isinstance(network, MlpSpec):
            return BuiltIn(weights, tower, network.activation)
        assert not isinstance(network, FlowSpec | LeRobotSpec)
        return make_module(network, inputs, outputs, state_under(tower, weights))

    def flow(self, inputs: spaces.Space, size: int) -> Flow:
        """A flow policy's network as a torch module."""
        require("torch", "train")
        from rollwright.policies.networks.flow.torch_network import make_flow

        assert isinstance(self.config.network, FlowSpec)
        return make_flow(self.config.network, inputs, size, state_under("network", self.state))
