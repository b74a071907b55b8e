"""The `policy` key of a run."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rollwright.config.foreign_keys import HINTS
from rollwright.config.schema import Schema
from rollwright.policies.adapters.lerobot.spec import LeRobotSpec
from rollwright.policies.adapters.making import AdapterSpec
from rollwright.policies.adapters.replay.spec import ReplaySpec


class GroupsSpec(Schema):
    """Which keys of a dict observation each network sees."""

    actor: list[str] = Field(min_length=1)
    critic: list[str] = Field(min_length=1)


class MlpSpec(Schema):
    """The built-in network: an actor and a separate critic, each with an encoder for every camera."""

    foreign_keys = HINTS

    type: Literal["mlp"] = "mlp"
    hidden: list[Annotated[int, Field(ge=1, le=16_384)]] = Field([64, 64], max_length=32)
    """The width of each hidden layer."""
    activation: Literal["tanh", "relu", "elu"] = "tanh"
    initialization: Literal["orthogonal", "uniform"] | None = None
    """Of the first weights. The default is `orthogonal`, but torch's `uniform` on a GPU simulator."""
    memory: Literal["lstm", "gru"] | None = None
    """A recurrent layer before the hidden ones, in the actor and in the critic. Only PPO trains it."""
    memory_size: int = Field(64, ge=1, le=4096)
    """Its width."""
    initial_std: float = Field(1.0, gt=0)
    """The deviation of the exploration noise on continuous actions, when training starts."""
    allow_untrained: bool = False
    """Let it move real hardware before it is trained."""
    groups: GroupsSpec | None = None
    """What the actor and the critic see. The default is the simulator task's own split."""
    encoder: str | None = Field(None, min_length=1)
    """A pretrained picture model, by hub name or folder. It stays frozen, and encodes each camera."""


class TorchSpec(Schema):
    """Your own torch network, to evaluate or to train."""

    type: Literal["torch"]
    target: str
    """`module:Class` of a `torch.nn.Module`. It gets `observation_space` and `outputs` if it takes them."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Further keyword arguments of the class."""
    weights: str | None = None
    """The actor's state dict, in a .safetensors file or one of `torch.save`."""
    initial_std: float = Field(1.0, gt=0)
    """The deviation of the exploration noise at the start. Left out, it is small for weights on hardware."""
    allow_untrained: bool = False
    """Let it move real hardware without `weights`."""
    groups: GroupsSpec | None = None
    """What the actor and the critic see. The default is the simulator task's own split."""
    encoder: str | None = Field(None, min_length=1)
    """A pretrained picture model, by hub name or folder. It stays frozen, and encodes each camera."""


class FlowSpec(Schema):
    """A flow-matching policy. It turns noise into a chunk, so it can keep several ways of doing a task."""

    type: Literal["flow"]
    width: int = Field(128, ge=1, le=16_384)
    blocks: int = Field(2, ge=1, le=32)
    """Residual blocks, of two layers each."""
    flow_steps: int = Field(5, ge=1, le=1000)
    """Euler steps from the noise to the action."""
    image_size: int = Field(64, ge=8, le=8192)
    """The built-in encoder shrinks larger pictures until their longer side has this many pixels."""
    target: str | None = None
    """`module:Class` of your own `torch.nn.Module` with `velocity(features, x, t)`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Further keyword arguments of the class."""
    weights: str | None = None
    """Its state dict, in a .safetensors file or one of `torch.save`."""
    allow_untrained: bool = False
    """Let it move real hardware before it is trained."""
    groups: GroupsSpec | None = None
    """What the actor and the critic see. The default is the simulator task's own split."""
    encoder: str | None = Field(None, min_length=1)
    """A pretrained picture model, by hub name or folder. It stays frozen, and encodes each camera."""

    @model_validator(mode="after")
    def _own_network_is_named(self) -> Self:
        if self.target is None and (self.kwargs or self.weights):
            raise ValueError("kwargs and weights are for a network of your own, so they need target")
        return self


NetworkSpec = MlpSpec | TorchSpec | FlowSpec
"""The policies that a checkpoint can hold."""


def is_own(network: NetworkSpec) -> bool:
    """Whether the network is a user's torch module."""
    return not isinstance(network, MlpSpec) and network.target is not None


def has_memory(policy: Schema) -> bool:
    return isinstance(policy, MlpSpec) and policy.memory is not None


def has_weights(policy: Schema) -> bool:
    """Whether it is a user's network that starts from the user's weights."""
    if isinstance(policy, LeRobotSpec):
        return True
    return isinstance(policy, TorchSpec | FlowSpec) and policy.weights is not None


class CheckpointSpec(Schema):
    """A policy that Rollwright trained, with its connectors. With `train`, training starts from it."""

    type: Literal["checkpoint"]
    path: str | None = None
    """A checkpoint folder, or a file in one."""
    run: str | None = None
    """Another run of this file, whose result to use."""
    initial_std: float | None = Field(None, gt=0)
    """Set the exploration noise anew for further training. Left out, it is made small on hardware."""
    allow_untrained: bool = False
    """Let it move real hardware though it was saved before its first update."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.run is None):
            raise ValueError("expected exactly one of path and run")
        return self


class RandomSpec(Schema):
    """Samples the action space."""

    type: Literal["random"]
    allow_untrained: bool = False
    """Let it move real hardware."""


class OperatorSpec(Schema):
    """No policy: the env's or the robot's teleop acts alone, as for demonstrations."""

    type: Literal["operator"]


class CallableSpec(Schema):
    """Your own function, or a class or object with `reset()`, of which each env gets its own."""

    type: Literal["callable"]
    target: str
    """`module:name`, called as `act(observation) -> action`. It gets `task` if it has that parameter."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of the function, or of the class's constructor."""
    batched: bool = False
    """It takes and returns all envs' rows at once, and `reset` gets the mask of those that start."""


PolicySpec = Annotated[
    NetworkSpec
    | CheckpointSpec
    | RandomSpec
    | OperatorSpec
    | ReplaySpec
    | CallableSpec
    | AdapterSpec
    | LeRobotSpec,
    Field(discriminator="type"),
]
TRAINABLE = ("mlp", "flow", "torch", "checkpoint", "lerobot")
