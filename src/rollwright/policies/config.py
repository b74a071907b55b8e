"""Everything about a trainable policy but its numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

from gymnasium import spaces
from pydantic import Field

from rollwright.config.schema import Schema
from rollwright.connectors.connector import Connector, EnvSpaces, Pipeline
from rollwright.connectors.encoder_input import EncoderInput
from rollwright.connectors.normalize import Normalize
from rollwright.connectors.resize import Resize
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.connectors.structure import Flatten, Select
from rollwright.data.layout import form, with_pictures
from rollwright.data.pictures import known_picture
from rollwright.data.space_json import space_from_json, space_to_json
from rollwright.data.trees import named_leaves
from rollwright.errors import UsageError
from rollwright.policies.adapters.lerobot.spec import LeRobotSpec
from rollwright.policies.adapters.lerobot.tuning import make_backbone
from rollwright.policies.adapters.making import AdapterSpec
from rollwright.policies.agent import Pipelines
from rollwright.policies.fit import (
    RECORDED_BOUNDS,
    require_same_form,
    require_same_pictures,
    require_same_signature,
    require_similar_bounds,
    require_within_bounds,
)
from rollwright.policies.groups import LoneGroup, groups_in
from rollwright.policies.networks.pretrained import PretrainedEncoder
from rollwright.policies.spec import CallableSpec, FlowSpec, GroupsSpec, NetworkSpec, is_own

_CORRECTION_SIDE = 64  # pixels


class BaseConfig(Schema):
    """The frozen policy under a correction. It has the correction's env and connectors."""

    network: FlowSpec | CallableSpec | AdapterSpec | LeRobotSpec = Field(discriminator="type")
    normalize_observations: bool = False
    sha256: str = ""
    """Of its files, which stay where they are. A flow's weights are in the checkpoint."""
    limit: list[float]
    """The largest correction to each of its outputs."""


class PolicyConfig(Schema):
    """A network, its connectors, and the env that they were made for."""

    network: NetworkSpec | LeRobotSpec = Field(discriminator="type")
    connectors: ConnectorsSpec
    normalize_observations: bool
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    chunk: int | None
    signature: dict[str, Any]
    # The defaults below are those of the checkpoints that were stored without these keys.
    all_pictures: bool = False
    """Whether pictures of any layout and depth are cameras, or only uint8 ones with their channels last."""
    groups: GroupsSpec | None = None
    keeps_dict: bool = False
    """Whether a user's network gets even the actor's lone group in its dict."""
    imitated: bool = False
    """Whether imitation trained the actor. Its normalisers then keep the statistics of those rows."""
    base: BaseConfig | None = None
    """Where set, the network is a correction to this policy."""

    @classmethod
    def for_env(
        cls,
        env: EnvSpaces,
        signature: Mapping[str, Any],
        network: NetworkSpec | LeRobotSpec,
        connectors: ConnectorsSpec,
        normalize_observations: bool,
        groups: GroupsSpec | None = None,
    ) -> Self:
        """The config of a new run."""
        chosen = isinstance(network, NetworkSpec) and network.groups
        return cls(
            network=network,
            connectors=connectors,
            normalize_observations=normalize_observations,
            **_made_for(env, signature),
            all_pictures=True,
            groups=groups,
            keeps_dict=groups is not None and not chosen,  # hiding a group changes no nesting
        )

    def env_spaces(self) -> EnvSpaces:
        return EnvSpaces(
            space_from_json(self.observation_space), space_from_json(self.action_space), self.chunk
        )

    def network_input(self, inputs: spaces.Space) -> list[Connector]:
        """New pieces that turn an observation into what the network takes."""
        network, normalize = self.network, [Normalize()] if self.normalize_observations else []
        if isinstance(network, LeRobotSpec):
            return [make_backbone(network)]
        encoder = [PretrainedEncoder(network.encoder)] if network.encoder and _picture_sizes(inputs) else []
        if is_own(network):
            return [*encoder, LoneGroup(critic_only=self.keeps_dict), *normalize]
        if encoder:
            return [*encoder, Flatten(), *normalize]
        side = network.image_size if isinstance(network, FlowSpec) else self.base and _CORRECTION_SIDE
        shrink = _shrinking(inputs, side) if side else []
        pictures = [EncoderInput()] if self.all_pictures and EncoderInput.is_needed(inputs) else []
        return [*shrink, Flatten(keep_cameras=True), *normalize, *pictures]

    def pipelines(self) -> Pipelines:
        env = self.env_spaces()
        actor, _ = groups_in(env.observation, self.groups)
        return Pipelines(env, self.connectors, self.network_input, actor, self.all_pictures)

    def critic_input(self) -> Pipeline | None:
        """None unless the critic sees other groups of the observation than the actor."""
        env = self.env_spaces()
        critic = groups_in(env.observation, self.groups)[1]
        if critic is None or isinstance(self.network, LeRobotSpec):
            return None
        space = with_pictures(env.observation) if self.all_pictures else env.observation
        select = Select(critic)
        pipeline = Pipeline("critic_connectors", [select, *self.network_input(select.connect(space, env))])
        pipeline.connect(space, env)
        return pipeline

    def moved_to(self, env: EnvSpaces, signature: Mapping[str, Any], listed: ConnectorsSpec) -> PolicyConfig:
        """The same policy on another env, perhaps with more connectors. A misfit is a UsageError."""
        require_same_signature(self.signature, signature)
        connectors = ConnectorsSpec(
            observation=_extended("observation", self.connectors.observation, listed.observation),
            action=_extended("action", self.connectors.action, listed.action),
            training=listed.training or self.connectors.training,
        )
        home = self.env_spaces()
        if form(home.action) == form(env.action):
            match RECORDED_BOUNDS in self.signature, RECORDED_BOUNDS in signature:
                case False, False:
                    require_similar_bounds(home.action, env.action)
                case True, False:
                    require_within_bounds(home.action, env.action)
                case False, True:
                    require_within_bounds(env.action, home.action)
            signature = {key: value for key, value in signature.items() if key != RECORDED_BOUNDS}
            env = EnvSpaces(env.observation, home.action, env.chunk)  # a rescale must keep its meaning
        changes = _made_for(env, {**self.signature, **signature})
        moved = self.model_copy(update={"connectors": connectors, **changes})
        made, here = self.pipelines(), moved.pipelines()
        require_same_form("observation", made.inputs, here.inputs)
        require_same_pictures(made.inputs, here.inputs)
        require_same_form("action", made.actions, here.actions)
        return moved


def _picture_sizes(space: spaces.Space) -> list[tuple[int, ...]]:
    pictures = (known_picture(leaf) for _, leaf in named_leaves(space))
    return [picture.shape_with_channels[-3:-1] for picture in pictures if picture is not None]


def _shrinking(space: spaces.Space, longest_side: int) -> list[Connector]:
    """If any camera is larger, all get the proportions of the largest."""
    largest = max(sorted(_picture_sizes(space)), key=max, default=(0, 0))
    if max(largest) <= longest_side:
        return []
    return [Resize(*(max(round(side * longest_side / max(largest)), 5) for side in largest))]


def _made_for(env: EnvSpaces, signature: Mapping[str, Any]) -> dict[str, Any]:
    stored = {"observation_space": space_to_json(env.observation), "action_space": space_to_json(env.action)}
    return {**stored, "chunk": env.chunk, "signature": dict(signature)}


def _extended(name: str, saved: Sequence[Any], listed: Sequence[Any]) -> list[Any]:
    """A run may list more connectors on the env's side, but must then repeat the saved ones."""
    nearest_policy = listed[len(listed) - len(saved) :] if name == "observation" else listed[: len(saved)]
    if listed and list(nearest_policy) != list(saved):
        raise UsageError(
            f"the checkpoint brings its own {name} connectors: {[entry.model_dump() for entry in saved]}; "
            f"list none, or {'end' if name == 'observation' else 'start'} your list with these"
        )
    return list(listed or saved)
