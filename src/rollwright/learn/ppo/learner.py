"""PPO behind the learner interface: from a rollout to a better network."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from rollwright.connectors.connector import Pipeline, State, is_built_in, join_states, state_under
from rollwright.connectors.listed import make_connectors
from rollwright.connectors.training import Gae, NormalizeReward
from rollwright.data.arrays import cast, namespace, to_host, zeros
from rollwright.data.batch import Batch
from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree, map_tree, named_leaves
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError, blamed_on
from rollwright.learn.checkpoints import TrainState
from rollwright.learn.interface import Learner, UpdateResult
from rollwright.learn.ppo.buffer import Rollout, RolloutBuffer
from rollwright.learn.ppo.diagnostics import deviation, explained_variance
from rollwright.learn.ppo.model import Model
from rollwright.learn.ppo.numpy_model import NumpyModel
from rollwright.learn.ppo.spec import PpoSpec
from rollwright.learn.ppo.update import Experience, update
from rollwright.policies.actor_critic import actor_critic
from rollwright.policies.config import PolicyConfig
from rollwright.policies.exploration import describe_noise
from rollwright.policies.interface import ActorCritic
from rollwright.policies.networks.mlp_actor_critic import MlpActorCritic
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import has_memory
from rollwright.timing import Timer

if TYPE_CHECKING:  # it loads torch
    from rollwright.learn.ppo.sequences import Recall

_log = logging.getLogger(__name__)
_BLOCK = 2**21  # numbers that a network takes at once; bounds the memory for cameras
_NUMBERS = ("log_prob", "advantage", "return")  # the columns that an update reads: one number a step,
_TREES = ("observation", "critic_observation", "action", "memory")  # and those of any shape


class PpoLearner(Learner[Rollout]):
    def __init__(self, spec: PpoSpec, start: Checkpoint, env: BatchedEnv) -> None:
        self.agent, critic, state = start.agent(), start.config.critic_input(), start.state
        pipelines = self.agent.pipelines
        self.observer = self._buffer = RolloutBuffer(env, pipelines, critic)
        self._critic, self._has_final_observations = critic, env.has_final_observations
        self._spec, self._training = spec, _training_pipeline(start.config, spec)
        self._training.set_state(state_under("training", state))
        self._has_custom_pieces = not all(map(is_built_in, self._training.pieces))
        if critic:
            critic.set_state(state_under("critic", state))
        network_of = partial(
            actor_critic,
            pipelines=pipelines,
            critic_inputs=critic.space if critic else pipelines.network_inputs,
            sampling=spec.flow,
            noise_hold_steps=spec.noise_hold_steps,
            device=spec.device or env.device,
            cuda_graph=spec.cuda_graph,
        )
        network = network_of(start)
        self._recall: Recall | None = None
        if has_memory(start.config.network):
            from rollwright.learn.ppo import sequences

            self._recall = sequences.Recall(network, spec)
        self._reference_weights = _reference_weights(state) if spec.reference_kl_coef else {}
        self._reference: ActorCritic | None = None
        if self._reference_weights:
            weights = join_states(network=self._reference_weights)
            self._reference = network_of(replace(start, state={**state, **weights}))
        self._actor_rate = spec.actor_rate(start.config.imitated)
        self._warmup, self._learned = spec.warmup(start.config.imitated), TrainState.of(start).learned
        self._warmup_steps = math.ceil(self._warmup / (env.num_envs * (start.config.chunk or 1)))
        self._model: Model
        if isinstance(network, MlpActorCritic):
            self._model = model = NumpyModel(network, state_under("optimizer", state))
            self.update_path = model.compile(spec.batch_size)
            self.threads = 1 if network.is_small(spec.batch_size) else None
        else:
            from rollwright.learn.ppo.torch_model import TorchModel

            self._model = TorchModel(network, state_under("optimizer", state))
            self.update_path = "torch"
        self._enough_rows = max(min(spec.batch_size, spec.rollout_steps * env.num_envs) // 2, 2)
        self._context = Context(None, [None] * env.num_envs, [None] * env.num_envs, training=True)
        self._waiting: Experience | None = None
        self._waiting_ticks = 0
        self._explained: dict[str, float] = {}
        self._env, self._unshown_noise = env, describe_noise(start, env.signature) if env.hardware else None
        if self._unshown_noise:
            _log.warning(self._unshown_noise)

    def begin_rollout(self, actions_left: int, random: np.random.Generator) -> int:
        if self._unshown_noise:  # only now, since a check builds a learner and leaves the robot alone
            self._env.push_status({}, self._unshown_noise)
            self._unshown_noise = None
        steps = min(self._spec.rollout_steps, actions_left)
        if self._learned < self._warmup:  # one long rollout must not spend the whole run on it
            steps = min(steps, self._warmup_steps)
        self.agent.policy = sampler = self._model.network.sampler(steps, random)
        self._buffer.begin(sampler, steps)
        return steps

    def end_rollout(self, context: Context) -> Rollout:
        return self._buffer.finish(context)

    def update(
        self, data: Rollout, remaining: float, random: np.random.Generator, insist: bool
    ) -> UpdateResult:
        """Rows that are too few for an update wait for the next. `insist` makes two enough."""
        with Timer("learn"):
            experience, ticks, masked = self.prepare(data)
            is_last = round(remaining * self._spec.steps) <= ticks + masked
            if is_last and self._learned < self._warmup:
                _log.warning("training ended in the critic's warm-up, so the actor is unchanged")
            experience, ticks = self._with_waiting(experience), ticks + self._waiting_ticks
            if len(experience.rows) < (2 if insist else self._enough_rows):
                self._waiting, self._waiting_ticks = experience if len(experience.rows) else None, ticks
                return UpdateResult(masked, waiting=ticks)
            actor_rate = 0.0 if self._learned < self._warmup else self._actor_rate
            with Timer("update"):
                items, spec = self._recall.sequences(experience) if self._recall else (experience, self._spec)
                losses = update(self._model, items, spec, actor_rate, remaining, random)
            self._waiting, self._waiting_ticks = None, 0
            self._learned += ticks
            return UpdateResult(
                masked, learned=ticks, losses=losses | self._explained | deviation(self._model.network)
            )

    def get_state(self) -> State:
        critic = self._critic.get_state() if self._critic else {}
        own = join_states(
            critic=critic, training=self._training.get_state(), reference=self._reference_weights
        )
        return {**self.agent.pipelines.get_state(), **own, **self._model.get_state()}

    def prepare(self, rollout: Rollout) -> tuple[Experience, int, int]:
        """The rows to learn from, the ticks that they stand for, and the ticks that are masked."""
        with Timer("rewards"):
            outcomes, ticks = rollout.outcomes()
        with Timer("values"):
            given = self._columns(rollout, outcomes, ticks)
        columns = self._training(given, self._context)
        if self._has_custom_pieces:
            _require_shapes(columns, given["action"])
        learned = int((ticks * columns["valid"]).sum())
        experience, self._explained = _experience(columns), explained_variance(columns)
        if self._reference:
            drawn = experience.columns["observation"], experience.columns["action"]
            experience.columns["reference_log_prob"] = _in_blocks(self._reference.log_probs, *drawn)
        return experience, learned, int(ticks.sum()) - learned

    def _columns(self, rollout: Rollout, outcomes: dict[str, Array], ticks: Array) -> dict[str, Tree]:
        """The data of the training connectors. Values are found here in one pass, not while acting."""
        truncated = outcomes["truncated"]
        seen, following, memory = rollout.critic_observation, rollout.following, None
        if self._recall:
            seen, following, memory = self._recall.follow(rollout)
        value = self._values(map_tree(_flat, seen)).reshape(truncated.shape)
        next_value = zeros(value.shape, value)
        next_value[:-1] = value[1:]
        for step, slots, inputs in following:
            next_value[step, slots] = self._values(inputs)
        if not self._has_final_observations:  # the last observation that is known stands in
            next_value = namespace(value).where(truncated, value, next_value)
        action, log_prob = rollout.sampler.drawn(ticks)
        columns = {"observation": rollout.observation, "action": action, "log_prob": log_prob, **outcomes}
        columns |= {"value": value, "next_value": next_value}
        if rollout.critic_observation is not rollout.observation:
            columns["critic_observation"] = rollout.critic_observation
        return columns if memory is None else {**columns, "memory": memory}

    def _values(self, inputs: Tree) -> Array:
        return _in_blocks(self._model.network.values, inputs)

    def _with_waiting(self, experience: Experience) -> Experience:
        if self._waiting is None:
            return experience
        batch = Batch()
        for part in (self._waiting, experience):
            for name, column in part.take(part.rows).items():
                batch.add_items(name, column)
        return Experience(batch.build(), np.arange(len(self._waiting.rows) + len(experience.rows)))


def _training_pipeline(config: PolicyConfig, spec: PpoSpec) -> Pipeline:
    """The listed pieces, with GAE last unless it is listed, and the reward normaliser just before it."""
    pieces = make_connectors(config.connectors.training, gae=lambda: Gae(spec.gamma, spec.gae_lambda))
    if not any(isinstance(piece, Gae) for piece in pieces):
        pieces.append(Gae(spec.gamma, spec.gae_lambda))
    if spec.normalize_rewards:
        pieces.insert([isinstance(piece, Gae) for piece in pieces].index(True), NormalizeReward(spec.gamma))
    pipeline = Pipeline("training_connectors", pieces)
    env = config.env_spaces()
    pipeline.connect(env.observation, env)
    return pipeline


def _reference_weights(state: State) -> State:
    """The actor's when the run began. Its checkpoints keep them, for a resume."""
    weights = state_under("reference", state) or state_under("network", state)
    return {name: weight for name, weight in weights.items() if not name.startswith("critic.")}


def _in_blocks(function: Callable[..., Array], *trees: Tree) -> Array:
    leaves = [leaf for _, leaf in named_leaves(trees)]
    block = max(_BLOCK // max(sum(math.prod(leaf.shape[1:]) for leaf in leaves), 256), 1)
    blocks = (itemgetter(slice(start, start + block)) for start in range(0, len(leaves[0]), block))
    results = [function(*map_tree(rows, trees)) for rows in blocks]
    return results[0] if len(results) == 1 else namespace(results[0]).concatenate(results)


def _flat(leaf: Array) -> Array:
    return leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:])


def _require_shapes(columns: dict[str, Tree], drawn: Tree) -> None:
    """Of what a user's connector returned. Kernels would run past the end of a smaller column."""
    steps = tuple(columns["valid"].shape)
    widths = dict.fromkeys(_NUMBERS, ()) | {p: leaf.shape[2:] for p, leaf in named_leaves(drawn, "action")}
    for path, leaf in named_leaves({name: columns[name] for name in _NUMBERS + _TREES if name in columns}):
        if tuple(leaf.shape) != (expected := (*steps, *widths.get(path, leaf.shape[2:]))):
            with blamed_on("connectors", "training"):
                raise UsageError(
                    f"a training connector gave {path!r} the shape {tuple(leaf.shape)}, expected {expected}; "
                    "to leave steps out, clear them in 'valid'"
                )


def _experience(columns: dict[str, Tree]) -> Experience:
    kept: dict[str, Tree] = {name: cast(columns[name], "float32") for name in _NUMBERS}
    kept |= {name: columns[name] for name in _TREES if name in columns}
    return Experience(map_tree(_flat, kept), np.flatnonzero(to_host(columns["valid"])))
