"""Imitation behind the learner interface. Importing this loads torch."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from rollwright.connectors.connector import State, join_states, state_under
from rollwright.connectors.moments import Moments
from rollwright.data.finite import NumberError
from rollwright.data.trees import Tree
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError, blamed_on
from rollwright.learn.data.augmentation import Augmentation
from rollwright.learn.data.connectors import needed_leaves
from rollwright.learn.data.episodes import CHECKSUM, RecordedEpisode, checksum, has_other_data, read_episodes
from rollwright.learn.data.normalizers import deviation
from rollwright.learn.imitation.examples import Examples
from rollwright.learn.imitation.losses import make_loss
from rollwright.learn.imitation.optimizer import Optimizer
from rollwright.learn.imitation.spec import ImitationSpec
from rollwright.learn.interface import OfflineLearner, RunFacts, UpdateResult
from rollwright.policies.networks.torch_network import as_tensors, usable_device
from rollwright.policies.saved import Checkpoint
from rollwright.timing import Timer

_SPLIT, _SAMPLE = 8, 9  # streams of random numbers
_SAMPLE_BATCHES = 8


class ImitationLearner(OfflineLearner):
    """Making one checks the data. The rows are read at the first update."""

    def __init__(self, spec: ImitationSpec, start: Checkpoint, env: BatchedEnv, run: RunFacts) -> None:
        self._spec, self._start, self._seed, config = spec, start, run.seed, start.config
        episodes = read_episodes(run.data, env, config.chunk, needed_leaves(config))
        self._episodes = _with_a_hand(episodes) if spec.human_only else episodes
        self._checksum = checksum(self._episodes)
        if has_other_data(start.state, self._checksum):
            raise UsageError("the data has changed since this run started; delete its folder to run it anew")
        with blamed_on("train", "device"):
            self._device = usable_device(spec.device or env.device or "cpu")
        self._pipelines = pipelines = config.pipelines()
        pipelines.set_state(start.state)
        self._examples = Examples(pipelines, config.normalize_observations, spec.human_only, run.folder)
        self._augment = Augmentation(pipelines.network_inputs, spec.input_noise, spec.image_shift)
        self._batch_size = spec.batch_size or (32 if self._augment.has_pictures else 128)

    def update(self, done: int, count: int, random: np.random.Generator) -> UpdateResult:
        with Timer("learn"), torch.random.fork_rng(devices=[]):
            optimizer, examples, losses = self._optimizer, self._examples, []
            torch.manual_seed(int(random.integers(2**63)))
            with Timer("update"):
                for number in range(done, done + count):
                    batch = examples.take(random.choice(examples.training, self._batch_size))
                    batch["inputs"] = self._augment(batch["inputs"], random)
                    loss = optimizer.live(as_tensors(batch, self._device))
                    optimizer.descend(loss, number)
                    losses.append(loss.detach())
            stats = {"Losses/Imitation": float(torch.stack(losses).mean())}
            if not np.isfinite(stats["Losses/Imitation"]):
                raise NumberError("the imitation loss is no longer finite; lower train.learning_rate")
            if len(examples.validation):
                with Timer("validation"), torch.no_grad():
                    torch.manual_seed(self._seed)  # the same noise each time, so that the curve is smooth
                    held_out = [optimizer.average(batch) for batch in self._sample(examples.validation)]
                    stats["Losses/Validation"] = float(torch.stack(held_out).mean())
        stats["Policy/Learning Rate"] = self._spec.rate_at(done + count - 1)
        return UpdateResult(learned=count, losses=stats)

    def get_state(self) -> State:
        optimizer, examples = self._optimizer, self._examples
        sample = self._sample(examples.validation if len(examples.validation) else examples.training)
        learned = join_states(network=optimizer.average.weights(sample), optimizer=optimizer.get_state())
        own = {CHECKSUM: np.array(self._checksum)}
        kept = {name: array for name, array in self._start.state.items() if name != "network.noise_limit"}
        return {**kept, **self._pipelines.get_state(), **learned, **own}

    @functools.cached_property
    def _optimizer(self) -> Optimizer:
        """It reads the rows, since the network needs their statistics."""
        start, examples = self._start, self._examples
        training, validation = _split(self._episodes, self._spec.validation, self._seed)
        with Timer("read_data"):
            examples.read(training, validation, new_statistics=not start.trained)
            first, *others = (Moments.of(block["continuous"]) for block in examples.blocks(examples.training))
        moments = sum(others, first)
        mean, scale = moments.mean.astype(np.float32), deviation(moments).astype(np.float32)
        loss = make_loss(start, mean, scale, self._augment.has_pictures)
        optimizer = Optimizer(loss.to(self._device), self._spec)
        if CHECKSUM in start.state:
            optimizer.set_state(state_under("optimizer", start.state))
        return optimizer

    def _sample(self, numbers: np.ndarray) -> Iterator[Tree]:
        """A few minibatches of these examples, and always the same."""
        chosen = np.random.default_rng([self._seed, _SAMPLE]).permutation(numbers)
        chosen = chosen[: _SAMPLE_BATCHES * self._batch_size]
        for part in np.array_split(chosen, -(-len(chosen) // self._batch_size)):
            yield as_tensors(self._examples.take(part), self._device)


def _split(
    episodes: Sequence[RecordedEpisode], share: float, seed: int
) -> tuple[list[RecordedEpisode], list[RecordedEpisode]]:
    """To train on, and to hold out. An episode that the data lists twice stays on one side."""
    names = list(dict.fromkeys(episode.name for episode in episodes))
    count = max(int(share * len(names) + 1e-9), int(share > 0 and len(names) >= 10))
    held_out = {names[n] for n in np.random.default_rng([seed, _SPLIT]).permutation(len(names))[:count]}
    return [e for e in episodes if e.name not in held_out], [e for e in episodes if e.name in held_out]


def _with_a_hand(episodes: Sequence[RecordedEpisode]) -> list[RecordedEpisode]:
    kept = []
    with blamed_on("train", "human_only"):
        for episode in episodes:
            if (flags := episode.interventions()) is None:
                raise UsageError(f"{episode.name} has no column `intervention` to tell a hand's ticks by")
            kept += [episode] if flags.any() else []
        if not kept:
            raise UsageError(f"no hand acted in any of the {len(episodes)} episodes")
    return kept
