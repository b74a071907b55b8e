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


def differing_settings(pairs: Iterable[tuple[Run, Run]], ours: bool) -> list[SettingChange]:
    """One entry for each change, with the runs that it touches."""
    found: dict[tuple[str, str, str], list[str]] = {}
    for baseline, candidate in pairs:
        sections = [(_keys(baseline.spec, candidate.spec), _keys(candidate.spec, baseline.spec))]
        before, after = facts([baseline]), facts([candidate])
        if before and after:  # a run that never started has none, which is no change
            sections.append((before, after))
        steps = baseline.usual_steps, candidate.usual_steps
        if not ours and all(steps) and not math.isclose(*steps, rel_tol=0.1):  # logs have no file to say so
            sections.append(({"last step": f"{steps[0]:,.0f}"}, {"last step": f"{steps[1]:,.0f}"}))
        for old, new in sections:
            for key in sorted(old.keys() | new.keys()):
                if old.get(key) != new.get(key):
                    found.setdefault((key, old.get(key, UNSET), new.get(key, UNSET)), []).append(
                        candidate.name
                    )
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


def _keys(spec: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, str]:
    """A section that the other side lacks altogether is one change, not one for each of its keys."""
    alone = {key for key, value in spec.items() if isinstance(value, Mapping) and other.get(key) is None}
    return dict(flatten({key: json.dumps(value) if key in alone else value for key, value in spec.items()}))


def _reads_as_text(value: str) -> bool:
    """False for the likes of "1" and "true", which need their quotes to differ from 1 and true."""
    return bool(value) and value not in ("true", "false") and not value.lstrip("-").isdecimal()
