"""kpi.json, in the form of Isaac Lab's benchmark gate.

It maps each job's name to these keys, with numbers rounded to 4 places:

- `success`, `msg`: the verdict and its causes. For a job with no data, `msg` is `DID_NOT_FINISH`.
- `reasons`, `warnings`: lists, where there are any.
- `run_warnings`: what a Rollwright run warned of while it ran. These don't fail `--strict`.
- `not_judged`: the paths of the task's other runs.
- `interruptions`: a robot's faults, stops and rejections, each with its `cause`, `text` and `count`.
- `<name>`, `<name>_threshold`: the value, null if not measured, and the bound. With both bounds, the upper
  one is under `<name>_upper` and `<name>_upper_threshold`. A tag that is named like another key is under
  `metric:<name>`.
- `<name>_shown`: with a confidence, the limit that the episodes show, which is what the bound is held to.
- `reward_normalized`: 1 + margin / |bound|, which is 1 or more exactly when the bound is met.
- `max_iterations`: from the thresholds file.

`overall` counts `totals`, `successes`, `failures_did_not_finish` and `failures_did_not_pass_thresholds` by
workflow. It has the `timestamp`, the `tag` of --tag, the `skipped` jobs, which have no entry, and under
`not_judged` every run and folder of tables that was left out.
"""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import Any

from rollwright.files import write_json
from rollwright.gate.verdict import Check, JobVerdict, Verdict

DID_NOT_FINISH = "error: training did not finish!"
_LISTS = ("reasons", "warnings", "run_warnings", "not_judged", "interruptions")
_RESERVED = ("success", "msg", "max_iterations", "reward_normalized", *_LISTS)
_COUNTS = ("totals", "successes", "failures_did_not_finish", "failures_did_not_pass_thresholds")


def write_kpi(verdict: Verdict, path: Path, tag: str = "") -> None:
    jobs = [job for job in verdict.jobs if not job.skipped]
    overall: dict[str, Any] = {count: {job.workflow: 0 for job in jobs} for count in _COUNTS}
    for job in jobs:
        failure = "failures_did_not_pass_thresholds" if job.finished else "failures_did_not_finish"
        overall["totals"][job.workflow] += 1
        overall["successes" if job.passed else failure][job.workflow] += 1
    overall |= {"timestamp": datetime.now().astimezone().isoformat(), "tag": tag}
    if skipped := [job.name for job in verdict.jobs if job.skipped]:
        overall["skipped"] = skipped
    if not_judged := [*(run for job in verdict.jobs for run in job.not_judged), *verdict.passed_over]:
        overall["not_judged"] = list(dict.fromkeys(not_judged))
    write_json(path, {**{job.name: _entry(job) for job in jobs}, "overall": overall})


def _entry(job: JobVerdict) -> dict[str, Any]:
    message = "; ".join(job.reasons)
    if not job.finished:
        message = f"{DID_NOT_FINISH} {message}" if job.has_data else DID_NOT_FINISH
    entry: dict[str, Any] = {"success": job.passed, "msg": message}
    entry |= {_key(name): round(value, 4) for name, value in job.metrics.items()}
    lower = {check.name for check in job.checks if check.side == "lower"}
    for check in job.checks:
        key = _key(check.name) + ("_upper" if check.side == "upper" and check.name in lower else "")
        if check.confidence:
            entry.setdefault(key, entry.get(check.name))
            entry[f"{key}_shown"] = None if check.value is None else round(check.value, 4)
        elif check.value is not None:
            entry[key] = round(check.value, 4)
        else:
            entry.setdefault(key, None)
        entry[f"{key}_threshold"] = round(check.bound, 4)
    rewards = [_normalized(check) for check in job.checks if check.name == "reward"]
    if rewards and None not in rewards:
        entry["reward_normalized"] = min(reward for reward in rewards if reward is not None)
    if job.max_iterations is not None:
        entry["max_iterations"] = job.max_iterations
    return entry | {key: list(items) for key in _LISTS if (items := getattr(job, key))}


def _key(name: str) -> str:
    """A tag called `success` must not overwrite the verdict."""
    return f"metric:{name}" if name in _RESERVED else name


def _normalized(check: Check) -> float | None:
    """value / bound for a positive lower bound. For any bound it is 1 or more exactly when that is met."""
    if check.margin is None:
        return None
    ratio = round(min(max(1 + check.margin / (abs(check.bound) or 1), -1e300), 1e300), 4)
    return max(ratio, 1.0) if check.passed else min(ratio, 0.9999)
