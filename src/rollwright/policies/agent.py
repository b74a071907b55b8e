"""A policy between its connectors."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from rollwright.connectors.actions import Clip
from rollwright.connectors.connector import (
    Connector,
    EnvSpaces,
    Pipeline,
    State,
    is_built_in,
    join_states,
    state_under,
)
from rollwright.connectors.listed import make_connectors
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.connectors.structure import Select
from rollwright.data.context import Context
from rollwright.data.layout import with_pictures
from rollwright.data.trees import Tree
from rollwright.policies.interface import Policy

_log = logging.getLogger(__name__)
CRITIC_GROUP, ACTOR_GROUPS = "critic", ("policy", "actor")
_UNTIMED = nullcontext()


def has_critic_group(space: spaces.Space) -> bool:
    """Whether observations come in Isaac Lab's groups, with one for the critic."""
    keys = set(space.spaces) if isinstance(space, spaces.Dict) else set()
    return CRITIC_GROUP in keys and not keys.isdisjoint(ACTOR_GROUPS)


class Pipelines:
    """The observation and action pipelines of one env, and the spaces that they show a policy.

    `groups` are the keys of the observation that the policy may see. `network_input` gives a network's own
    further pieces for `inputs`, which is the space before them. Without `all_pictures`, only uint8 leaves
    with their channels last are cameras.
    """

    def __init__(
        self,
        env: EnvSpaces,
        listed: ConnectorsSpec,
        network_input: Callable[[spaces.Space], list[Connector]] = lambda inputs: [],
        groups: Sequence[str] | None = None,
        all_pictures: bool = True,
    ) -> None:
        self.chunk = env.chunk
        pieces = [*([Select(groups)] if groups else []), *make_connectors(listed.observation)]
        marked = with_pictures if all_pictures else lambda space: space
        self.inputs = marked(env.observation)
        for piece in pieces:
            self.inputs = piece.connect(self.inputs, env)
            if not is_built_in(piece):  # it may have made pictures of its own
                self.inputs = marked(self.inputs)
        own = network_input(self.inputs)
        self.network_inputs = Pipeline("own", own).connect(self.inputs, env)
        self.observation = Pipeline("observation_connectors", [*pieces, *own])
        self.action = Pipeline("action_connectors", make_connectors(listed.action), toward_policy=False)
        self.actions = self.action.connect(env.action, env)

    def warn_of_idle_clips(self) -> None:
        if any(isinstance(piece, Clip) and piece.is_idle() for piece in self.action.pieces):
            _log.warning(
                "the clip connector does nothing, since the action space has no bounds; "
                "give it those of training, such as {type: clip, low: -1, high: 1}"
            )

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
