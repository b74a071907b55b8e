"""A policy between its connectors."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from rollwright.connectors.connector import Connector, EnvSpaces, Pipeline, State, join_states, state_under
from rollwright.connectors.listed import make_connectors
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.connectors.structure import Select
from rollwright.data.context import Context
from rollwright.data.trees import Tree
from rollwright.policies.interface import Policy

CRITIC_GROUP, _ACTOR_GROUPS = "critic", {"policy", "actor"}
_UNTIMED = nullcontext()


class LoneGroup(Connector):
    """Where one of a simulator's groups is all that is left, that group itself."""

    keeps_cameras = True

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        parts = space.spaces if isinstance(space, spaces.Dict) else {}
        self._key = next((key for key in (*_ACTOR_GROUPS, CRITIC_GROUP) if set(parts) == {key}), None)
        return space if self._key is None else parts[self._key]

    def __call__(self, data: Tree, context: Context) -> Tree:
        return data if self._key is None else data[self._key]


def has_critic_group(space: spaces.Space) -> bool:
    """Whether observations come in Isaac Lab's groups, of which `critic` is hidden from the actor."""
    keys = set(space.spaces) if isinstance(space, spaces.Dict) else set()
    return CRITIC_GROUP in keys and bool(keys & _ACTOR_GROUPS)


class Pipelines:
    """The observation and action pipelines of one env, and the spaces that they show a policy.

    `network_input` are a network's own further pieces; `inputs` is then the space before them.
    """

    def __init__(
        self, env: EnvSpaces, listed: ConnectorsSpec, network_input: Sequence[Connector] = ()
    ) -> None:
        self.chunk, pieces = env.chunk, make_connectors(listed.observation)
        if network_input and isinstance(env.observation, spaces.Dict) and has_critic_group(env.observation):
            pieces.insert(0, Select([key for key in env.observation.spaces if key != CRITIC_GROUP]))
        self.inputs = Pipeline("listed", pieces).connect(env.observation, env)
        self.network_inputs = Pipeline("own", network_input).connect(self.inputs, env)
        self.observation = Pipeline("observation_connectors", [*pieces, *network_input])
        self.action = Pipeline("action_connectors", make_connectors(listed.action), toward_policy=False)
        self.actions = self.action.connect(env.action, env)

    def get_state(self) -> State:
        return join_states(observation=self.observation.get_state(), action=self.action.get_state())

    def set_state(self, state: State) -> None:
        self.observation.set_state(state_under("observation", state))
        self.action.set_state(state_under("action", state))


@dataclass
class Agent:
    """All that stands between an env's observation and its action."""

    pipelines: Pipelines
    policy: Policy

    def act(self, context: Context, inference: AbstractContextManager[Any] = _UNTIMED) -> tuple[Tree, Tree]:
        """The policy's inputs and the env's actions for the context. `inference` times the policy."""
        inputs = self.pipelines.observation(context.observation, context)
        with inference:
            actions = self.policy.act(inputs, context)
        return inputs, self.pipelines.action(actions, context)
