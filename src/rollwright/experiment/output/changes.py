"""How an experiment differs from the one that a folder was started with, and whether it may."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from rollwright.experiment.file.plan import Plan
from rollwright.experiment.file.spec import RunSpec
from rollwright.trials.spec import TrialsSpec

# No stored number depends on these.
_FREE = ("gate", "timeout_s", "startup_timeout_s", "exit_timeout_s", "retries", "resources")
_WORKER_KEYS = ("workers", "worker_timeout_s")  # of an env; nor on these
_MAY_GROW = (("train", "steps"), ("train", "updates"), ("evaluate", "episodes"))


@dataclass(frozen=True)
class Changes:
    before: dict[str, RunSpec]
    """The stored runs."""
    allowed: list[str]
    """Differences with which the stored work can go on."""
    refused: list[str]


def find_changes(stored: Mapping[str, Any], plan: Plan) -> Changes:
    """`stored` is the content of plan.json."""
    specs = {name: _valid(run["spec"]) for name, run in stored["runs"].items()}
    valid = {name: spec for name, spec in specs.items() if spec}
    # With the defaults of the keys that releases have added since.
    before = {name: run["spec"] for name, run in stored["runs"].items()} | _dumped(valid)
    now = _dumped({name: run.spec for name, run in plan.runs.items()})
    grown = now | before | {name: _grown(before[name], now[name]) for name in valid if name in now}

    started, trials = stored.get("trials"), plan.trials.model_dump() if plan.trials else None
    if trials and isinstance(started, dict):
        started = TrialsSpec.model_construct(**started).model_dump(warnings=False)
    of_new_runs = started is None and trials is not None and before.keys().isdisjoint(trials["runs"])
    refused = [
        *_differences(grown, now, "runs"),
        *_differences(started, None if of_new_runs else trials, "trials"),
    ]
    return Changes(valid, list(_differences(before, grown, "runs")), refused)


def _valid(spec: dict[str, Any]) -> RunSpec | None:
    try:
        return RunSpec.model_validate(spec)
    except ValidationError:  # edited, or from a later release; the differences will say where
        return None


def _dumped(specs: Mapping[str, RunSpec]) -> dict[str, Any]:
    return {name: spec.model_dump(mode="json") for name, spec in specs.items()}


def _grown(before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """`before`, with those of the changes that are allowed."""
    grown = before | {key: now[key] for key in _FREE}
    if set(before["seeds"]) <= set(now["seeds"]):
        grown["seeds"] = now["seeds"]
    if before["evaluate"] is None and now["evaluate"]:  # it is too late to evaluate during the training
        grown["evaluate"] = now["evaluate"] | {"every": None}
    for section, key in _MAY_GROW:
        old, new = ((keys[section] or {}).get(key) for keys in (before, now))
        if old and new and new > old:
            grown[section] = before[section] | {key: new}
    if all("own_process" in (keys["train"] or {}) for keys in (before, now)):
        grown["train"] = grown["train"] | {"own_process": now["train"]["own_process"]}
    grown["env"] = _with_workers(before["env"], now["env"])
    old, new = ((keys["evaluate"] or {}).get("env") for keys in (before, now))
    if old and new:
        grown["evaluate"] = grown["evaluate"] | {"env": _with_workers(old, new)}
    return grown


def _with_workers(env: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in env.items() if key not in _WORKER_KEYS}
    return kept | {key: now[key] for key in _WORKER_KEYS if key in now}


def _differences(before: Any, now: Any, key: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for name in {**before, **now}:
            if name in before and name in now:
                yield from _differences(before[name], now[name], f"{key}.{name}")
            else:
                yield f"{key}.{name}: {'added' if name in now else 'removed'}"
    elif before != now:
        yield f"{key}: was {json.dumps(before):.100}, is now {json.dumps(now):.100}"
