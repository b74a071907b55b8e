"""From a rollout to a better model."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from rollwright.connectors.connector import Pipeline
from rollwright.data.arrays import cast, episode_sums, namespace, to_host, zeros
from rollwright.data.batch import Batch
from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree, map_tree, named_leaves
from rollwright.learn.ppo.model import Model, Sampler
from rollwright.learn.ppo.update import Experience, update
from rollwright.learn.spec import TrainSpec
from rollwright.rollout.collection import Rollout
from rollwright.timing import Timer

_VALUE_BLOCK = 2**21  # numbers that the critic takes at once; bounds the memory for cameras


@dataclass
class UpdateResult:
    """What one rollout showed, and what was learned from it."""

    returns: np.ndarray
    """Of the episodes that ended with every reward known."""
    lengths: np.ndarray
    successes: list[bool | None]
    masked: int = 0
    """Ticks whose reward is missing, or that a connector took out."""
    learned: int = 0
    """Ticks learned from, those that waited included."""
    waiting: int = 0
    """Ticks of this rollout and earlier ones whose rows are still too few for an update."""
    losses: dict[str, float] = field(default_factory=dict)


class Learner:
    def __init__(
        self, model: Model, pipeline: Pipeline, spec: TrainSpec, num_envs: int, has_final_observations: bool
    ) -> None:
        self.model, self.pipeline, self._spec = model, pipeline, spec
        self._has_final_observations = has_final_observations
        self._enough_rows = max(min(spec.batch_size, spec.rollout_steps * num_envs) // 2, 2)
        self._context = Context(None, [None] * num_envs, [None] * num_envs, training=True)
        self._waiting: Experience | None = None
        self._waiting_ticks = 0
        self._episodes_so_far: Array = 0.0

    def learn(
        self,
        rollout: Rollout,
        sampler: Sampler,
        remaining: float,
        random: np.random.Generator,
        *,
        insist: bool,
    ) -> UpdateResult:
        """Update the model, unless the rows are too few; they then wait. `insist` makes two rows enough."""
        with Timer("learn"):
            result, experience, ticks = self.prepare(rollout, sampler)
            experience, ticks = self._with_waiting(experience), ticks + self._waiting_ticks
            if len(experience.rows) < (2 if insist else self._enough_rows):
                self._waiting, self._waiting_ticks = experience if len(experience.rows) else None, ticks
                result.waiting = ticks
                return result
            with Timer("update"):
                result.losses = update(self.model, experience, self._spec, remaining, random)
            result.learned, self._waiting, self._waiting_ticks = ticks, None, 0
            return result

    def prepare(self, rollout: Rollout, sampler: Sampler) -> tuple[UpdateResult, Experience, int]:
        """The episodes that ended, the rows to learn from, and the ticks that those stand for."""
        with Timer("rewards"):
            outcomes = rollout.outcomes()
            result = self._episodes(outcomes, rollout)
        with Timer("values"):
            columns = self._columns(rollout, sampler, outcomes)
        columns = self.pipeline(columns, self._context)
        ticks = int((outcomes["ticks"] * columns["valid"]).sum())
        result.masked = int(outcomes["ticks"].sum()) - ticks
        return result, _experience(columns), ticks

    def _episodes(self, outcomes: dict[str, Array], rollout: Rollout) -> UpdateResult:
        missing, ticks = outcomes["missing"], outcomes["ticks"]
        ended, xp = outcomes["terminated"] | outcomes["truncated"], namespace(missing)
        counted = [
            xp.where(missing, 0.0, outcomes["reward"]),
            cast(ticks, "float64"),
            cast(missing, "float64"),
        ]
        sums, self._episodes_so_far = episode_sums(
            xp.stack(counted, 1), ended[:, None], self._episodes_so_far
        )
        returns, lengths, gaps = to_host(sums.swapaxes(1, 2)[ended]).T
        played = lengths > 0
        return UpdateResult(returns[played & (gaps == 0)], lengths[played], rollout.successes)

    def _columns(self, rollout: Rollout, sampler: Sampler, outcomes: dict[str, Array]) -> dict[str, Tree]:
        """The data of the training connectors. Values are found here in one pass, not while acting."""
        truncated = outcomes["truncated"]
        xp = namespace(truncated)
        value = self._values(map_tree(_flat, rollout.critic_observation)).reshape(truncated.shape)
        next_value = zeros(value.shape, value)
        next_value[:-1] = value[1:]
        for step, slots, inputs in rollout.following:
            next_value[step, slots] = self._values(inputs)
        if not self._has_final_observations:  # the last observation that is known stands in
            next_value = xp.where(truncated, value, next_value)
        action, log_prob = sampler.drawn()
        columns = {
            "observation": rollout.observation,
            "action": action,
            "log_prob": log_prob,
            "reward": outcomes["reward"],
            "terminated": outcomes["terminated"],
            "truncated": truncated,
            "value": value,
            "next_value": next_value,
            "valid": (outcomes["ticks"] > 0) & ~outcomes["missing"],
        }
        if rollout.critic_observation is not rollout.observation:
            columns["critic_observation"] = rollout.critic_observation
        return columns

    def _values(self, inputs: Tree) -> Array:
        leaves = [leaf for _, leaf in named_leaves(inputs)]
        block = max(_VALUE_BLOCK // max(sum(math.prod(leaf.shape[1:]) for leaf in leaves), 256), 1)
        blocks = [slice(start, start + block) for start in range(0, len(leaves[0]), block)]
        values = [self.model.values(map_tree(lambda leaf, rows=rows: leaf[rows], inputs)) for rows in blocks]
        return values[0] if len(values) == 1 else namespace(values[0]).concatenate(values)

    def _with_waiting(self, experience: Experience) -> Experience:
        if self._waiting is None:
            return experience
        batch = Batch()
        for part in (self._waiting, experience):
            for name, column in part.take(part.rows).items():
                batch.add_items(name, column)
        return Experience(batch.build(), np.arange(len(self._waiting.rows) + len(experience.rows)))


def _flat(leaf: Array) -> Array:
    return leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:])


def _experience(columns: dict[str, Tree]) -> Experience:
    kept: dict[str, Tree] = {
        name: columns[name] for name in ("observation", "critic_observation", "action") if name in columns
    }
    kept |= {name: cast(columns[name], "float32") for name in ("log_prob", "advantage", "return")}
    return Experience(map_tree(_flat, kept), np.flatnonzero(to_host(columns["valid"])))
