"""Finding a NaN on a device, without waiting for the device at each step."""

from __future__ import annotations

import math

import numpy as np
from gymnasium import spaces

from rollwright.data.arrays import namespace, stack, to_host
from rollwright.data.finite import NumberError
from rollwright.data.layout import Layout
from rollwright.data.trees import Array, Tree
from rollwright.envs.interface import Step


class Watch:
    """Notes each row's largest magnitude, which is one kernel a leaf, and looks at them all in `check`."""

    def __init__(self, observations: spaces.Space, inputs: spaces.Space, actions: spaces.Space) -> None:
        self._observation, self._action = Layout(observations, "observation"), Layout(actions, "action")
        self._inputs = Layout(inputs, "the policy's input")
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
        infinite: dict[int, str] = {}  # by slot. No fault while the connectors keep it from the policy
        for (when, name, layout), row in zip(places, to_host(table), strict=True):
            for slot in np.flatnonzero(~np.isfinite(row)).tolist():
                fault = f"{when}: {name} of env {slot} is {'NaN' if np.isnan(row[slot]) else 'infinite'}"
                if layout is not self._observation or np.isnan(row[slot]):
                    raise NumberError(infinite.get(slot, fault) if layout is self._inputs else fault)
                infinite[slot] = fault

    def _note(self, when: str, layout: Layout, batch: Tree) -> None:
        for name, leaf in zip(layout.names, layout.flatten(batch), strict=True):
            if leaf.is_floating_point() and leaf.numel():
                rows = leaf.reshape(len(leaf), -1)
                self._sizes.append(namespace(leaf).linalg.vector_norm(rows, math.inf, 1))
                self._places.append((when, name, layout))
