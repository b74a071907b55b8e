"""A run's policy, made for its env."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from rollwright.connectors.connector import EnvSpaces
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError, blamed_on
from rollwright.experiment.file.spec import RunConfig
from rollwright.policies.adapters.making import make_adapter
from rollwright.policies.agent import Agent, Pipelines
from rollwright.policies.config import PolicyConfig
from rollwright.policies.interface import Policy
from rollwright.policies.saved import Checkpoint
from rollwright.policies.scripted import CallablePolicy, RandomPolicy
from rollwright.policies.spec import CallableSpec, CheckpointSpec, MlpSpec, RandomSpec, TorchSpec
from rollwright.policies.trainable import for_more_training, untrained


def build_policy(run: RunConfig, env: BatchedEnv) -> Checkpoint | Agent:
    """A network of ours as its checkpoint, from which training can go on; any other policy ready to act."""
    spec, policy = run.spec, run.spec.policy
    spaces = EnvSpaces(env.observation_space, env.action_space, spec.env.chunk)
    if not isinstance(policy, CheckpointSpec):
        with blamed_on("connectors"):
            pipelines = Pipelines(spaces, spec.connectors)
    with blamed_on("policy"):
        built: Checkpoint | Agent
        if isinstance(policy, MlpSpec | TorchSpec):
            normalize = spec.train is not None and spec.train.normalize_observations
            config = PolicyConfig.for_env(spaces, env.signature, policy, spec.connectors, normalize)
            built = untrained(
                config,
                run.seed,
                source_dir=Path(run.source_dir),
                to_train=bool(spec.train),
                on_device=bool(env.device),
            )
        elif isinstance(policy, CheckpointSpec):
            built = _loaded(run, policy, env, spaces)
        else:
            built = Agent(pipelines, _ready_policy(run, pipelines, env.num_envs))
            built.policy.require_made_for(env.signature)
        aimless = isinstance(policy, RandomSpec) or (isinstance(built, Checkpoint) and not built.trained)
        if env.hardware and aimless and not getattr(policy, "allow_untrained", False):
            raise UsageError(
                "this would let a random or untrained policy move real hardware; "
                "if you mean it, set `allow_untrained: true` in the policy"
            )
        if env.hardware and policy.type == "openpi" and spec.env.chunk is None:
            raise UsageError(
                "on hardware an openpi policy needs env.chunk: the robot can judge a reply's age, "
                "and show it for approval, only when it gets the reply whole"
            )
        return built


def _loaded(run: RunConfig, policy: CheckpointSpec, env: BatchedEnv, spaces: EnvSpaces) -> Checkpoint:
    stored = Checkpoint.read(Path(run.source_dir, run.checkpoint or Path(str(policy.path)).expanduser()))
    moved = replace(stored, config=stored.config.moved_to(spaces, env.signature, run.spec.connectors))
    if (train := run.spec.train) is None:
        return moved
    if train.normalize_observations and not stored.config.normalize_observations:
        raise UsageError(
            "the checkpoint was trained without normalize_observations, so it can't be turned on now"
        )
    return for_more_training(moved, policy.initial_std)


def _ready_policy(run: RunConfig, pipelines: Pipelines, num_envs: int) -> Policy:
    policy = run.spec.policy
    if isinstance(policy, RandomSpec):
        return RandomPolicy(pipelines.actions, num_envs, run.seed)
    if isinstance(policy, CallableSpec):
        with blamed_on("policy", "target"):
            return CallablePolicy(policy, pipelines.inputs, pipelines.actions, num_envs)
    assert not isinstance(policy, MlpSpec | TorchSpec | CheckpointSpec)
    return make_adapter(policy, pipelines.inputs, pipelines.actions, Path(run.source_dir))
