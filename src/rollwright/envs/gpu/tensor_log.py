"""A simulator's `extras["log"]`, summed on its device. Importing this loads torch."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch


class TensorLog:
    """Each entry's mean over the steps that had it, named as rsl_rl names it."""

    def __init__(self) -> None:
        self._on_device: dict[tuple[str, ...], torch.Tensor] = {}  # one sum for all entries of a step
        self._totals: defaultdict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()

    def add(self, extras: Mapping[str, Any]) -> None:
        by_device: defaultdict[torch.device, dict[str, torch.Tensor]] = defaultdict(dict)
        for key, value in (extras.get("log") or {}).items():
            if isinstance(value, torch.Tensor) and value.numel():
                by_device[value.device][key] = value.float().mean() if value.ndim else value
            elif isinstance(value, Real):
                self._totals[key] += float(value)
            else:
                continue
            self._counts[key] += 1
        for entries in by_device.values():
            values, keys = torch.stack(list(entries.values())).double(), tuple(entries)
            earlier = self._on_device.get(keys)
            self._on_device[keys] = values if earlier is None else earlier + values.to(earlier.device)

    def take(self) -> dict[str, float]:
        """The means since the last call. This waits for the device."""
        for keys, sums in self._on_device.items():
            for key, total in zip(keys, sums.tolist(), strict=True):
                self._totals[key] += total
        means = {
            key if "/" in key else f"Episode/{key}": total / self._counts[key]
            for key, total in self._totals.items()
        }
        for gathered in (self._on_device, self._totals, self._counts):
            gathered.clear()
        return means
