"""Everything about a trainable policy but its numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import Field

from rollwright.config.schema import Schema
from rollwright.connectors.connector import Connector, EnvSpaces, Pipeline
from rollwright.connectors.normalize import Normalize
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.connectors.structure import Flatten, Select
from rollwright.data.layout import form
from rollwright.data.space_json import space_from_json, space_to_json
from rollwright.errors import UsageError
from rollwright.policies.agent import CRITIC_GROUP, LoneGroup, Pipelines, has_critic_group
from rollwright.policies.fit import require_same_form, require_same_signature, require_similar_bounds
from rollwright.policies.spec import MlpSpec, TorchSpec


class PolicyConfig(Schema):
    """A network, its connectors, and the env that they were made for."""

    network: MlpSpec | TorchSpec = Field(discriminator="type")
    connectors: ConnectorsSpec
    normalize_observations: bool
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    chunk: int | None
    signature: dict[str, Any]

    @classmethod
    def for_env(
        cls,
        env: EnvSpaces,
        signature: Mapping[str, Any],
        network: MlpSpec | TorchSpec,
        connectors: ConnectorsSpec,
        normalize_observations: bool,
    ) -> Self:
        return cls(
            network=network,
            connectors=connectors,
            normalize_observations=normalize_observations,
            observation_space=space_to_json(env.observation),
            action_space=space_to_json(env.action),
            chunk=env.chunk,
            signature=dict(signature),
        )

    def env_spaces(self) -> EnvSpaces:
        return EnvSpaces(
            space_from_json(self.observation_space), space_from_json(self.action_space), self.chunk
        )

    def network_input(self) -> list[Connector]:
        """New pieces that turn an observation into what the network takes."""
        first = Flatten(keep_cameras=True) if isinstance(self.network, MlpSpec) else LoneGroup()
        return [first, *([Normalize()] if self.normalize_observations else [])]

    def pipelines(self) -> Pipelines:
        return Pipelines(self.env_spaces(), self.connectors, self.network_input())

    def critic_input(self) -> Pipeline | None:
        """None unless the critic has a group of the observation to itself."""
        env = self.env_spaces()
        if not has_critic_group(env.observation):
            return None
        pipeline = Pipeline("critic_connectors", [Select([CRITIC_GROUP]), *self.network_input()])
        pipeline.connect(env.observation, env)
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
            require_similar_bounds(home.action, env.action)
            env = EnvSpaces(env.observation, home.action, env.chunk)  # a rescale must keep its meaning
        known = {**self.signature, **signature}
        moved = PolicyConfig.for_env(env, known, self.network, connectors, self.normalize_observations)
        made, here = self.pipelines(), moved.pipelines()
        require_same_form("observation", made.inputs, here.inputs)
        require_same_form("action", made.actions, here.actions)
        return moved


def _extended(name: str, saved: Sequence[Any], listed: Sequence[Any]) -> list[Any]:
    """A run may list more connectors on the env's side, but must then repeat the saved ones."""
    nearest_policy = listed[len(listed) - len(saved) :] if name == "observation" else listed[: len(saved)]
    if listed and list(nearest_policy) != list(saved):
        raise UsageError(
            f"the checkpoint brings its own {name} connectors: {[entry.model_dump() for entry in saved]}; "
            f"list none, or {'end' if name == 'observation' else 'start'} your list with these"
        )
    return list(listed or saved)
