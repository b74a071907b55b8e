"""A user's own torch module as an actor or a critic. Importing this loads torch.

It gets the observation after the listed connectors, nested as it is: floats as float32, and cameras in their
own dtype and layout. Its outputs are those of `ActionHead`, where each bit of a MultiBinary has two logits.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import safetensors.torch
import torch
from gymnasium import spaces
from safetensors import SafetensorError
from torch import nn

from rollwright.data.arrays import to_host
from rollwright.data.layout import Layout, describe
from rollwright.data.trees import Tree, map_tree
from rollwright.errors import UsageError, blamed_on
from rollwright.imports import call_target, import_target
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.torch_network import as_tensors
from rollwright.policies.spec import TorchSpec

TRIAL_ROWS = 3


def make_module(
    spec: TorchSpec,
    inputs: spaces.Space,
    outputs: int,
    weights: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> nn.Module:
    """The user's module on the CPU, once it was seen to turn such inputs into that many outputs."""
    kind = module_class(spec.target)
    offered = {"observation_space": inputs, "outputs": outputs}
    wanted = {name: value for name, value in offered.items() if name in inspect.signature(kind).parameters}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        # Always in eval mode: PPO's ratio needs the network that learns to be the one that acted.
        module = call_target(kind, spec.target, {**spec.kwargs, **wanted}).to("cpu").float().eval()
        _try_out(module, spec.target, inputs, outputs)  # also gives lazy layers their weights
    if weights is not None:
        try:
            module.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()})
        except RuntimeError as misfit:
            raise UsageError(f"the weights don't fit {spec.target!r}: {misfit!s:.1000}") from None
    module.register_forward_pre_hook(_copy_input)
    return module


def initial_own_weights(
    spec: TorchSpec,
    inputs: spaces.Space,
    critic_inputs: spaces.Space | None,
    head: ActionHead,
    seed: int,
    source_dir: Path,
) -> dict[str, np.ndarray]:
    """The actor's, from its file if it has one, and a new critic's unless its inputs are None."""
    with blamed_on("policy", "weights"):
        stored = None if spec.weights is None else read_weights(source_dir / Path(spec.weights).expanduser())
    towers = nn.ModuleDict({"actor": make_module(spec, inputs, head.width, stored, 2 * seed)})
    if critic_inputs is not None:
        if "outputs" not in inspect.signature(type(towers["actor"])).parameters:
            raise UsageError(
                f"to be trained, {spec.target!r} must take the argument `outputs`: "
                "it is made a second time, with outputs=1, as the critic"
            )
        towers["critic"] = make_module(spec, critic_inputs, 1, seed=2 * seed + 1)
    weights = {name: np.array(to_host(value)) for name, value in towers.state_dict().items()}
    return {**weights, "log_std": np.full(head.continuous, np.log(spec.initial_std), np.float32)}


def _copy_input(module: nn.Module, arguments: Tree) -> Tree:
    """A module may change its input in place, and a rollout must keep what was observed."""
    return map_tree(torch.clone, arguments)


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """A state dict from a safetensors file, or from one of `torch.save` that holds only tensors."""
    if not path.is_file():
        raise UsageError(f"there is no file at {path}")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, UnpicklingError, RuntimeError, EOFError, LookupError, OSError, ValueError):
        state = None
    if not isinstance(state, Mapping) or not all(isinstance(v, torch.Tensor) for v in state.values()):
        raise UsageError(
            f"{path} is no plain state dict; write it with torch.save(module.state_dict(), path)"
        )
    return dict(state)


def module_class(target: str) -> type[nn.Module]:
    found = import_target(target)
    # A checkpoint names its network, so this is also what keeps one from calling any function it likes.
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise UsageError(f"target {target!r} is not a subclass of torch.nn.Module")
    return found


def on_zeros(
    call: Callable[[Tree], Any], target: str, inputs: spaces.Space, what: str, besides: str = ""
) -> Any:
    """What a user's network gives for `TRIAL_ROWS` rows. If it raises, it doesn't fit `what`."""
    rows = as_tensors(Layout(inputs, "observation").zeros(TRIAL_ROWS), torch.device("cpu"))
    try:
        with torch.no_grad():
            return call(rows)
    except (RuntimeError, TypeError, LookupError, AttributeError, ValueError) as error:
        raise UsageError(
            f"the policy doesn't fit {what}\n"
            f"  policy: {target} raised {type(error).__name__}: {error!s:.300}\n"
            f"  env:    {TRIAL_ROWS} rows of {describe(inputs)}{besides}"
        ) from error


def _try_out(module: nn.Module, target: str, inputs: spaces.Space, outputs: int) -> None:
    result = on_zeros(module, target, inputs, "the env's observation")
    if not isinstance(result, torch.Tensor) or not result.is_floating_point():
        kind = result.dtype if isinstance(result, torch.Tensor) else f"a {type(result).__name__}"
        raise UsageError(f"{target!r} must return one float tensor of means and logits, and gave {kind}")
    if result.shape[:1] != (TRIAL_ROWS,) or math.prod(result.shape[1:]) != outputs:
        raise UsageError(
            "the network's output doesn't fit: a Box needs a mean for each entry, a choice a logit for each "
            "option, and a critic one value\n"
            f"  policy: {tuple(result.shape)}\n  env:    {TRIAL_ROWS, outputs}"
        )
