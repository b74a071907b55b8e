"""What the adapters of other libraries' policies share."""

from __future__ import annotations

from abc import abstractmethod
from pathlib import Path

import numpy as np
from gymnasium import Space, spaces

from rollwright.data.arrays import to_device, to_host
from rollwright.data.context import Context
from rollwright.data.layout import describe
from rollwright.data.trees import Tree, map_tree, named_leaves
from rollwright.errors import UsageError, did_you_mean
from rollwright.policies.interface import Policy


class HostPolicy(Policy):
    """A policy that computes on numpy arrays. A GPU simulator's tensors are copied there and back."""

    def act(self, observations: Tree, context: Context) -> Tree:
        first = next(named_leaves(observations))[1]
        count = len(first)
        starts = np.zeros(count, bool) if context.starts is None else to_host(context.starts)
        live = np.ones(count, bool) if context.idle is None else ~to_host(context.idle)
        if isinstance(first, np.ndarray):
            return self.act_on_host(observations, starts, live, context)
        actions = self.act_on_host(map_tree(to_host, observations), starts, live, context)
        return map_tree(lambda leaf: to_device(leaf, first), actions)

    @abstractmethod
    def act_on_host(self, observations: Tree, starts: np.ndarray, live: np.ndarray, context: Context) -> Tree:
        """As `act`. The masks have shape (N,); a slot that is not `live` may get any action."""


def misfit(problem: str, policy: str, env: Space) -> UsageError:
    """The refusal of a policy, with its shapes above the env's."""
    return UsageError(f"{problem}\n  policy: {policy}\n  env:    {describe(env)}")


def actor_group(space: Space) -> str | None:
    """The observation group that Isaac Lab or mjlab means for the policy, if the space has one."""
    groups = space.spaces if isinstance(space, spaces.Dict) else {}
    found = [name for name in ("policy", "actor") if name in groups]
    return found[0] if len(found) == 1 else None


def find_file(source_dir: Path, name: str, key: str) -> Path:
    """The file that the policy's `key` names."""
    path = source_dir / Path(name).expanduser()
    if path.is_dir():
        raise UsageError(f"policy.{key}: {path} is a folder, expected a file")
    if not path.is_file():
        siblings = [other.name for other in path.parent.glob("*")]
        raise UsageError(f"policy.{key}: there is no file {path}{did_you_mean(path.name, siblings)}")
    with path.open("rb") as file:
        if file.read(24) == b"version https://git-lfs.":
            raise UsageError(f"policy.{key}: {path} is a Git LFS pointer; get the file with `git lfs pull`")
    return path


def join_leaves(columns: list[np.ndarray]) -> np.ndarray:
    """Leaves of shape (N, ...), flattened and joined into (N, D)."""
    return np.concatenate([column.reshape(len(column), -1) for column in columns], axis=1)
