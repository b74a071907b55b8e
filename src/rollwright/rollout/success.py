"""What makes an episode a success."""

from __future__ import annotations

import logging

from rollwright.envs.interface import read_success
from rollwright.errors import did_you_mean
from rollwright.rollout.episodes import EpisodeResult
from rollwright.rollout.observer import Observer
from rollwright.rollout.spec import SuccessSpec

_log = logging.getLogger(__name__)


class SuccessRule(Observer):
    """Sets each episode's `success`: by the run's rule, or without one as the env's last info says."""

    def __init__(self, spec: SuccessSpec | None = None) -> None:
        self._spec, self._warned = spec, False

    def on_episode(self, episode: EpisodeResult) -> None:
        if self._spec is None:
            episode.success = read_success(episode.info)
        elif self._spec.min_reward is not None:
            reward = episode.reward()
            episode.success = None if reward is None else reward >= self._spec.min_reward
        else:
            key, keys = str(self._spec.info), list(map(str, episode.info))
            if key not in keys and not self._warned:
                self._warned = True
                hint = did_you_mean(key, keys)
                _log.warning(f"success.info: an episode's last info has no {key!r}, only {keys}{hint}")
            episode.success = read_success({"success": episode.info.get(key)})
