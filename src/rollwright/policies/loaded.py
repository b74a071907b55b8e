"""`rollwright.load_policy`: a checkpoint's policy as a function, for a user's own loop."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from rollwright.connectors.spec import ConnectorsSpec
from rollwright.data.context import Context
from rollwright.data.finite import finite_check
from rollwright.data.layout import Layout
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.errors import UsageError
from rollwright.policies.agent import Agent
from rollwright.policies.config import PolicyConfig
from rollwright.policies.networks.distribution import noise
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import MlpSpec, TorchSpec, has_memory

_FORGETFUL = {"flatten", "select", "normalize", "resize", "clip", "rescale"}  # connectors
_ONLY_FOR_TRAINING = ("optimizer.", "training.")
_STREAM = 8  # of random numbers; an env draws from the bare seed


class LoadedPolicy:
    """`action = policy(observation)`, for one env or a batch. Call `reset()` before each further episode."""

    _config: PolicyConfig
    _head: _SamplingHead | None
    _rows: int | None
    """Of the last batch that this agent saw."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        state = {
            name: array for name, array in checkpoint.state.items() if not name.startswith(_ONLY_FOR_TRAINING)
        }
        self._checkpoint = replace(checkpoint, state=state, progress={})
        self._random = np.random.default_rng()
        self._seed: int | None = None
        self._context: Context | None = None  # None before an episode's first action
        self._adapt(checkpoint.config)

    def reset(self, seed: int | None = None, mask: ArrayLike | None = None) -> None:
        """Forget the episodes so far: all, or in a batch those of the rows where `mask` is true.

        Samples follow from the `seed`, and so does a flow's noise: that of row i from `seed + i`.
        """
        context = self._context
        if mask is None or context is None:
            self._context, self._seed = None, seed
        else:
            starts = np.array(mask)
            if starts.dtype != bool or starts.shape != (self._rows,):
                raise UsageError(f"mask must be {self._rows} bools, one for each row, got {mask!r:.100}")
            context.starts = starts if context.starts is None else starts | context.starts
            for row in starts.nonzero()[0].tolist():
                context.seeds[row] = None if seed is None else seed + row
        if seed is not None:
            self._random = np.random.default_rng([_STREAM, seed])

    def __call__(
        self,
        observation: Tree,
        reward: ArrayLike | None = None,
        *,
        sample: bool = False,
        task: str | Sequence[str] | None = None,
    ) -> Tree:
        """The most likely action, or with `sample` a draw. A batch has a first axis on every leaf.

        `reward` is that of the last action; only the `previous` connector needs it.
        `task` is the instruction, for a policy that reads one: for all rows, or a list with one for each.
        """
        home = self._space
        if isinstance(home, spaces.Dict) and isinstance(observation, Mapping):
            observation = {key: observation[key] for key in home.spaces if key in observation}
            if observation and len(observation) < len(home.spaces):
                self._do_without(home, observation)
        layout, rows = self._observations, self._rows_in(observation)
        batch = layout.stack([observation]) if rows is None else layout.conform(observation, rows)
        self._check(batch)
        tasks: list[str | None] = (
            [task] * (rows or 1) if task is None or isinstance(task, str) else list(task)
        )
        if len(tasks) != (rows or 1):
            raise UsageError(f"got {len(tasks)} tasks for {rows or 1} observations")
        context = self._context_for(rows or 1)
        context.observation, context.tasks = batch, tasks
        context.last_reward = None if reward is None else np.array(reward).reshape(rows or 1)
        if self._head:
            self._head.random = self._random if sample else None
        _, actions = self._agent.act(context)
        context.starts, context.last_action, self._context = None, actions, context
        return self._actions.split(actions)[0] if rows is None else map_tree(np.array, actions)

    def __getstate__(self) -> dict[str, Any]:
        """An agent may hold a session or a large model, so it goes along only for what it remembers."""
        state = {name: value for name, value in vars(self).items() if name != "_check"}
        if self._context is None or (_is_gaussian(self._config) and not _remembers(self._config)):
            state |= {"_agent": None, "_head": None, "_context": None}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._adapt(self._config, state["_agent"])

    def _rows_in(self, observation: Tree) -> int | None:
        """None unless it is a batch."""
        leaves, layout = self._observations.flatten(observation), self._observations
        try:
            shape = np.shape(leaves[0])
        except ValueError:  # ragged, which the layout will say
            return None
        if len(shape) != len(layout.spaces[0].shape) + 1:
            return None
        if not shape[0]:
            raise UsageError("the batch of observations has no rows")
        return shape[0]

    def _context_for(self, rows: int) -> Context:
        if self._rows not in (None, rows):
            if self._context and _remembers(self._config):
                raise UsageError(
                    f"this policy remembers the episodes of {self._rows} rows, and now got {rows}; "
                    "call reset() first, or load one policy for each batch"
                )
            self._context = None
            if _remembers(self._config):  # its memory has a row for each
                self._adapt(self._config)
        self._rows = rows
        if self._context:
            return self._context
        seeds = [None if self._seed is None else self._seed + row for row in range(rows)]
        return Context(np.ones(rows, bool), seeds, [None] * rows)

    def _do_without(self, space: spaces.Dict, given: Mapping[str, Tree]) -> None:
        """Parts that the actor never reads, such as the critic's, may be left out."""
        config = self._checkpoint.config
        env = replace(config.env_spaces(), observation=spaces.Dict([(key, space[key]) for key in given]))
        try:
            self._adapt(config.moved_to(env, {}, ConnectorsSpec()))
        except (KeyError, UsageError) as error:  # a connector looked for one of them
            raise UsageError(f"the observation lacks {sorted(space.keys() - given.keys())}") from error
        self._context = None

    def _adapt(self, config: PolicyConfig, agent: Agent | None = None) -> None:
        env = config.env_spaces()
        if agent is None:
            self._head = None
            self._agent = replace(self._checkpoint, config=config).agent(wrap_head=self._sampling_head)
            self._rows = None
        self._config, self._space = config, env.observation
        self._observations = Layout(env.observation, "observation")
        self._actions = Layout(env.action, "action")
        self._check = finite_check(env.observation, "observation", allow_infinite=True)

    def _sampling_head(self, plain: ActionHead) -> ActionHead:
        if _is_gaussian(self._checkpoint.config):
            self._head = _SamplingHead(plain, self._checkpoint.state["network.log_std"])
        return self._head or plain


class _SamplingHead(ActionHead):
    """While it has `random`, it adds the policy's noise to the network's outputs."""

    def __init__(self, plain: ActionHead, log_std: np.ndarray) -> None:
        vars(self).update(vars(plain))
        self.random: np.random.Generator | None = None
        self._log_std = log_std

    def actions(self, outputs: Array) -> Tree:
        if self.random is not None:
            outputs = outputs + noise(self, self._log_std, (len(outputs),), self.random)
        return super().actions(outputs)


def _is_gaussian(config: PolicyConfig) -> bool:
    """Or categorical. The others are flows, whose every action is a draw."""
    return isinstance(config.network, MlpSpec | TorchSpec)


def _remembers(config: PolicyConfig) -> bool:
    """Whether an action may depend on earlier observations."""
    connectors = {entry.type for entry in (*config.connectors.observation, *config.connectors.action)}
    return bool(connectors - _FORGETFUL or config.base or has_memory(config.network))


def load_policy(path: str | os.PathLike[str]) -> LoadedPolicy:
    """The policy of a run's folder, or of a checkpoint folder or file, with its preprocessing."""
    return LoadedPolicy(Checkpoint.read(Path(path)))
