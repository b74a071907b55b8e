"""From the `reward:` and `planner:` keys to a wrapped env."""

from __future__ import annotations

from pathlib import Path

from rollwright.envs.interface import BatchedEnv
from rollwright.vlm.spec import PlannerSpec, RewardSpec


def with_vlm(
    env: BatchedEnv,
    reward: RewardSpec | None,
    planner: PlannerSpec | None,
    task: str | None,
    folder: Path,
    source_dir: Path,
) -> BatchedEnv:
    """Wrap `env` in what the run asks for. `folder` is the run's; models and modules are found from `source_dir`."""
    if reward is None and planner is None:
        return env
    raise NotImplementedError
