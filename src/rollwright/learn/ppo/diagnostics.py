"""Numbers that tell how an update is doing, and take no part in it."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from rollwright.data.arrays import cast, stack, to_host
from rollwright.data.trees import Array
from rollwright.policies.interface import ActorCritic
from rollwright.policies.networks.mlp_actor_critic import MlpActorCritic


def explained_variance(columns: Mapping[str, Array]) -> dict[str, float]:
    """1 for a critic that foresaw the rollout's returns, and 0 for one that only knew their mean."""
    stacked = to_host(stack([cast(columns[name], "float32") for name in ("return", "value", "valid")]))
    returns, values = stacked[:2, stacked[2] > 0].astype(np.float64)
    if not (len(returns) and math.isfinite(returns @ returns + values @ values)):
        return {}
    total = _squared_deviations(returns)
    return {"Policy/Explained Variance": 1 - _squared_deviations(returns - values) / total} if total else {}


def _squared_deviations(numbers: np.ndarray) -> float:
    deviations = numbers - numbers.sum() / len(numbers)
    return float(deviations @ deviations)


def deviation(network: ActorCritic) -> dict[str, float]:
    """The mean over a Gaussian's actions. Choices and flows have none."""
    log_std: Array
    if isinstance(network, MlpActorCritic):
        log_std = network.weights["log_std"]
    else:
        log_std = getattr(getattr(network, "module", None), "log_std", ())
    return {"Policy/Deviation": float(np.exp(to_host(log_std)).mean())} if len(log_std) else {}
