"""A run whose policy is a replay, which also decides its episodes' seed and end."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from rollwright.envs.gpu.host import on_host
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError, blamed_on
from rollwright.experiment.file.spec import RunConfig
from rollwright.policies.adapters.replay.player import ReplayEnv, ReplayPolicy
from rollwright.policies.adapters.replay.spec import ReplaySpec
from rollwright.policies.interface import Policy
from rollwright.rollout.evaluation import EpisodeQueue


def with_replay(env: BatchedEnv, run: RunConfig) -> BatchedEnv:
    spec, policy = run.spec, run.spec.policy
    if not isinstance(policy, ReplaySpec):
        return env
    refused = {
        "env.num_envs above 1": env.num_envs > 1,
        "env.workers": spec.env.fixed_workers,
        "env.episode_statistics": spec.env.episode_statistics,
        "prefetch": spec.env.remote and spec.env.kwargs.get("prefetch"),
        "action connectors": spec.connectors.action,
    }
    with blamed_on("policy"):
        for what in filter(refused.get, refused):
            raise UsageError(f"a replay plays each recorded row as it is, in one env; leave out {what}")
        path = Path(run.source_dir, Path(policy.path).expanduser())
        is_arm = bool(spec.env.remote) and "control_hz" in env.signature
        return ReplayEnv(on_host(env), path, policy.episode, spec.env.chunk, is_arm)


def episode_queue(
    env: BatchedEnv, policy: Policy, episodes: int, run_seed: int, done: Collection[int]
) -> EpisodeQueue:
    """Every episode of a replay has the recorded seed, if there is one."""
    if isinstance(policy, ReplayPolicy) and policy.seed is not None:
        return _OneSeed(env, episodes, policy.seed, done)
    return EpisodeQueue(env, episodes, run_seed, done)


class _OneSeed(EpisodeQueue):
    def __init__(self, env: BatchedEnv, episodes: int, seed: int, done: Collection[int]) -> None:
        super().__init__(env, episodes, seed, done)
        self._seed = seed

    def seeds(self, *, first: bool) -> list[int | None]:
        return [self._seed]
