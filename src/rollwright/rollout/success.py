"""What makes an episode a success."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollwright.data.arrays import to_host
from rollwright.envs.gpu.host import InfoColumns
from rollwright.envs.interface import Step, is_set, read_success
from rollwright.errors import did_you_mean
from rollwright.rollout.episodes import EpisodeResult
from rollwright.rollout.observer import Observer
from rollwright.rollout.spec import SuccessSpec

_log = logging.getLogger(__name__)
_NOT_COUNTED = (
    "an episode showed a success before its last step, and only the last step counts. "
    "If reaching the goal once is enough, set `success: {when: any}`"
)


class SuccessRule(Observer):
    """Sets each episode's `success`: by the run's rule, or without one as the env's last info says.

    That is also its `outcome`, which stays when a hand's help takes the success away.
    """

    def __init__(self, spec: SuccessSpec | None = None) -> None:
        self._spec = spec or SuccessSpec.model_construct()
        self._has_rule = spec is not None
        self._keys = {self._spec.info} if self._spec.info else {"is_success", "success"}
        self._watched = self._keys | {"set_earlier"}
        self._flagged: dict[int, bool] = {}
        """By slot, where its episode has had the flag: whether it was ever set."""
        # A rule of `when: last` alone says that the user has chosen.
        self._warned = {"when"} if spec and spec.info is None else set()

    def watch(self, step: Step) -> None:
        """Note the flags of a step that is on the host, before the episodes that it ends are judged."""
        infos = step.infos
        if type(infos) is InfoColumns:
            for key in self._keys & infos.columns.keys():
                slots = np.flatnonzero((to_host(infos.columns[key]) == 1) & (step.ticks > 0))
                self._flagged |= dict.fromkeys(slots.tolist(), True)
        elif any(infos) and not all(map(self._watched.isdisjoint, infos)):
            for slot, info in enumerate(infos):
                if not self._watched.isdisjoint(info):
                    self._note(slot, info)

    def on_episode(self, episode: EpisodeResult) -> None:
        spec, flagged = self._spec, self._flagged.pop(episode.slot, None)
        if not (episode.info or self._has_rule) and flagged is None:  # as for most envs
            return
        if episode.cut_short:
            episode.success = False
        elif "success" in episode.label:  # an operator's word outranks any rule
            episode.success = episode.label["success"]
        elif spec.min_reward is not None:
            reward = episode.reward()
            episode.success = None if reward is None else reward >= spec.min_reward
        else:
            last = read_success({"success": episode.info.get(spec.info)} if spec.info else episode.info)
            episode.success = (
                (flagged if last is None else last or bool(flagged)) if spec.when == "any" else last
            )
            if flagged and not episode.success and "when" not in self._warned:
                self._warned.add("when")
                _log.warning(_NOT_COUNTED)
            if episode.success is None and spec.info and "info" not in self._warned:
                self._warned.add("info")
                keys = list(map(str, episode.info))
                hint = did_you_mean(spec.info, keys)
                _log.warning(f"success.info: an episode's last info has no {spec.info!r}, only {keys}{hint}")
        episode.outcome = episode.success
        if episode.assisted:
            episode.success = False

    def _note(self, slot: int, info: Mapping[str, Any]) -> None:
        flags = [info[key] for key in self._keys if info.get(key) is not None]
        if any(map(is_set, flags)) or not self._keys.isdisjoint(info.get("set_earlier", ())):
            self._flagged[slot] = True
        elif flags:
            self._flagged.setdefault(slot, False)
