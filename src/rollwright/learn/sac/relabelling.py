"""Taking an operator's corrections to the episodes that the replay already has."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rollwright.envs.interface import BatchedEnv
from rollwright.learn.sac.segments import CORRECTED, Ending, Segment, joined

_CORRECTABLE = 3  # the latest episodes; a robot's server takes a correction to no earlier one


class Relabelling:
    """Keeps the latest episodes, and gives each again whose label has changed."""

    def __init__(self, env: BatchedEnv) -> None:
        self._env = env
        self._playing: list[Segment] = []  # an env with an operator has one slot
        self._first: dict[str, list[Segment]] = {}
        """By key, each as it was played."""
        self._latest: dict[str, Segment] = {}
        """Each one's end, as the replay has it now."""

    def note(self, segments: Iterable[Segment]) -> None:
        """Those that the replay is given, in their order."""
        for segment in segments if self._env.has_operator else ():
            if segment.slot != CORRECTED:
                self._playing = [segment] if segment.starts else [*self._playing, segment]
                if segment.key:
                    self._first = dict([*self._first.items(), (segment.key, self._playing)][-_CORRECTABLE:])
            if segment.key in self._first:
                self._latest = {k: v for k, v in self._latest.items() if k in self._first}
                self._latest[segment.key] = segment

    def take(self, ask: bool) -> list[Segment]:
        """The corrected episodes, each to replace its earlier self. `ask` is as for `env.corrections`."""
        corrected = []
        for key, label in (self._env.corrections(self._first, ask) if self._first else {}).items():
            if _contradicts(label, self._latest[key]):
                corrected.append(relabelled(joined(self._first[key]), label))
        self.note(corrected)
        return corrected


def relabelled(episode: Segment, label: Mapping[str, Any]) -> Segment:
    """`episode` is whole, and as it was played."""
    if label.get("void"):
        return replace(episode, slot=CORRECTED, ending=Ending.VOID, success=False)
    rewards, ending, success = episode.rewards.copy(), episode.ending, label["success"]
    if "reward" in label:  # the verdict is the reward
        rewards[-1], ending = label["reward"], Ending.TERMINATED if success else ending
    elif episode.success and not success:
        rewards[-1] = np.nan  # it may be the prize for a success that was none
    return replace(episode, slot=CORRECTED, ending=ending, success=success, rewards=rewards)


def _contradicts(label: Mapping[str, Any], end: Segment) -> bool:
    if end.ending == Ending.VOID:
        return False
    pays_otherwise = "reward" in label and label["reward"] != end.rewards[-1]
    return bool(label.get("void") or label.get("success", end.success) != end.success or pays_otherwise)
