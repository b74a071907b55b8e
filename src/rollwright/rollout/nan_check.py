"""Finding a NaN on a device, without waiting for the device at each step."""

from __future__ import annotations

import math

import numpy as np
from gymnasium import spaces

from rollwright.connectors.structure import Flatten
from rollwright.data.arrays import namespace, stack, to_host
from rollwright.data.finite import NumberError
from rollwright.data.layout import Layout
from rollwright.data.trees import Array, Tree
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.policies.agent import CRITIC_GROUP, Pipelines, has_critic_group


class NanCheck:
    """Notes each row's largest magnitude, which is one kernel a leaf, and looks at them all in `check`."""

    def __init__(self, env: BatchedEnv, pipelines: Pipelines) -> None:
        self._observation = Layout(env.observation_space, "observation")
        self._inputs = Layout(pipelines.network_inputs, "the policy's input")
        self._action = Layout(env.action_space, "action")
        # As on the host, an observation may be infinite unless it is flattened for an actor or a critic.
        self._flattens = any(isinstance(piece, Flatten) for piece in pipelines.observation.pieces)
        self._critic_leaves = {
            name
            for name, path in zip(self._observation.names, self._observation.paths, strict=True)
            if has_critic_group(env.observation_space) and path.split("/")[0] == CRITIC_GROUP
        }
        self._reward = Layout(spaces.Box(-np.inf, np.inf, ()), "reward")
        self._places: list[tuple[str, str, Layout]] = []
        self._sizes: list[Array] = []
        self._seen: Tree = None

    def note_reset(self, after_step: int, observation: Tree) -> None:
        if observation is not self._seen:  # after a reset inside the step, it is that step's own
            self._note(f"at the reset after step {after_step}", self._observation, observation)

    def note_step(self, number: int, inputs: Tree, actions: Tree, step: Step) -> None:
        when, self._seen = f"at step {number}", step.observation
        self._note(when, self._inputs, inputs)
        self._note(when, self._action, actions)
        self._note(when, self._observation, step.observation)
        if step.missing is None and not step.late:
            self._note(when, self._reward, step.reward)

    def check(self) -> None:
        """Raise a NumberError for the first fault since the last call."""
        places, sizes, self._places, self._sizes = self._places, self._sizes, [], []
        if not sizes or (table := stack(sizes)).isfinite().all():
            return
        infinite: dict[int, str] = {}  # by slot: the observation to blame for the input that follows
        for (when, name, layout), row in zip(places, to_host(table), strict=True):
            for slot in np.flatnonzero(~np.isfinite(row)).tolist():
                fault = f"{when}: {name} of env {slot} is {'NaN' if np.isnan(row[slot]) else 'infinite'}"
                if np.isnan(row[slot]) or not self._may_be_infinite(layout, name):
                    raise NumberError(infinite.get(slot, fault) if layout is self._inputs else fault)
                infinite[slot] = fault

    def _may_be_infinite(self, layout: Layout, name: str) -> bool:
        if layout is self._inputs or name in self._critic_leaves:
            return not self._flattens
        return layout is self._observation

    def _note(self, when: str, layout: Layout, batch: Tree) -> None:
        for name, leaf in zip(layout.names, layout.flatten(batch), strict=True):
            if leaf.is_floating_point() and leaf.numel():
                rows = leaf.reshape(len(leaf), -1)
                self._sizes.append(namespace(leaf).linalg.vector_norm(rows, math.inf, 1))
                self._places.append((when, name, layout))
