"""Which of a simulator's observation groups the actor sees, and which the critic."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

from gymnasium import spaces

from rollwright.connectors.connector import Connector, EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.data.context import Context
from rollwright.data.trees import Tree
from rollwright.errors import UsageError, blamed_on, did_you_mean
from rollwright.policies.agent import ACTOR_GROUPS, CRITIC_GROUP, has_critic_group
from rollwright.policies.spec import GroupsSpec, NetworkSpec, has_weights, is_own

_log = logging.getLogger(__name__)
_PRIVILEGED = ("critic", "privileged", "teacher")  # how the names of such groups begin


class LoneGroup(Connector):
    """Where one of a simulator's groups is all that is left, that group itself."""

    keeps_cameras = True

    def __init__(self, critic_only: bool = False) -> None:
        self._names = (CRITIC_GROUP,) if critic_only else (*ACTOR_GROUPS, CRITIC_GROUP)

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        parts = space.spaces if isinstance(space, spaces.Dict) else {}
        self._key = next((key for key in self._names if set(parts) == {key}), None)
        return space if self._key is None else parts[self._key]

    def __call__(self, data: Tree, context: Context) -> Tree:
        return data if self._key is None else data[self._key]


def groups_in(space: spaces.Space, chosen: GroupsSpec | None) -> tuple[list[str] | None, list[str] | None]:
    """The actor's groups, or None for the whole observation; and the critic's, or None for the actor's input.

    With none chosen, a group `critic` beside `policy` or `actor` goes to the critic alone. An env that lacks
    a chosen group, such as the robot that a policy moves to, is taken as it is.
    """
    keys = _keys(space)
    if chosen is None:
        if not has_critic_group(space):
            return None, None
        return [key for key in keys if key != CRITIC_GROUP], [CRITIC_GROUP]
    actor, critic = (names if set(names) <= set(keys) else None for names in (chosen.actor, chosen.critic))
    return actor, None if set(chosen.actor) == set(chosen.critic) else critic


def choose_groups(
    space: spaces.Space,
    network: NetworkSpec,
    listed: ConnectorsSpec,
    declared: Mapping[str, Sequence[str]] | None,
) -> GroupsSpec | None:
    """For a new network: the file's groups, else those that the task `declared`, else as their names say."""
    keys = _keys(space)
    if network.groups:
        for name in [*network.groups.actor, *network.groups.critic]:
            if name not in keys:
                with blamed_on("policy", "groups"):
                    raise UsageError(
                        f"the observation has no group {name!r}, only {keys}{did_you_mean(name, keys)}"
                    )
        return network.groups
    if declared and {*declared["actor"], *declared["critic"]} <= set(keys):
        actor, critic, sure = list(declared["actor"]), list(declared["critic"]), True
    elif any(key in keys for key in ACTOR_GROUPS):
        actor = [key for key in keys if not key.startswith(_PRIVILEGED)]
        critic = [key for key in keys if key not in actor] if CRITIC_GROUP in keys else keys
        sure = set(keys) <= {*ACTOR_GROUPS, CRITIC_GROUP}
    else:
        return None
    if listed.observation and listed.observation[0].type == "select":  # the file picks the actor's itself
        return None
    plain_actor, plain_critic = groups_in(space, None)
    plain = GroupsSpec(actor=plain_actor or keys, critic=plain_critic or keys)
    wanted = chosen = GroupsSpec(actor=actor, critic=critic)
    if is_own(network):  # its code, and its weights, were made for the input that it had
        chosen = plain if has_weights(network) else GroupsSpec(actor=actor, critic=plain_critic or critic)
    if not (sure and _same(chosen, wanted)):
        task = f", and the task says {actor} and {critic}" if sure else ""
        _log.warning(
            f"the actor sees the observation groups {chosen.actor} and the critic {chosen.critic}{task}; "
            "set policy.groups to say which are privileged"
        )
    return None if _same(chosen, plain) else chosen


def _same(one: GroupsSpec, other: GroupsSpec) -> bool:
    return (set(one.actor), set(one.critic)) == (set(other.actor), set(other.critic))


def _keys(space: spaces.Space) -> list[str]:
    return list(map(str, space.spaces)) if isinstance(space, spaces.Dict) else []
