"""A success rule of the user's choice."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from rollwright.data.arrays import cast, to_host
from rollwright.data.trees import Array, Tree
from rollwright.envs.gpu.host import InfoColumns
from rollwright.envs.interface import BatchedEnv, EnvWrapper, Step
from rollwright.errors import did_you_mean
from rollwright.rollout.returns import RunningReturns
from rollwright.rollout.spec import SuccessSpec

_log = logging.getLogger(__name__)


class JudgeSuccess(EnvWrapper):
    """Writes the rule's verdict as `is_success` into each episode's last info, where everyone looks."""

    def __init__(self, env: BatchedEnv, rule: SuccessSpec) -> None:
        super().__init__(env)
        self._rule, self._warned = rule, False
        self._returns = RunningReturns(env.num_envs)
        self._device_returns: Array = 0.0

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        if seeds is not None:  # the only resets that may cut an episode short
            self._device_returns = 0.0
            for slot in to_host(slots).nonzero()[0].tolist():
                self._returns.take(slot)
        return self.env.reset(slots, seeds)

    def receive(self) -> Step:
        step = self.env.receive()
        if self.device is not None and isinstance(step.infos, InfoColumns):
            step.infos = self._judged_on_device(step, step.infos)
            return step
        if self._rule.min_reward is not None:
            self._returns.add(step)
        if step.ended is not None:
            infos = step.infos = list(step.infos)
            for slot in to_host(step.ended).nonzero()[0].tolist():
                if self._rule.min_reward is None:
                    verdict = self._read(infos[slot])
                else:
                    reward, _ = self._returns.take(slot)
                    verdict = None if reward is None else reward >= self._rule.min_reward
                infos[slot] = {**infos[slot], "is_success": verdict, "success": None}
        return step

    def _read(self, info: Mapping[str, Any]) -> Any:
        key = str(self._rule.info)
        if key not in info and not self._warned:
            self._warned = True
            keys = list(map(str, info))
            _log.warning(
                f"success.info: an episode's last info has no {key!r}, only {keys}{did_you_mean(key, keys)}"
            )
        return info.get(key)

    def _judged_on_device(self, step: Step, infos: InfoColumns) -> InfoColumns:
        """A verdict for every slot, since the host doesn't know which have ended."""
        columns = {
            key: column for key, column in infos.columns.items() if key not in ("is_success", "success")
        }
        if self._rule.min_reward is not None:
            returns = self._device_returns + cast(step.reward, "float64")
            columns["is_success"] = returns >= self._rule.min_reward
            self._device_returns = returns.masked_fill(step.ended, 0.0)
        elif self._rule.info in infos.columns:
            columns["is_success"] = infos.columns[str(self._rule.info)]
        return InfoColumns(columns, infos.slots)
