"""A run's env. It comes before the policy: Isaac Sim must start before torch loads."""

from __future__ import annotations

import random
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from rollwright.classifier.reward import ClassifierReward
from rollwright.classifier.spec import ClassifierSpec
from rollwright.envs.gpu.host import on_host
from rollwright.envs.interface import BatchedEnv
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess.auto import with_auto_workers
from rollwright.envs.subprocess.workers import WorkerEnvs
from rollwright.errors import UsageError, blamed_on
from rollwright.experiment.cores import run_cores
from rollwright.experiment.file.spec import NoEnvSpec, RunConfig, RunSpec
from rollwright.experiment.run.data import open_data
from rollwright.experiment.run.record import check_record
from rollwright.experiment.run.replay import with_replay
from rollwright.imports import find_modules_in
from rollwright.learn.algorithms import acts_in_env
from rollwright.learn.data.env import DatasetEnv
from rollwright.learn.sac.spec import SacSpec
from rollwright.policies.agent import Agent
from rollwright.policies.saved import Checkpoint
from rollwright.recording.video import check_video, try_render
from rollwright.timing.device import device_timing
from rollwright.vlm.assembly import with_vlm

_KWARG_STREAM = 6  # of random numbers; the trainer and the evaluation have those before


def open_env(run: RunConfig, episodes_done: int = 0, use: int = 0) -> BatchedEnv:
    """The run's env, bare. Nothing has moved yet. One for another `use` is made with other seeds."""
    find_modules_in(Path(run.source_dir))
    # Not the run's own: EnvPool gives env i the seed plus i, so runs 1 and 2 would share envs.
    # It changes with a resume, or an env that takes no other seed would repeat its episodes.
    kwarg_seed = int(np.random.default_rng([run.seed, _KWARG_STREAM, episodes_done, use]).integers(2**30))
    seed = kwarg_seed if use else run.seed
    random.seed(seed)  # for users' code that draws from the global generators
    np.random.seed(seed)
    spec, video = run.spec.env, run.spec.video
    if isinstance(spec, NoEnvSpec):
        with blamed_on("train", "data", 0):
            return DatasetEnv(open_data(run), spec.chunk)
    with blamed_on("env"):
        if spec.remote:
            from rollwright.robot.client.slot import RemoteSlot

            env: BatchedEnv = RemoteSlot(
                spec.remote, chunk=spec.chunk, training=acts_in_env(run.spec.train), **spec.kwargs
            )
        else:
            if video and not video.cameras and spec.id:
                spec = spec.model_copy(update={"kwargs": {"render_mode": "rgb_array", **spec.kwargs}})
            env = _local_env(spec, seed, kwarg_seed)
    env.seedable = env.seedable and spec.seedable
    env.alike = env.alike if spec.alike is None else spec.alike
    return env


def _local_env(spec: EnvSpec, seed: int, kwarg_seed: int) -> BatchedEnv:
    if spec.vector == "envpool":  # which by default takes all the machine's cores
        threads = min(spec.num_envs, run_cores())
        spec = spec.model_copy(update={"kwargs": {"num_threads": threads, **spec.kwargs}})
    if spec.fixed_workers:
        return WorkerEnvs(spec, kwarg_seed, run_cores())
    env = make_envs(spec, seed, kwarg_seed)
    return with_auto_workers(env, spec, kwarg_seed, run_cores()) if spec.workers == "auto" else env


def wrap_env(env: BatchedEnv, run: RunConfig, folder: Path) -> BatchedEnv:
    """Add the task, the reward model and the planner."""
    spec = run.spec
    if env.hardware and run.shares_env:
        with blamed_on("env"):
            raise UsageError("several runs would move this real machine at once; use --jobs 1")
    if env.hardware and _inherits_many_envs(spec):
        with blamed_on("evaluate", "env"):
            raise UsageError(
                f"it takes num_envs: {spec.env.num_envs} from `env`, so as many envs would move real "
                "hardware at once; give it a `num_envs` of its own"
            )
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
    check_record(env, spec)
    env = with_replay(env, run)
    if spec.task:
        for slot in range(env.num_envs):
            env.set_task(slot, spec.task)
    if spec.reward or spec.planner or isinstance(spec.train, SacSpec):  # they work on the host
        env = on_host(env)
    reward = spec.reward
    if isinstance(reward, ClassifierSpec):
        with blamed_on("reward"):
            success_key = spec.success.info if spec.success else None
            env = ClassifierReward(env, reward, Path(run.source_dir), success_key)
        reward = None
    with blamed_on("reward" if reward else "planner"):
        return with_vlm(env, reward, spec.planner, spec.task, folder, Path(run.source_dir))


def _inherits_many_envs(spec: RunSpec) -> bool:
    """Whether its env is that of `evaluate.env`, with a `num_envs` that was meant for another."""
    own = spec.evaluate and spec.evaluate.env
    return bool(own and "num_envs" not in own and spec.env.num_envs > 1 and spec.env == spec.evaluation_env)


def for_evaluation(run: RunConfig, env: BatchedEnv, policy: Checkpoint | Agent) -> tuple[BatchedEnv, Agent]:
    """Evaluation reads every ending, so it runs on the host. A network still computes on its device."""
    if isinstance(policy, Checkpoint):
        policy = policy.agent((run.spec.train and run.spec.train.device) or env.device)
    env.use_teleop(run.spec.train is None)  # what was trained is judged on its own
    return on_host(env), policy


def device_timers(run: RunConfig) -> AbstractContextManager[None]:
    wanted = run.spec.device_timing
    return device_timing(nvtx=wanted == "nvtx") if wanted else nullcontext()
