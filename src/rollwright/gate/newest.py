"""Which of a task's runs is judged, and what is said about the others."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rollwright.gate.discovery import DATED, LogJob
from rollwright.gate.logged import LoggedRun, read_run

_NAMED_RUNS = 5
_TUNE_TRIAL = re.compile(r"(?<=_[0-9a-f]{5})_[0-9]{5}_[^/]*")  # PPO_Pong_<batch>_<trial>_<settings>
_SEED = re.compile(r"(?<=seed)[-_=]?[0-9]+", re.IGNORECASE)

Wanted = Callable[[str], bool]


@dataclass(frozen=True)
class NamedRun:
    workflow: str
    task: str
    run: LoggedRun
    notes: Sequence[str] = ()
    siblings: Sequence[LoggedRun] = ()
    """The other seeds or trials of its batch, which it does not supersede."""


def newest_runs(job: LogJob, wanted: Wanted) -> list[NamedRun]:
    """The job's newest run. ML-Agents logs each behaviour of a run in its own folder, and all count."""
    newest = _read_whole(job, job.newer_unlogged() or job.runs[-1], wanted)
    if newest.path in job.unlogged:
        cause = f"the newest attempt logged nothing: {newest.path} has no event files"
        newest = replace(newest, faults=[cause], readable=True)
    others = [path for path in reversed(job.runs) if path != newest.path]
    # A run without scalars has no tags to be known by, and must keep the name under which it is expected.
    earlier = (read_run(path, lambda tag: False).trainer_name for path in others)
    trainer = newest.trainer_name or (None if newest.log.tags else next(filter(None, earlier), None))
    workflow = (trainer or job.workflow if job.lone else job.workflow or trainer) or "unknown"
    if trainer == "mlagents" and len(paths := behaviours(job, newest.path)) > 1:
        notes = _left_out([path for path in others if path not in paths], newest.path)
        return [
            NamedRun(workflow, f"{job.task}/{path.name}", _read_whole(job, path, wanted), notes)
            for path in paths
        ]
    siblings = _same_batch(job, newest, others, wanted)
    return [NamedRun(workflow, job.task, newest, _left_out(others, newest.path), siblings)]


def behaviours(job: LogJob, path: Path) -> list[Path]:
    """The folders of the ML-Agents run that `path` is part of. A dated folder is a whole run."""
    if DATED.match(path.name):
        return [path]
    return sorted(run for run in job.runs if run.parent == path.parent and not DATED.match(run.name))


def _read_whole(job: LogJob, path: Path, wanted: Wanted) -> LoggedRun:
    """The run, with the damage and the broken endings of its side folders."""
    run = read_run(path, wanted)
    faults = list(run.faults)
    for folder in job.side_folders:
        if next((parent for parent in folder.parents if parent in job.runs), None) == path:
            side = read_run(folder, wanted)
            is_current = (side.log.last_scalar or 0) >= (run.log.started or 0)
            if not side.readable or (side.log.tags and is_current and not side.log.silent):
                faults += [f"in {folder.relative_to(path)}: {fault}" for fault in side.faults]
    return replace(run, faults=faults)


def _same_batch(job: LogJob, newest: LoggedRun, others: list[Path], wanted: Wanted) -> list[LoggedRun]:
    """The runs whose names differ only in a seed or a trial, and those that ran at the same time."""
    found, began = [], newest.log.started
    for path in others:  # newest first, so that the first gap in time ends the reading
        is_sibling = _batch_name(path) == _batch_name(newest.path)
        if began is None and not is_sibling:
            continue
        run = _read_whole(job, path, wanted)
        if began is not None and run.log.started is not None:
            began = min(began, run.log.started) if (run.log.last_scalar or 0) > began else None
        if is_sibling or (began is not None and run.log.started is not None):
            found.append(run)
    return found


def _batch_name(path: Path) -> str:
    return _SEED.sub("", _TUNE_TRIAL.sub("", path.as_posix()))


def _left_out(others: list[Path], judged: Path) -> list[str]:
    if not others:
        return []
    top = next(parent for parent in judged.parents if all(parent in path.parents for path in others))
    names = ", ".join(path.relative_to(top).as_posix() for path in others[:_NAMED_RUNS])
    more = f" and {len(others) - _NAMED_RUNS} more" if len(others) > _NAMED_RUNS else ""
    return [f"only the newest run is judged, and not {names}{more}; gate a run's own folder to judge it"]
