"""All of SAC that needs no env: the replay in memory, the networks, and when to update."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

import numpy as np

from rollwright.connectors.connector import State, join_states, state_under
from rollwright.connectors.normalize import Normalize
from rollwright.data.finite import NumberError
from rollwright.data.trees import Tree, map_tree
from rollwright.learn.sac.actors import MlpActor
from rollwright.learn.sac.batches import Batches
from rollwright.learn.sac.critics import support
from rollwright.learn.sac.networks import make_update, seeded
from rollwright.learn.sac.points import repeated_entries
from rollwright.learn.sac.segments import Segment
from rollwright.learn.sac.spec import SacSpec
from rollwright.learn.sac.start import has_learned, output_range
from rollwright.policies.saved import Checkpoint

_FIRST_WEIGHTS, _UPDATES = 7, 8  # streams of random numbers
CRITIC_LEAD = 500  # updates of the critics before a trained actor listens to them
ACTOR_DELAY = 2  # updates of the critics for each of the actor, where nothing is imitated
CAUTIOUS_UPDATES = 3000  # young critics send a new actor to the bounds, where it settles on a poor habit
LEAST_TAUGHT = 50  # ticks, before inputs are selected by them
TRUST_TICKS, MOST_TRUST = 1500, 10  # the critics count for more with each so many ticks of own successes
_DRAWN_AT_ONCE = 16  # minibatches without pictures
_SAMPLE = 1024  # rows, in which points are looked for


class Optimization:
    def __init__(self, spec: SacSpec, start: Checkpoint, seed: int, folder: Path, device: str) -> None:
        self._spec, self._start, self._seed = spec, start, seed
        self._pipelines = pipelines = start.config.pipelines()
        pipelines.set_state(start.state)
        stored, config = state_under("optimizer", start.state), start.config
        normalizers = [piece for piece in pipelines.observation.pieces if isinstance(piece, Normalize)]
        facts = {  # of the run's first start, which a resume can no longer tell
            "learns_scale": config.normalize_observations and normalizers[-1].is_empty(),
            "patient": start.trained,
            "selects": not has_learned(start),  # a trained network relies on all its inputs
        }
        self._facts = {name: bool(stored.get(name, first)) for name, first in facts.items()}
        self._anchored = not (self._facts["selects"] or spec.data)
        self._batches = Batches(config, pipelines, spec.discount, self._facts["learns_scale"], folder)
        self._batch_size = spec.batch_size or (32 if self._batches.has_pictures else 128)
        self._critic_weight = spec.critic_weight / (config.chunk or 1)  # imitation's loss is that of one tick
        self._log_half = np.log(output_range(config)[1])
        self._sac = make_update(spec, start, device, np.random.default_rng([seed, _FIRST_WEIGHTS]))
        self._mlp = actor if isinstance(actor := self._sac.actor, MlpActor) else None
        self.updates = int(stored.get("updates", 0))
        if "updates" in stored:
            self._sac.set_state(stored)

    def add(self, segment: Segment, demonstration: bool) -> None:
        self._batches.add(segment, demonstration)

    def out_of_reach(self) -> float:
        return self._batches.out_of_reach()

    def due(self, haste: float = 1.0) -> int:
        """The updates that are owed, at `haste` times the spec's rate."""
        due = self._spec.pretraining + int(haste * self._spec.updates_for(self._batches.replay.ticks))
        return max(due - self.updates, 0)

    def learn(self, count: int) -> dict[str, float]:
        """Make so many updates, and return their mean stats: none, if there was nothing to learn from.

        Draws follow from the seed and `updates`.
        """
        stats: defaultdict[str, list[float]] = defaultdict(list)
        random, end = np.random.default_rng([self._seed, _UPDATES, self.updates]), self.updates + count
        with seeded(self._start, random), np.errstate(all="ignore"):
            self._select_inputs(random)
            while self.updates < end:
                for batch, examples in self._minibatches(end - self.updates, random):
                    for name, value in self._update(batch, examples, random).items():
                        if not math.isfinite(value):
                            raise NumberError("SAC's losses are no longer finite; lower train.learning_rate")
                        stats[name].append(value)
                    self.updates += 1
        means = {name: float(np.mean(values)) for name, values in stats.items()}
        if means:
            means["Policy/Noise"] = float(np.exp(self._sac.noise.log_std).mean())
            means["Policy/Updates"] = self.updates
        return means

    def get_state(self) -> State:
        """All that has changed since the start."""
        self._follow_normalizer()
        sac, facts = self._sac, {**self._facts, "updates": self.updates}
        own = sac.get_state() | {name: np.array(value) for name, value in facts.items()}
        network = {**join_states(actor=sac.actor.weights()), "log_std": sac.noise.log_std + self._log_half}
        return self._pipelines.get_state() | join_states(network=network, optimizer=own)

    def _select_inputs(self, random: np.random.Generator) -> None:
        taught = self._batches.replay.taught.rows
        if self._mlp and self._facts["selects"] and not self._mlp.selection and len(taught) >= LEAST_TAUGHT:
            rows, batches = random.choice(taught, _SAMPLE), self._batches
            lags = {1, self._start.config.chunk or 1}  # an env's own last frame, and a frame stack's
            earlier = [batches.unscaled(batches.replay.back(rows, lag))[0] for lag in lags]
            inputs, actions = batches.unscaled(rows)
            self._mlp.select_inputs(inputs, actions, repeated_entries(inputs, earlier))
        if self._mlp and self._mlp.selection and (count := len(self._batches.replay)):
            rows = np.linspace(0, count - 1, _SAMPLE, dtype=np.int64)
            self._mlp.selection.widen(self._batches.unscaled(rows)[0])
        self._follow_normalizer()

    def _follow_normalizer(self) -> None:
        if self._mlp and self._mlp.selection:
            self._mlp.selection.rescale(self._batches.deviation())

    def _minibatches(self, most: int, random: np.random.Generator) -> Iterator[tuple[Tree, Tree]]:
        """Transitions if there is a reward to learn, and examples if a hand has acted. Else each is None."""
        batches, replay = self._batches, self._batches.replay
        count = 1 if batches.has_pictures else min(most, _DRAWN_AT_ONCE)
        size, taught = count * self._batch_size, len(replay.taught.rows) > 0
        learns = replay.is_rewarded and (self._critic_weight > 0 if taught else len(replay.online.rows) > 0)
        waits = self._anchored and self.updates < CRITIC_LEAD  # for ticks of its own to hold on to
        transitions = batches.transitions(size, random) if learns else None
        examples = batches.examples(size, random, self._anchored) if taught and not waits else None
        if transitions and self._mlp and self._mlp.selection:
            self._sac.features.focus(self._mlp.selection.weight(averaged=True), transitions["now"]["inputs"])
        for number in range(count):
            every = itemgetter(slice(number, None, count))  # so each has its share of both buffers
            yield transitions and map_tree(every, transitions), examples and map_tree(every, examples)

    def _update(self, batch: Tree, examples: Tree, random: np.random.Generator) -> dict[str, float]:
        stats, states, replay = {}, None, self._batches.replay
        if batch:
            stats = self._sac.improve_critics(
                batch, support(replay.least_return, replay.greatest_return), random
            )
            lead = CRITIC_LEAD if self._facts["patient"] else 0
            if self.updates >= self._spec.pretraining and self._sac.critics.parameters.steps > lead:
                states = map_tree(lambda leaf: leaf[::2], batch["now"]) if examples else batch["now"]
        if examples or (states and self.updates % ACTOR_DELAY == 0):
            weight = self._critic_weight * min(max(len(replay.successful.rows) / TRUST_TICKS, 1), MOST_TRUST)
            caution = self._facts["selects"] * math.exp(-self.updates / CAUTIOUS_UPDATES)
            stats |= self._sac.improve_actor(states, examples, weight, self.updates, random, caution)
        return stats
