"""The checkpoint's own network as SAC's actor. Its outputs are scaled so that the bounds are -1 and 1."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from rollwright.connectors.connector import State, join_states, state_under
from rollwright.data.trees import Tree
from rollwright.learn.sac.layers import Tower, passes_of
from rollwright.learn.sac.parameters import Parameters
from rollwright.learn.sac.selection import Selection
from rollwright.learn.sac.start import output_range
from rollwright.policies.networks.mlp import encoders_of, layers_of
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import MlpSpec


class Actor(Protocol):
    """Takes a minibatch's inputs, and gives (B, outputs). A moving average follows its weights."""

    def __call__(self, inputs: Tree) -> np.ndarray: ...

    def descend(self, slopes: np.ndarray, follow: float) -> None:
        """One step, by a loss's slopes in the latest call's outputs. The average goes `follow` of the way."""

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...

    def weights(self) -> State:
        """Copies of the average, as a checkpoint holds them under `network.actor`."""


def needs_torch(start: Checkpoint) -> bool:
    weights = state_under("network", start.state)
    return not isinstance(start.config.network, MlpSpec) or bool(encoders_of(weights, "actor"))


class LastLayer:
    """The built-in network learns at the scale of -1 to 1. A checkpoint has its last layer in real units."""

    def __init__(self, start: Checkpoint) -> None:
        assert isinstance(start.config.network, MlpSpec)
        self._name, self._trained = str(len(start.config.network.hidden)), start.trained
        self._centre, self._half = output_range(start.config)

    def to_learn(self, weights: State) -> State:
        if not self._trained:
            return weights
        return self._with(weights, 1 / self._half, -self._centre / self._half)

    def to_play(self, weights: State) -> State:
        return self._with(weights, self._half, self._centre)

    def _with(self, weights: State, factor: np.ndarray, shift: np.ndarray) -> State:
        weight, bias = f"{self._name}.weight", f"{self._name}.bias"
        return {**weights, weight: weights[weight] * factor, bias: weights[bias] * factor + shift}


class MlpActor:
    """The built-in network on a vector."""

    def __init__(self, start: Checkpoint, learning_rate: float) -> None:
        assert isinstance(start.config.network, MlpSpec)
        self._last, self._rate = LastLayer(start), learning_rate
        first = self._last.to_learn(state_under("network.actor", start.state))
        self._parameters = parameters = Parameters(join_states(actor=first), learning_rate)
        self._layers = layers_of(parameters.weights, "actor")
        self._gradients = layers_of(parameters.gradients, "actor")
        self._passes = passes_of(Tower(self._layers, self._gradients, start.config.network.activation))
        self.selection: Selection | None = None

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self._passes.forward(inputs)

    def descend(self, slopes: np.ndarray, follow: float) -> None:
        self._passes.backward(slopes, to_weights=True)
        self._parameters.descend(follow)
        if self.selection:
            self.selection.descend(self._gradients[0][0], follow)
            self._layers[0][0][:] = self.selection.weight(averaged=False)

    def select_inputs(self, inputs: np.ndarray, actions: int, repeated: np.ndarray) -> None:
        self.selection = Selection.of_inputs(inputs, actions, repeated, self._layers[0][0], self._rate)

    def weights(self) -> State:
        averages = {
            name: array.copy() for name, array in state_under("actor", self._parameters.averages).items()
        }
        if self.selection:
            averages["0.weight"] = self.selection.weight(averaged=True)
        return self._last.to_play(averages)

    def get_state(self) -> State:
        selection = self.selection.get_state() if self.selection else {}
        return join_states(layers=self._parameters.get_state(), selection=selection)

    def set_state(self, state: State) -> None:
        self._parameters.set_state(state_under("layers", state))
        if selection := state_under("selection", state):
            self.selection = Selection.from_state(selection, self._layers[0][0], self._rate)
