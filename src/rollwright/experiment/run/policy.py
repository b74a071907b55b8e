"""A run's policy, made for its env."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rollwright.connectors.connector import EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.envs.interface import BatchedEnv, EnvWrapper
from rollwright.errors import UsageError, blamed_on
from rollwright.experiment.file.spec import RunConfig
from rollwright.learn.algorithms import TrainSpec, acts_in_env
from rollwright.learn.ppo.spec import PpoSpec
from rollwright.learn.sac.spec import SacSpec
from rollwright.learn.sac.start import for_foreign, for_sac
from rollwright.policies.adapters.lerobot.spec import LeRobotSpec
from rollwright.policies.adapters.making import make_adapter
from rollwright.policies.adapters.replay.player import ReplayPolicy
from rollwright.policies.adapters.replay.spec import ReplaySpec
from rollwright.policies.agent import Agent, Pipelines
from rollwright.policies.config import PolicyConfig
from rollwright.policies.exploration import with_small_noise
from rollwright.policies.frozen import ForeignSpec, with_absolute_paths
from rollwright.policies.groups import choose_groups
from rollwright.policies.interface import Policy
from rollwright.policies.networks.precision import allow_tf32
from rollwright.policies.saved import Checkpoint, checkpoint_file
from rollwright.policies.scripted import CallablePolicy, OperatorPolicy, RandomPolicy
from rollwright.policies.smolvla import from_folder, is_smolvla
from rollwright.policies.spec import (
    CallableSpec,
    CheckpointSpec,
    MlpSpec,
    NetworkSpec,
    OperatorSpec,
    RandomSpec,
    has_memory,
    has_weights,
)
from rollwright.policies.trainable import for_more_training, untrained
from rollwright.timing.device import watch_gpu

_log = logging.getLogger(__name__)
_LEAST_PRETRAINING = 500  # updates, for a new network to count as trained


def build_policy(run: RunConfig, env: BatchedEnv, resumed: Checkpoint | None = None) -> Checkpoint | Agent:
    """A network of ours as its checkpoint, from which training can go on; any other policy ready to act.

    `resumed` is this run's own checkpoint. It is kept as it is, however a new run would be wired.
    """
    spec, policy = run.spec, run.spec.policy
    spaces = EnvSpaces(env.observation_space, env.action_space, spec.env.chunk)
    signature = dict(env.signature)
    groups, clip_actions = signature.pop("obs_groups", None), signature.pop("clip_actions", None)
    _prepare_device(run, env)
    if not isinstance(policy, CheckpointSpec):
        with blamed_on("connectors"):
            pipelines = Pipelines(spaces, spec.connectors)
        pipelines.warn_of_idle_clips()
    with blamed_on("policy"):
        built: Checkpoint | Agent
        if resumed:
            resumed.config.moved_to(spaces, signature, ConnectorsSpec())  # refuses an env that has changed
            built = resumed
        elif isinstance(policy, NetworkSpec):
            built = untrained(
                _new_config(run, policy, spaces, signature, groups),
                run.seed,
                source_dir=Path(run.source_dir),
                to_train=bool(spec.train),
                on_device=bool(env.device),
            )
        elif isinstance(policy, LeRobotSpec) and spec.train and not isinstance(spec.train, SacSpec):
            _require_ppo(spec.train)
            listed = _listed_for_weights(run)
            built = from_folder(policy, env, spaces, signature, listed, Path(run.source_dir))
        elif isinstance(policy, CheckpointSpec):
            built = _loaded(run, policy, spaces, signature)
        elif isinstance(spec.train, SacSpec):
            assert isinstance(policy, ForeignSpec)
            _ready_policy(run, pipelines, env).close()  # it is held to the env as if it played alone
            config = PolicyConfig.for_env(spaces, signature, MlpSpec(), spec.connectors, False)
            built = for_foreign(
                with_absolute_paths(policy, Path(run.source_dir)), config, spec.train, run.seed, env.hardware
            )
        else:
            built = Agent(pipelines, _ready_policy(run, pipelines, env))
            built.policy.require_made_for(signature)
            if any(entry.type == "normalize" for entry in spec.connectors.observation):
                _log.warning("the normalize connector has no statistics for this policy, so it only clips")
        remembers = isinstance(built, Checkpoint) and has_memory(built.config.network)
        if remembers and spec.train and not isinstance(spec.train, PpoSpec):
            raise UsageError(
                f"only PPO trains a policy with memory; for {spec.train.algorithm}, "
                "use one without, and the frame_stack connector"
            )
        brought = policy.type == "onnx" or has_weights(policy)
        if clip_actions and brought and not spec.connectors.action:
            _log.warning(
                "this task's trainer clips actions, and this run doesn't; for a policy that it trained, "
                f"add the action connector {{type: clip, low: {-clip_actions}, high: {clip_actions}}}"
            )
        if isinstance(built, Checkpoint) and spec.train and not acts_in_env(spec.train):
            return replace(built, config=built.config.model_copy(update={"imitated": True}))
        sets_noise = policy.model_dump(exclude_unset=True).get("initial_std") is not None
        if isinstance(spec.train, SacSpec) and isinstance(built, Checkpoint) and not resumed:
            if not isinstance(policy, ForeignSpec):
                built = for_sac(built, spec.train, run.seed, sets_noise, env.hardware)
            sets_noise |= spec.train.exploration is not None
        if not env.hardware:
            return built
        _require_fit_for_hardware(run, built)
        if not isinstance(built, Checkpoint) or not spec.train or resumed or sets_noise:
            return built
        if built.trained or isinstance(spec.train, SacSpec):
            return with_small_noise(built)
        return built


def _moves_with_aim(run: RunConfig, start: Checkpoint) -> bool:
    train = run.spec.train
    return start.trained or (
        isinstance(train, SacSpec) and bool(train.data) and train.pretrain_updates >= _LEAST_PRETRAINING
    )


def _require_fit_for_hardware(run: RunConfig, built: Checkpoint | Agent) -> None:
    policy = run.spec.policy
    aimless = isinstance(policy, RandomSpec) or (
        isinstance(built, Checkpoint) and not _moves_with_aim(run, built)
    )
    if aimless and not getattr(policy, "allow_untrained", False):
        raise UsageError(
            "this would let a random or untrained policy move real hardware; "
            "if you mean it, set `allow_untrained: true` in the policy"
        )
    frozen = built.config.base if isinstance(built, Checkpoint) else None
    if (frozen.network if frozen else policy).type == "openpi" and run.spec.env.chunk is None:
        raise UsageError(
            "on hardware an openpi policy needs env.chunk: the robot can judge a reply's age, "
            "and show it for approval, only when it gets the reply whole"
        )


def _prepare_device(run: RunConfig, env: BatchedEnv) -> None:
    train = run.spec.train
    while isinstance(env, EnvWrapper):  # which may show a simulator's data on the host
        env = env.env
    watch_gpu(env.device, train.device if train else None)
    allow_tf32(train is not None and train.tf32)


def _new_config(
    run: RunConfig,
    policy: NetworkSpec,
    spaces: EnvSpaces,
    signature: Mapping[str, Any],
    declared_groups: Mapping[str, Sequence[str]] | None,
) -> PolicyConfig:
    listed, normalize = run.spec.connectors, bool(run.spec.train and run.spec.train.normalize_observations)
    if has_weights(policy):
        listed, normalize = _listed_for_weights(run), False
    if policy.encoder and (folder := Path(run.source_dir, Path(policy.encoder).expanduser())).is_dir():
        policy = policy.model_copy(update={"encoder": str(folder.resolve())})  # the checkpoint may move
    groups = choose_groups(spaces.observation, policy, listed, declared_groups)
    return PolicyConfig.for_env(spaces, signature, policy, listed, normalize, groups)


def _require_ppo(train: TrainSpec) -> None:
    if not isinstance(train, PpoSpec):
        raise UsageError(
            f"a LeRobot policy can be fine-tuned by ppo, but not by {train.algorithm}. "
            "sac can learn a correction to its folder, under `type: lerobot`"
        )


def _listed_for_weights(run: RunConfig) -> ConnectorsSpec:
    listed, train = _without_new_normalizers(run.spec.connectors, saved=()), run.spec.train
    if isinstance(train, PpoSpec) and train.normalize_observations:  # the others' is on by default
        _warn_left_out("train.normalize_observations")
    return listed


def _loaded(
    run: RunConfig, policy: CheckpointSpec, spaces: EnvSpaces, signature: Mapping[str, Any]
) -> Checkpoint:
    path = Path(run.source_dir, run.checkpoint or Path(str(policy.path)).expanduser())
    stored = Checkpoint.read(checkpoint_file(path, run.spec.checkpoint_to_load))
    config = stored.config
    listed = _without_new_normalizers(run.spec.connectors, config.connectors.observation)
    moved = replace(stored, config=config.moved_to(spaces, signature, listed))
    moved.config.pipelines().warn_of_idle_clips()
    if (train := run.spec.train) is None:
        return moved
    if is_smolvla(moved):
        _require_ppo(train)
    if config.base and not isinstance(train, SacSpec):
        raise UsageError("this checkpoint is a correction to a frozen policy, and only SAC can go on from it")
    if isinstance(train, PpoSpec) and train.normalize_observations and not config.normalize_observations:
        if not has_weights(config.network):
            raise UsageError(
                "the checkpoint was trained without normalize_observations, so it can't be turned on now"
            )
        _warn_left_out("train.normalize_observations")  # as in the run that made it, which may share the key
    added = moved.config.connectors.action[len(config.connectors.action) :]
    if isinstance(train, SacSpec) and any(entry.type == "delta_to_absolute" for entry in added):
        raise UsageError(
            "the checkpoint was trained without delta_to_absolute, so its actions would be misread as moves; "
            "leave the connector out, or train the checkpoint with it"
        )
    if isinstance(train, SacSpec) and isinstance(config.network, MlpSpec) and not moved.trained:
        moved = untrained(moved.config, run.seed)  # SAC scales a new network's outputs, and must not twice
    return for_more_training(moved, policy.initial_std)


def _without_new_normalizers(listed: ConnectorsSpec, saved: Sequence[Any]) -> ConnectorsSpec:
    """A normaliser that the weights did not learn with would give them inputs that they never saw."""
    places = [place for place, entry in enumerate(listed.observation) if entry.type == "normalize"]
    new = places[: max(len(places) - sum(entry.type == "normalize" for entry in saved), 0)]  # the env's side
    if new:
        _warn_left_out("the normalize connector")
    kept = [entry for place, entry in enumerate(listed.observation) if place not in new]
    return listed.model_copy(update={"observation": kept})


def _warn_left_out(what: str) -> None:
    _log.warning(
        f"{what} is left out: new statistics would change what the loaded weights do. "
        "Weights that need scaled inputs must bring their own statistics"
    )


def _ready_policy(run: RunConfig, pipelines: Pipelines, env: BatchedEnv) -> Policy:
    policy, num_envs = run.spec.policy, env.num_envs
    if isinstance(policy, OperatorSpec):
        env.hand_over()
        return OperatorPolicy(pipelines.actions, num_envs)
    if isinstance(policy, ReplaySpec):
        return ReplayPolicy(env)
    if isinstance(policy, RandomSpec):
        return RandomPolicy(pipelines.actions, num_envs, run.seed)
    if isinstance(policy, CallableSpec):
        with blamed_on("policy", "target"):
            return CallablePolicy(policy, pipelines.inputs, pipelines.actions, num_envs)
    if isinstance(policy, LeRobotSpec):
        from rollwright.policies.adapters.lerobot.making import make_lerobot

        return make_lerobot(policy, pipelines, env, Path(run.source_dir))
    assert not isinstance(policy, NetworkSpec | CheckpointSpec)
    return make_adapter(policy, pipelines.inputs, pipelines.actions, Path(run.source_dir))
