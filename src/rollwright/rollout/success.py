"""A success rule of the user's choice."""

from __future__ import annotations

from collections.abc import Sequence

from rollwright.data.arrays import to_host
from rollwright.data.trees import Array, Tree
from rollwright.envs.interface import BatchedEnv, EnvWrapper, Step
from rollwright.rollout.returns import RunningReturns
from rollwright.rollout.spec import SuccessSpec


class JudgeSuccess(EnvWrapper):
    """Writes the rule's verdict as `is_success` into each episode's last info, where everyone looks."""

    def __init__(self, env: BatchedEnv, rule: SuccessSpec) -> None:
        super().__init__(env)
        self._rule = rule
        self._returns = RunningReturns(env.num_envs)

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        if seeds is not None:  # the only resets that may cut an episode short
            for slot in to_host(slots).nonzero()[0].tolist():
                self._returns.take(slot)
        return self.env.reset(slots, seeds)

    def receive(self) -> Step:
        step = self.env.receive()
        if self._rule.min_reward is not None:
            self._returns.add(step)
        if step.ended is not None:
            infos = step.infos = list(step.infos)
            for slot in to_host(step.ended).nonzero()[0].tolist():
                if self._rule.min_reward is None:
                    verdict = infos[slot].get(str(self._rule.info))
                else:
                    reward, _ = self._returns.take(slot)
                    verdict = None if reward is None else reward >= self._rule.min_reward
                infos[slot] = {**infos[slot], "is_success": verdict, "success": None}
        return step
