"""What differs between two folders besides their results: the files, versions and hardware."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rollwright.compare.runs import Run

UNSET = "not set"
MOST_DEPTH = 12


@dataclass(frozen=True)
class SettingChange:
    key: str
    baseline: str
    candidate: str
    runs: list[str]


def differing_settings(pairs: Mapping[str, tuple[Run, Run]]) -> list[SettingChange]:
    """One entry for each change, with the runs that it touches."""
    found: dict[tuple[str, str, str], list[str]] = {}
    for name, (baseline, candidate) in pairs.items():
        sections = [(_keys(baseline, candidate), _keys(candidate, baseline))]
        before, after = facts([baseline]), facts([candidate])
        if baseline.ours != candidate.ours:  # logs record nothing else
            old, new = (
                {"trainer": ", ".join(sorted(run.trainers)) or "unknown"} for run in (baseline, candidate)
            )
            sections = [(old, new)]
        elif before and after:  # a run that never started has none, which is no change
            sections.append((before, after))
        steps = baseline.usual_steps, candidate.usual_steps
        logs = not (baseline.ours or candidate.ours)  # they have no file to say so
        if logs and all(steps) and not math.isclose(*steps, rel_tol=0.1):
            sections.append(({"last step": f"{steps[0]:,.0f}"}, {"last step": f"{steps[1]:,.0f}"}))
        for old, new in sections:
            for key in sorted(old.keys() | new.keys()):
                if old.get(key) != new.get(key):
                    found.setdefault((key, old.get(key, UNSET), new.get(key, UNSET)), []).append(name)
    return [SettingChange(*change, runs) for change, runs in found.items()]


def facts(runs: Iterable[Run]) -> dict[str, str]:
    """Versions, commit and hardware. Where seeds differ, as on a cluster, each value is named."""
    values: dict[str, set[str]] = {}
    for run in runs:
        for seed in run.seeds:
            for key, value in flatten(seed.facts):
                values.setdefault(key, set()).add(value)
    return {key: ", ".join(sorted(seen)) for key, seen in values.items()}


def flatten(tree: Mapping[str, Any], parents: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Dotted keys, as in an override, with their values as text. Null and [] count as not set."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and len(parents) < MOST_DEPTH:
            yield from flatten(value, (*parents, key))
        elif value is not None and value != []:
            text = value if isinstance(value, str) and _reads_as_text(value) else json.dumps(value)
            yield ".".join((*parents, key)), text


def _keys(run: Run, other: Run) -> dict[str, str]:
    """A section that the other side lacks altogether is one change, not one for each of its keys."""
    spec = run.spec
    alone = {key for key, value in spec.items() if isinstance(value, Mapping) and other.spec.get(key) is None}
    keys = dict(flatten({key: json.dumps(value) if key in alone else value for key, value in spec.items()}))
    if run.key("policy", "type") == "checkpoint":  # it brings those that the run does not list
        for kind in ("observation", "action", "training"):
            if other.key("connectors", kind):
                keys.setdefault(f"connectors.{kind}", "those of the checkpoint")
    return keys


def _reads_as_text(value: str) -> bool:
    """False for the likes of "1" and "true", which need their quotes to differ from 1 and true."""
    return bool(value) and value not in ("true", "false") and not value.lstrip("-").isdecimal()
