"""A run's env and its policy. The env comes first: Isaac Sim must start before torch loads."""

from __future__ import annotations

import random
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from rollwright.connectors.connector import EnvSpaces
from rollwright.envs.gpu.host import on_host
from rollwright.envs.interface import BatchedEnv
from rollwright.envs.making import make_envs
from rollwright.envs.subprocess.workers import WorkerEnvs
from rollwright.errors import UsageError, blamed_on
from rollwright.experiment.file.spec import RunConfig
from rollwright.imports import find_modules_in
from rollwright.policies.adapters.making import make_adapter
from rollwright.policies.agent import Agent, Pipelines
from rollwright.policies.config import PolicyConfig
from rollwright.policies.interface import Policy
from rollwright.policies.saved import Checkpoint
from rollwright.policies.scripted import CallablePolicy, RandomPolicy
from rollwright.policies.spec import CallableSpec, CheckpointSpec, MlpSpec, RandomSpec, TorchSpec
from rollwright.policies.trainable import for_more_training, untrained
from rollwright.recording.video import check_video, try_render
from rollwright.timing.device import device_timing
from rollwright.vlm.assembly import with_vlm


def open_env(run: RunConfig) -> BatchedEnv:
    """The run's env, bare. Nothing has moved yet."""
    find_modules_in(Path(run.source_dir))
    random.seed(run.seed)  # for users' code that draws from the global generators
    np.random.seed(run.seed)
    spec, video = run.spec.env, run.spec.video
    with blamed_on("env"):
        if spec.remote:
            from rollwright.robot.client.slot import RemoteSlot

            env: BatchedEnv = RemoteSlot(
                spec.remote, chunk=spec.chunk, training=run.spec.train is not None, **spec.kwargs
            )
        else:
            if video and not video.cameras and spec.id:
                spec = spec.model_copy(update={"kwargs": {"render_mode": "rgb_array", **spec.kwargs}})
            env = WorkerEnvs(spec) if spec.workers else make_envs(spec, run.seed)
    env.seedable = env.seedable and spec.seedable
    return env


def wrap_env(env: BatchedEnv, run: RunConfig, folder: Path) -> BatchedEnv:
    """Add the task, the reward model and the planner."""
    spec = run.spec
    if env.hardware and run.shares_env:
        with blamed_on("env"):
            raise UsageError("several runs would move this real machine at once; use --jobs 1")
    if env.late_starts and spec.video:
        with blamed_on("env"):
            raise UsageError(
                "video needs each episode's first frame at its reset, which this vector env's NEXT_STEP "
                "autoreset doesn't give; use another autoreset mode, or a single env"
            )
    if spec.video:
        with blamed_on("video"):
            check_video(env, spec.video)
            if spec.train and not spec.env.remote:  # or a broken render() would show only after training
                try_render(on_host(env), spec.video)
    if spec.task:
        for slot in range(env.num_envs):
            env.set_task(slot, spec.task)
    if spec.reward or spec.planner:  # they look at frames on the host
        env = on_host(env)
    with blamed_on("reward" if spec.reward else "planner"):
        return with_vlm(env, spec.reward, spec.planner, spec.task, folder, Path(run.source_dir))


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


def for_evaluation(run: RunConfig, env: BatchedEnv, policy: Checkpoint | Agent) -> tuple[BatchedEnv, Agent]:
    """Evaluation reads every ending, so it runs on the host. A network still computes on its device."""
    if isinstance(policy, Checkpoint):
        policy = policy.agent((run.spec.train and run.spec.train.device) or env.device)
    return on_host(env), policy


def device_timers(run: RunConfig) -> AbstractContextManager[None]:
    wanted = run.spec.device_timing
    return device_timing(nvtx=wanted == "nvtx") if wanted else nullcontext()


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
