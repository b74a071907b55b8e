"""The actor and the critic of a checkpoint, as PPO trains them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gymnasium import spaces

from rollwright.connectors.connector import state_under
from rollwright.data.trees import leaf_at
from rollwright.errors import UsageError, blamed_on
from rollwright.imports import require
from rollwright.policies.adapters.lerobot.spec import LeRobotSpec
from rollwright.policies.adapters.lerobot.tuning import make_expert
from rollwright.policies.agent import Pipelines
from rollwright.policies.networks.flow.sde_spec import FlowSamplingSpec
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.held_noise import HeldNoiseMlp
from rollwright.policies.networks.mlp import require_critic_fits
from rollwright.policies.networks.mlp_actor_critic import MlpActorCritic
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import FlowSpec, MlpSpec, has_memory

if TYPE_CHECKING:
    import torch

    from rollwright.policies.networks.torch_actor_critic import TorchTowers


def actor_critic(
    start: Checkpoint,
    pipelines: Pipelines,
    critic_inputs: spaces.Space,
    sampling: FlowSamplingSpec | None,
    device: str | None,
    cuda_graph: bool,
    noise_hold_steps: int | None = None,
) -> MlpActorCritic | TorchTowers:
    """numpy for the plain MLP on the host, and autograd for everything else."""
    network, weights = start.config.network, state_under("network", start.state)
    inputs, head = pipelines.network_inputs, ActionHead(pipelines.actions)
    with blamed_on("train", "cuda_graph"):
        if cuda_graph and not (device or "").startswith("cuda"):
            raise UsageError(f"a CUDA graph needs a CUDA device, and this run learns on {device or 'cpu'}")
        if cuda_graph and isinstance(network, FlowSpec | LeRobotSpec):
            raise UsageError("a flow policy can't be captured as a CUDA graph")
        if cuda_graph and has_memory(network):
            raise UsageError("a policy with memory can't be captured as a CUDA graph: its sequences vary")
    with blamed_on("train", "noise_hold_steps"):
        if noise_hold_steps and not isinstance(network, MlpSpec):
            raise UsageError(f"this needs the built-in mlp, and the policy is of type {network.type}")
        if noise_hold_steps and not head.continuous:
            raise UsageError("this shapes the noise on continuous actions, and the env's are all choices")
    if isinstance(network, FlowSpec):
        return _flow(start, pipelines, critic_inputs, sampling or FlowSamplingSpec(), _usable(device))
    if isinstance(network, LeRobotSpec):
        return _smolvla(start, network, pipelines, sampling or FlowSamplingSpec(), device)
    if sampling:
        with blamed_on("train", "flow"):
            raise UsageError(
                f"this says how a flow policy explores, and the policy is of type {network.type}"
            )
    if isinstance(network, MlpSpec):
        require_critic_fits(network, weights, critic_inputs)
        vectors = isinstance(inputs, spaces.Box) and isinstance(critic_inputs, spaces.Box)
        if device is None and vectors and not network.memory:
            if noise_hold_steps:
                return HeldNoiseMlp(weights, network.activation, head, noise_hold_steps)
            return MlpActorCritic(weights, network.activation, head)
    actor, critic = start.module("actor", inputs, head.width), start.module("critic", critic_inputs, 1)
    from rollwright.policies.networks.torch_actor_critic import TorchActorCritic
    from rollwright.policies.networks.torch_memory import RecurrentActorCritic

    kind = RecurrentActorCritic if has_memory(network) else TorchActorCritic
    return kind(
        actor,
        critic,
        pipelines.actions,
        weights,
        _usable(device),
        cuda_graph=cuda_graph,
        noise_hold_steps=noise_hold_steps,
    )


def _flow(
    start: Checkpoint,
    pipelines: Pipelines,
    critic_inputs: spaces.Space,
    sampling: FlowSamplingSpec,
    device: torch.device,
) -> TorchTowers:
    from rollwright.policies.networks.flow.actor_critic import FlowActorCritic
    from rollwright.policies.networks.flow.critic import FlowCritic

    head, weights = ActionHead(pipelines.actions), state_under("network", start.state)
    flow = start.flow(pipelines.network_inputs, head.width)
    critic = FlowCritic(critic_inputs, start.config.env_spaces(), weights)
    rows = head.rows(pipelines.chunk or 1)
    return FlowActorCritic(flow, rows, critic, head, sampling, weights.get("noise_limit"), device)


def _smolvla(
    start: Checkpoint, spec: LeRobotSpec, pipelines: Pipelines, sampling: FlowSamplingSpec, device: str | None
) -> TorchTowers:
    from rollwright.policies.adapters.lerobot.backbone import SUMMARY
    from rollwright.policies.networks.flow.actor_critic import FlowActorCritic
    from rollwright.policies.networks.flow.critic import FlowCritic

    head, weights = ActionHead(pipelines.actions), state_under("network", start.state)
    expert = make_expert(spec, pipelines, weights)
    critic = FlowCritic(leaf_at(pipelines.network_inputs, SUMMARY), start.config.env_spaces(), weights)
    critic.register_forward_pre_hook(lambda _, inputs: inputs[0][SUMMARY])
    place = _usable(device or str(next(expert.parameters()).device))
    return FlowActorCritic(expert, expert.rows, critic, head, sampling, weights.get("noise_limit"), place)


def _usable(device: str | None) -> torch.device:
    require("torch", "train")
    from rollwright.policies.networks.torch_network import usable_device

    with blamed_on("train", "device"):
        return usable_device(device or "cpu")
