"""Reads the files of Stable-Baselines3, without the algorithm that wrote them.

Tested with PPO, A2C, SAC, TD3, DQN, TQC and RecurrentPPO. Files of SB3 1.x load without `gym`.
Only an on-policy model records that it had a VecNormalize. For the others, a file beside it is the only sign.
"""

from __future__ import annotations

import base64
import inspect
import io
import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

from rollwright.errors import UsageError
from rollwright.imports import require
from rollwright.policies.adapters.sb3.pickles import unpickle

_NEEDED = ("policy_class", "policy_kwargs", "observation_space", "action_space")


def load_model(path: Path) -> tuple[Any, bool]:
    """The policy, whose `predict` is the model's, and whether it seems trained behind a VecNormalize.

    The policy alone needs no env, replay buffer or schedule, whose pickles age badly.
    """
    require("stable_baselines3", "sb3")
    torch = require("torch", "sb3")
    try:
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read("data"))
            weights = torch.load(
                io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True
            )
        needed = {key: stored[key] for key in _NEEDED}
    except (zipfile.BadZipFile, KeyError, ValueError, RuntimeError, pickle.UnpicklingError) as error:
        raise UsageError(
            f"{path} is not a model that Stable-Baselines3's `model.save` wrote: {error}"
        ) from None
    try:
        data = {key: _value(entry) for key, entry in needed.items()}
    except (ImportError, AttributeError, TypeError, RuntimeError) as error:
        raise _needs_code(path, error) from None
    except (pickle.UnpicklingError, EOFError, ValueError) as error:
        raise UsageError(f"{path} holds a pickle that can't be read here: {error}") from None

    policy_class, options = data["policy_class"], dict(data["policy_kwargs"])
    if "action_masks" in inspect.signature(policy_class.predict).parameters:
        raise UsageError(
            f"{path} needs action masks, which no observation holds; wrap it in a `callable` policy"
        )
    options.pop("device", None)
    _unshare_layers(options, weights)
    on_policy = "buffer_size" not in stored
    if on_policy and stored.get("use_sde"):  # off-policy models keep this among the policy's options
        options["use_sde"] = True
    schedule = [] if policy_class.__name__.startswith("ARS") else [lambda _: 0.0]
    try:
        policy = policy_class(data["observation_space"], data["action_space"], *schedule, **options)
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
        found = unpickle(path.read_bytes())
    except (ImportError, AttributeError) as error:
        raise _needs_code(path, error) from None
    except (pickle.UnpicklingError, EOFError, ValueError, LookupError) as error:
        raise UsageError(f"{path} is not a file that `VecNormalize.save` wrote: {error}") from None
    if not isinstance(found, expected):
        raise UsageError(f"{path} holds a {type(found).__name__}, expected what `VecNormalize.save` wrote")
    return found


def _value(entry: Any) -> Any:
    """What JSON can't hold is stored as a pickle, in base64."""
    pickled = isinstance(entry, dict) and ":serialized:" in entry
    return unpickle(base64.b64decode(entry[":serialized:"])) if pickled else entry


def _unshare_layers(options: dict[str, Any], weights: dict[str, Any]) -> None:
    """Before version 1.8, actor and critic shared the layers of `net_arch=[64, {"pi": ..., "vf": ...}]`.

    A copy of those layers at the front of each gives the same numbers.
    """
    layers = options.get("net_arch")
    if not isinstance(layers, list | tuple) or not layers:
        return
    *shared, own = layers if isinstance(layers[-1], dict) else [*layers, {}]
    old = {name: weights.pop(name) for name in list(weights) if name.startswith("mlp_extractor.shared_net.")}
    if own or old:
        options["net_arch"] = {head: [*shared, *own.get(head, [])] for head in ("pi", "vf")}
    for net in ("policy_net", "value_net") if old else ():
        prefix = f"mlp_extractor.{net}."
        later = {name: weights.pop(name) for name in list(weights) if name.startswith(prefix)}
        for name, weight in (old | later).items():
            *_, place, part = name.split(".")
            shift = 2 * len(shared) if name in later else 0  # a layer and its activation
            weights[f"{prefix}{int(place) + shift}.{part}"] = weight


def _load_weights(policy: Any, weights: dict[str, Any], path: Path) -> None:
    # Before version 1.7 a shared feature extractor was stored under one name, and now under three.
    for name in policy.state_dict():
        if name.startswith(("pi_features_extractor.", "vf_features_extractor.")) and name[3:] in weights:
            weights.setdefault(name, weights[name[3:]])
        elif (old := name.replace("action_net.0.", "action_net.")) in weights:  # ARS's, from before 1.7
            weights[name] = weights.pop(old)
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
