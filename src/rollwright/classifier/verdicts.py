"""Keeping a classifier's verdict on an episode apart from the env's and the operator's."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from rollwright.classifier.held_out import HeldOut
from rollwright.envs.interface import is_set
from rollwright.vlm.episodic import with_note

_log = logging.getLogger(__name__)
_CORRECTABLE = 3  # of the latest episodes


class Verdicts:
    """`success_key` is the run's `success.info`."""

    def __init__(self, held_out: HeldOut, success_key: str | None) -> None:
        self._held_out = held_out
        self._keys = [success_key] if success_key else ["is_success", "success"]
        self._env_judges = self._stood_in = False
        self._checked = self._false = 0
        self._latest: dict[str, bool | None] = {}  # by label key, where it saw success: whether there was one

    def close(self, info: Mapping[str, Any], seen: bool) -> tuple[dict[str, Any], bool]:
        """An episode's last info with the classifier's verdict, and whether it earns the reward."""
        flags = [info[key] for key in self._keys if info.get(key) is not None]
        said = info.get("operator_label", {}).get("success")
        truth = said if said is not None else is_set(flags[0]) if flags else None
        self._env_judges |= bool(flags) and said is None
        if seen:
            self._count(truth, 1)
            if key := info.get("label_key"):
                self._latest = dict([*self._latest.items(), (key, truth)][-_CORRECTABLE:])
        noted = with_note(info, "classifier_success", seen)
        # An env that judges other episodes leaves this one unknown.
        if truth is None and not self._env_judges:
            noted[self._keys[0]] = seen
            self._warn_of_standing_in()
        return noted, seen if said is None else said

    def correct(self, key: str, success: bool) -> None:
        if self._latest.get(key, success) != success:
            self._count(self._latest[key], -1)
            self._count(success, 1)
            self._latest[key] = success

    def false_successes(self) -> int | None:
        """Of the episodes that it called a success. None until the env or an operator has judged any."""
        return self._false if self._checked or self._env_judges else None

    def _count(self, truth: bool | None, change: int) -> None:
        if truth is False and not self._false:
            _log.warning(
                "the classifier saw a success where the env or the operator saw none, so `reward` overstates "
                "the policy; false_successes counts them. If it was only early, raise reward.hold_s"
            )
        self._checked += change * (truth is not None)
        self._false += change * (truth is False)

    def _warn_of_standing_in(self) -> None:
        if not self._stood_in:
            self._stood_in = True
            _log.warning(
                "only the classifier says whether an episode succeeded, so success_rate is its verdict, "
                f"and a policy that fools it passes. Of its held-out {self._held_out.figures()[1]}"
            )
