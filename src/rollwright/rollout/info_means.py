"""The means of chosen keys of the env's infos, over the steps that have them."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rollwright.data.arrays import cast, is_tensor, namespace, to_host
from rollwright.data.trees import Array
from rollwright.envs.gpu.host import InfoColumns
from rollwright.envs.info_keys import EARLIER_TICKS, numbers_in
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import did_you_mean
from rollwright.rollout.episodes import EpisodeResult
from rollwright.rollout.observer import Observer, Transition

_log = logging.getLogger(__name__)
_MOST_NAMED = 20


class InfoMeans(Observer):
    """Sums each key slot by slot. A simulator's sums stay on its device until they are taken."""

    def __init__(self, env: BatchedEnv, keys: Sequence[str]) -> None:
        env.request_info(keys)
        self._keys, self._unseen = keys, set(keys)
        self._others: set[str] = set()
        self._sums: defaultdict[int, dict[str, tuple[float, int]]] = defaultdict(dict)
        self._columns: dict[str, tuple[Array, Array]] = {}

    def on_transition(self, transition: Transition) -> None:
        infos, ticks = transition.step.infos, transition.step.ticks
        if type(infos) is InfoColumns:
            self._add_columns(infos.columns, ticks > 0)
            return
        for slot, (info, ran) in enumerate(zip(infos, ticks.tolist(), strict=True)):
            if not (info and ran):
                continue
            sums = self._sums[slot]
            for numbers in (*info.get(EARLIER_TICKS, ()), numbers_in(info, self._keys)):
                for key, number in numbers.items():
                    total, count = sums.get(key, (0.0, 0))
                    sums[key] = total + number, count + 1
            if self._unseen:
                self._unseen -= sums.keys()
                self._note_others(info)

    def take(self) -> dict[str, float]:
        """By stat name, over all slots since the last call."""
        parts = list(self._sums.values())
        parts.append({key: (float(s.sum()), int(n.sum())) for key, (s, n) in self._columns.items()})
        self._sums, self._columns = defaultdict(dict), {}
        totals = {key: [part[key] for part in parts if key in part and part[key][1]] for key in self._keys}
        return {f"Info/{key}": _mean(found) for key, found in totals.items() if found}

    def warn_of_unseen(self) -> None:
        others = sorted(self._others)
        for key in sorted(self._unseen):
            hint = did_you_mean(key, others) or f"; they had {others[:_MOST_NAMED]}"
            _log.warning(f"env.info_keys: no step's info had {key!r}{hint}")

    def _note_others(self, info: Mapping[str, Any]) -> None:
        if len(self._others) < 50 * _MOST_NAMED:
            self._others.update(map(str, info))

    def _add_columns(self, columns: Mapping[str, Array], ran: Array) -> None:
        for key in columns.keys() & self._keys:
            if columns[key].ndim > 1:  # refused, unless each row is one number
                numbers_in({key: columns[key][0]}, [key])
            values = cast(columns[key] if is_tensor(ran) else to_host(columns[key]), "float64").reshape(-1)
            total, count = self._columns.get(key, (0.0, 0))
            self._columns[key] = total + namespace(values).where(ran, values, 0.0), count + ran * 1
        if self._unseen:
            self._unseen -= columns.keys()
            self._note_others(columns)


class EpisodeInfoMeans(InfoMeans):
    """For an evaluation, which is on the host. Each line gets its own means, so a resume loses none."""

    def on_episode(self, episode: EpisodeResult) -> None:
        slot = episode.slot
        sums = self._sums.pop(slot, {})
        for key, (totals, counts) in self._columns.items():
            sums[key] = totals.item(slot), counts.item(slot)
            totals[slot] = counts[slot] = 0
        episode.notes["info"] = {key: {"mean": s / n, "steps": n} for key, (s, n) in sums.items() if n}


def info_metrics(lines: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> dict[str, float | None]:
    """Over the steps of all these episodes. None for a key that no step had, or that was not finite."""
    metrics: dict[str, float | None] = {}
    for key in keys:
        found = [one for line in lines if (one := line.get("info", {}).get(key))]
        known = found and all(one["mean"] is not None for one in found)
        mean = _mean([(one["mean"] * one["steps"], one["steps"]) for one in found]) if known else math.nan
        metrics[f"Info/{key}"] = mean if math.isfinite(mean) else None
    return metrics


def _mean(sums: Sequence[tuple[float, int]]) -> float:
    return sum(total for total, _ in sums) / sum(count for _, count in sums)
