"""torch's weights and Adam's moments as a checkpoint's arrays, and back. Importing this loads torch."""

from __future__ import annotations

import numpy as np
import torch

from rollwright.connectors.connector import State, state_under


def copied(module: torch.nn.Module) -> State:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def tensors(state: State) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(np.array(array)) for name, array in state.items()}


def adam_state(adam: torch.optim.Optimizer) -> State:
    return {
        f"{number}.{name}": value.cpu().numpy().copy()
        for number, own in adam.state_dict()["state"].items()
        for name, value in own.items()
    }


def load_adam_state(adam: torch.optim.Optimizer, state: State) -> None:
    numbers = {name.partition(".")[0] for name in state}
    moments = {int(number): tensors(state_under(number, state)) for number in numbers}
    adam.load_state_dict({**adam.state_dict(), "state": moments})
