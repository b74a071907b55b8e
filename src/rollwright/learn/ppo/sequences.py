"""What memory adds to PPO: each row's states, and minibatches that are whole sequences.

Every row keeps the actor's and the critic's state from before it, so a sequence can begin at any row.
Rows that are masked are in no sequence, and what they showed is still in the states of the rows after them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch

from rollwright.data.arrays import to_device, to_host
from rollwright.data.batch import Batch
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.errors import UsageError, blamed_on
from rollwright.learn.ppo.buffer import Rollout
from rollwright.learn.ppo.spec import PpoSpec
from rollwright.learn.ppo.update import Experience
from rollwright.policies.interface import ActorCritic
from rollwright.policies.networks.torch_actor_critic import any_leaf
from rollwright.policies.networks.torch_memory import RecurrentActorCritic, RecurrentSampler, Stepper


@dataclass(frozen=True)
class Sequences(Experience):
    """Its `rows` count the sequences. It has no columns on a device, so they are shuffled on the host."""

    whole: Experience
    steps: np.ndarray
    """(sequences, length): rows of `whole`."""
    real: np.ndarray
    """The same shape: False in the padding."""

    def take(self, rows: Array) -> dict[str, Tree]:
        real = self.real[rows]
        real = real[:, : real.sum(1).max()]
        chosen = self.steps[rows, : real.shape[1]][real]
        minibatch = self.whole.take(to_device(chosen, self.whole.columns["advantage"]))
        steps = real.cumsum().reshape(real.shape) - 1  # among the chosen; padding repeats the last real row
        first = to_device(steps[:, 0], minibatch["advantage"])
        order = {"steps": steps, "places": np.flatnonzero(real)}
        memory, seen = minibatch.pop("memory"), minibatch["observation"]
        critic_seen = minibatch.get("critic_observation", seen)
        return minibatch | {
            "observation": {"inputs": seen, "state": memory["actor"][first], **order},
            "critic_observation": {"inputs": critic_seen, "state": memory["critic"][first], **order},
        }


class Recall:
    """Follows the rollouts in their order."""

    def __init__(self, network: ActorCritic, spec: PpoSpec) -> None:
        assert isinstance(network, RecurrentActorCritic)
        if spec.reference_kl_coef:
            with blamed_on("train", "reference_kl_coef"):
                raise UsageError("a policy with memory can't be pulled towards its start; leave this out")
        self._critic, self._spec, self._next_place = Stepper(network.module.critic), spec, 0

    def follow(self, rollout: Rollout) -> tuple[Tree, list[tuple[int, Array, Tree]], Tree]:
        """The rollout's `critic_observation` and `following` with their states, and the column `memory`.

        In that column, two rows have consecutive `place`s only if one follows the other in an episode.
        """
        sampler, seen = rollout.sampler, rollout.critic_observation
        assert isinstance(sampler, RecurrentSampler)
        states = [
            self._critic.step(map_tree(lambda leaf: leaf[t], seen), starts)  # noqa: B023
            for t, starts in enumerate(sampler.starts)
        ]
        begins = to_host(torch.stack(sampler.starts, 1))  # (N, T)
        begins[:, 0] = True
        place = self._next_place + (1 + begins).cumsum().reshape(begins.shape)
        self._next_place = int(place[-1, -1])

        like = rollout.steps[0][0]
        actor, critic = torch.stack(sampler.states), torch.stack([before for before, _ in states])
        memory = map_tree(lambda x: to_device(x, like), {"actor": actor, "critic": critic, "place": place.T})
        following = [
            (t, slots, {"inputs": inputs, "state": to_device(states[t][1], any_leaf(inputs))[slots]})
            for t, slots, inputs in rollout.following
        ]
        return {"inputs": seen, "state": memory["critic"]}, following, memory

    def sequences(self, experience: Experience) -> tuple[Sequences, PpoSpec]:
        """The sequences, and the spec with a `batch_size` that counts them and holds about as many rows."""
        spec, place = self._spec, to_host(experience.columns["memory"]["place"])
        rows = experience.rows[np.argsort(place[experience.rows])]
        batch = Batch()
        for stretch in np.split(rows, np.flatnonzero(np.diff(place[rows]) > 1) + 1):
            batch.add_items("row", stretch)
        padded, real = batch.build_sequences(min(spec.sequence_length, spec.rollout_steps))
        count = len(real)
        sequences = Sequences({"advantage": np.empty(0)}, np.arange(count), experience, padded["row"], real)
        size = math.ceil(count / math.ceil(len(rows) / spec.batch_size))
        return sequences, spec.model_copy(update={"batch_size": size})
