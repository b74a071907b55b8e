"""All of SAC that needs no env: the replay in memory, the networks, and when to update. It loads torch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from rollwright.connectors.connector import State, join_states, state_under
from rollwright.connectors.normalize import Normalize
from rollwright.data.finite import NumberError
from rollwright.errors import blamed_on
from rollwright.learn.sac.batches import Batches
from rollwright.learn.sac.networks import Actor, Critics
from rollwright.learn.sac.segments import Segment
from rollwright.learn.sac.spec import SacSpec
from rollwright.learn.sac.update import SacUpdate
from rollwright.learn.torch_state import adam_state, copied, load_adam_state, tensors
from rollwright.policies.correction import BaseInput
from rollwright.policies.networks.torch_network import as_tensors, usable_device
from rollwright.policies.saved import Checkpoint

_FIRST_WEIGHTS, _UPDATES = 7, 8  # streams of random numbers
_LEARNS_SCALE, _COUNT = "optimizer.learns_scale", "optimizer.updates"
CRITIC_LEAD = 500  # updates of the critics before a trained actor listens to them


class Optimization:
    def __init__(self, spec: SacSpec, start: Checkpoint, seed: int, folder: Path, device: str) -> None:
        self._spec, self._start, self._seed = spec, start, seed
        self._pipelines = pipelines = start.config.pipelines()
        pipelines.set_state(start.state)
        unset = [p for p in pipelines.observation.pieces if isinstance(p, Normalize) and p.is_empty()]
        self._learns_scale = bool(start.state.get(_LEARNS_SCALE, bool(unset)))
        self._batches = Batches(start.config, pipelines, spec.discount, self._learns_scale, folder)
        self._batch_size = spec.batch_size or (32 if self._batches.has_pictures else 128)
        self.updates = int(start.state.get(_COUNT, 0))
        with blamed_on("train", "device"):
            self._device = usable_device(device)
        inputs = pipelines.network_inputs
        if base := start.config.base:
            inputs = BaseInput(pipelines.actions, base.limit).space(inputs)
        with self._torch(_FIRST_WEIGHTS):
            actor = Actor(start, inputs)
            critics = Critics(start, inputs, len(actor.log_std), spec.critic_width)
        self._sac = SacUpdate(actor.to(self._device), critics.to(self._device), spec)
        self._patient = bool(start.state.get("optimizer.patient", start.trained))
        if _COUNT in start.state:
            self._sac.load_state_dict(tensors(state_under("optimizer.networks", start.state)))
            for name, optimizer in self._sac.optimizers.items():
                load_adam_state(optimizer, state_under(f"optimizer.{name}", start.state))

    def add(self, segment: Segment, demonstration: bool) -> None:
        self._batches.add(segment, demonstration)

    def due(self, haste: float = 1.0) -> int:
        """The updates that are owed, at `haste` times the spec's rate."""
        due = self._spec.pretraining + int(haste * self._spec.updates_for(self._batches.replay.ticks))
        return max(due - self.updates, 0)

    def learn(self, count: int) -> dict[str, float]:
        """Make so many updates, and return their mean stats."""
        stats: defaultdict[str, list[torch.Tensor]] = defaultdict(list)
        with self._torch(_UPDATES) as random:
            for _ in range(count):
                for name, value in self._update(random).items():
                    stats[name].append(value)
                self.updates += 1
        means = {name: float(torch.stack(values).mean()) for name, values in stats.items()}
        if not np.isfinite(list(means.values())).all():
            raise NumberError("SAC's losses are no longer finite; lower train.learning_rate")
        if count:
            means["Policy/Noise"] = float(self._sac.average.log_std.exp().mean())
            means["Policy/Updates"] = self.updates
        return means

    def get_state(self) -> State:
        """All that has changed since the start."""
        optimizers = {name: adam_state(optimizer) for name, optimizer in self._sac.optimizers.items()}
        facts = {"updates": self.updates, "learns_scale": self._learns_scale, "patient": self._patient}
        own = join_states(networks=copied(self._sac), **optimizers) | {
            k: np.array(v) for k, v in facts.items()
        }
        return self._pipelines.get_state() | join_states(network=self._sac.average.weights(), optimizer=own)

    def _update(self, random: np.random.Generator) -> dict[str, torch.Tensor]:
        batches, replay, size = self._batches, self._batches.replay, self._batch_size
        returns = replay.least_return, replay.greatest_return
        imitates = len(replay.taught.rows) > 0
        examples = as_tensors(batches.examples(size, random), self._device) if imitates else None
        stats, states = {}, None
        learnable = returns[0] < returns[1] and (imitates or len(replay.online.rows) > 0)
        if learnable and (self._spec.critic_weight or not imitates):  # else it knows nothing
            batch = as_tensors(batches.transitions(size, random), self._device)
            stats = self._sac.improve_critics(batch, returns)
            if self.updates >= max(self._spec.pretraining, CRITIC_LEAD if self._patient else 0):
                states = batch["now"]
        if states is None and examples is None:
            return stats
        return stats | self._sac.improve_actor(states, examples, self.updates)

    @contextmanager
    def _torch(self, stream: int) -> Iterator[np.random.Generator]:
        """Draws follow from the seed and the count of updates. Small products are fastest on one thread."""
        random, threads = np.random.default_rng([self._seed, stream, self.updates]), torch.get_num_threads()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(random.integers(2**63)))
            torch.set_num_threads(threads if self._batches.has_pictures else 1)
            torch.set_flush_denormal(True)  # weights that are pushed to zero would slow every product
            try:
                yield random
            finally:
                torch.set_flush_denormal(False)
                torch.set_num_threads(threads)
