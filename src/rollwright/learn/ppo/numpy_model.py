"""PPO's loss and its slopes written out in numpy. A property test holds them to autograd."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_info

from rollwright.connectors.connector import State, join_states
from rollwright.data.trees import Array, Tree
from rollwright.kernels import compiler
from rollwright.learn.adam import Adam
from rollwright.learn.ppo.model import Objective
from rollwright.policies.networks.distribution import ones_of
from rollwright.policies.networks.mlp_actor_critic import MlpActorCritic

if TYPE_CHECKING:
    from rollwright.learn.ppo.compiled_epochs import CompiledEpochs

_log = logging.getLogger(__name__)


class NumpyModel:
    def __init__(self, network: MlpActorCritic, optimizer: State) -> None:
        self.network, self.gradient = network, network.flat_gradient
        self.adam = Adam(network.flat.size)
        self._of_critic = np.concatenate(
            [np.full(weight.size, name.startswith("critic.")) for name, weight in network.weights.items()]
        )
        if optimizer:
            self.adam.set_state(optimizer)
        self.compiled: CompiledEpochs | None = None
        """Once there, it takes the place of `find_gradient` and `descend`."""

    def compile(self, batch_size: int) -> str:
        """Take the compiled path where it can run and is the faster. Returns the path: compiled or numpy."""
        if reason := self._reason_for_numpy(batch_size):
            _log.info("the update runs in numpy: %s", reason)
            return "numpy"
        from rollwright.learn.ppo.compiled_epochs import CompiledEpochs

        self.network.compile()
        self.compiled = CompiledEpochs(self.network, self.adam)
        _log.info("the update is compiled, with vectors of %d floats", compiler.host().lanes)
        return "compiled"

    def _reason_for_numpy(self, batch_size: int) -> str | None:
        if type(self.network).score is not MlpActorCritic.score:
            return "this policy's distribution has no kernels"
        if not self.network.is_small(batch_size) and _blas_threads() > 2:
            return "BLAS has more than two threads, and the products are large enough for them"
        return compiler.obstacle()

    def find_gradient(self, minibatch: Tree, objective: Objective) -> Array:
        count = len(minibatch["advantage"])
        ones = ones_of(count)
        advantage = minibatch["advantage"] - float(minibatch["advantage"] @ ones) / count
        advantage /= math.sqrt(float(advantage @ advantage) / max(count - 1, 1)) + 1e-8

        log_prob, entropy, actor_backward = self.network.score(minibatch["observation"], minibatch["action"])
        log_ratio = log_prob - minibatch["log_prob"]
        ratio = np.exp(log_ratio)
        bounded = np.minimum(np.maximum(ratio, 1 - objective.clip_range), 1 + objective.clip_range)
        gain = ratio * advantage
        surrogate = np.minimum(gain, bounded * advantage)
        per_row = gain * (gain == surrogate) * (-1 / count)  # a row held back by the clip pulls no further
        if "reference_log_prob" in minibatch:
            per_row += (log_prob - minibatch["reference_log_prob"]) * (objective.reference_kl_coef / count)
        actor_backward(per_row, -objective.entropy_coef)

        value, critic_backward = self.network.value(
            minibatch.get("critic_observation", minibatch["observation"])
        )
        error = value - minibatch["return"]
        critic_backward(error * (2 * objective.value_coef / count))

        kl = float((ratio - log_ratio) @ ones) / count - 1
        clipped = np.count_nonzero(bounded != ratio) / count
        return np.array(
            [-float(surrogate @ ones) / count, float(error @ error) / count, entropy, kl, clipped]
        )

    def descend(self, actor_rate: float, critic_rate: float, max_grad_norm: float | None) -> None:
        gradient, scale = self.gradient, 1.0
        if max_grad_norm is not None:
            scale = min(1.0, max_grad_norm / (math.sqrt(gradient @ gradient) + 1e-6))
        rate: Array = critic_rate
        if actor_rate != critic_rate:
            rate = np.where(self._of_critic, np.float32(critic_rate), np.float32(actor_rate))
        self.adam.step(self.network.flat, gradient, rate, scale)

    def get_state(self) -> State:
        return join_states(network=self.network.copy_weights(), optimizer=self.adam.get_state())


def _blas_threads() -> int:
    return max((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"), default=1)
