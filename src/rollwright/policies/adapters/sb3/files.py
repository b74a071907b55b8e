"""Reads the files of Stable-Baselines3, without the algorithm that wrote them."""

from __future__ import annotations

import inspect
import io
import json
import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

from rollwright.errors import UsageError
from rollwright.imports import require

_NEEDED = ("policy_class", "policy_kwargs", "observation_space", "action_space")


def load_model(path: Path) -> tuple[Any, bool]:
    """The policy, whose `predict` is the model's, and whether it seems trained behind a VecNormalize.

    The policy alone needs no env, replay buffer or schedule, whose pickles age badly.
    """
    save_util = require("stable_baselines3.common.save_util", "sb3")
    torch = require("torch", "sb3")
    try:
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read("data"))
            weights = torch.load(
                io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True
            )
        needed = json.dumps({key: stored[key] for key in _NEEDED})
    except (zipfile.BadZipFile, KeyError, ValueError, RuntimeError, pickle.UnpicklingError) as error:
        raise UsageError(
            f"{path} is not a model that Stable-Baselines3's `model.save` wrote: {error}"
        ) from None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Could not deserialize")  # else it drops the value and goes on
            data = save_util.json_to_data(needed)
    except (ImportError, UserWarning) as error:
        raise _needs_code(path, error) from None

    convert = require("stable_baselines3.common.vec_env.patch_gym", "sb3")._convert_space
    policy_class, options = data["policy_class"], dict(data["policy_kwargs"])
    if "action_masks" in inspect.signature(policy_class.predict).parameters:
        raise UsageError(
            f"{path} needs action masks, which no observation holds; wrap it in a `callable` policy"
        )
    options.pop("device", None)
    on_policy = "buffer_size" not in stored
    if on_policy and stored.get("use_sde"):  # off-policy models keep this among the policy's options
        options["use_sde"] = True
    schedule = [] if policy_class.__name__.startswith("ARS") else [lambda _: 0.0]
    try:
        policy = policy_class(
            convert(data["observation_space"]), convert(data["action_space"]), *schedule, **options
        )
    except TypeError as error:
        raise UsageError(f"{path} seems to be of another version of Stable-Baselines3: {error}") from None
    _load_weights(policy, weights, path)

    if on_policy:  # it keeps a raw observation only behind a VecNormalize
        return policy, stored.get("_last_original_obs") is not None
    near = [*path.parent.glob("*.pkl"), *path.parent.glob("*/vecnormalize.pkl")]  # the second is RL Zoo's
    return policy, any("normalize" in other.name.lower() for other in near)


def load_vec_normalize(path: Path) -> Any:
    """The wrapper without an env, of which only `normalize_obs` is used: its statistics stay as they are."""
    expected = require("stable_baselines3.common.vec_env", "sb3").VecNormalize
    try:
        with path.open("rb") as file:
            found = pickle.load(file)
    except (ImportError, AttributeError) as error:
        raise _needs_code(path, error) from None
    except (pickle.UnpicklingError, EOFError, ValueError, LookupError) as error:
        raise UsageError(f"{path} is not a file that `VecNormalize.save` wrote: {error}") from None
    if not isinstance(found, expected):
        raise UsageError(f"{path} holds a {type(found).__name__}, expected what `VecNormalize.save` wrote")
    return found


def _load_weights(policy: Any, weights: dict[str, Any], path: Path) -> None:
    # Before version 1.7 a shared feature extractor was stored under one name, and now under three.
    for name in policy.state_dict():
        if name.startswith(("pi_features_extractor.", "vf_features_extractor.")) and name[3:] in weights:
            weights.setdefault(name, weights[name[3:]])
    try:
        policy.load_state_dict(weights)
    except RuntimeError as error:
        raise UsageError(f"the weights in {path} don't fit its {type(policy).__name__}: {error}") from None
    if not all(weight.isfinite().all() for weight in policy.parameters()):  # argmax would hide it
        raise UsageError(f"the weights in {path} hold NaN or infinity")


def _needs_code(path: Path, error: Exception) -> UsageError:
    return UsageError(
        f"{path} needs code that can't be loaded here; install it, or put your module beside the experiment "
        f"file: {error}"
    )
