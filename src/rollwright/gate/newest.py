"""Which of a task's runs is judged, and what is said about the others.

The newest run is the one that last opened a log. It replaces earlier attempts, such as `PPO_1` before
`PPO_2`, but not the other seeds or trials of its batch. Those are held to the same bounds, and each that
would fail gives a warning.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rollwright.events.clock import is_plausible
from rollwright.gate.ages import age_order
from rollwright.gate.discovery import LogJob
from rollwright.gate.logged import LoggedRun, read_run
from rollwright.gate.names import DATED, batch_and_member

_NAMED_RUNS = 5

Wanted = Callable[[str], bool]


@dataclass(frozen=True)
class NamedRun:
    workflow: str
    task: str
    run: LoggedRun
    notes: Sequence[str] = ()
    siblings: Sequence[tuple[LoggedRun, str]] = ()
    """The runs that it does not supersede, each with the words for why."""
    others: Sequence[Path] = ()
    """All the task's runs that are not judged."""


def each_run(job: LogJob, wanted: Wanted) -> list[NamedRun]:
    """Each run by itself, named by where it lies in the task's folder."""
    alone = [replace(job, runs=[path], unlogged=[]) for path in job.runs]
    alone += [replace(job, runs=[], unlogged=[path]) for path in job.unlogged]
    named = [one for part in alone for one in newest_runs(part, wanted)]
    top = Path(os.path.commonpath([one.run.path.parent for one in named]))
    if job.lone and len(named) == 1:
        return named
    if len(named) == 1 and top.name != job.task and top.parent.name == job.task:  # as in `<run>/summaries`
        top = top.parent
    workflow = next((one.workflow for one in named if one.run.log.tags), named[0].workflow)
    return [
        NamedRun(
            one.workflow if one.run.log.tags else workflow,
            f"{job.task}/{one.run.path.relative_to(top).as_posix()}",
            one.run,
        )
        for one in named
    ]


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
        others = [path for path in others if path not in paths]
        notes = _left_out(others, newest.path)
        return [
            NamedRun(
                workflow, f"{job.task}/{path.name}", _read_whole(job, path, wanted), notes, others=others
            )
            for path in paths
        ]
    batch = _same_batch(job, newest, others, wanted)
    siblings = [(run, "is of the same batch") for run in batch]
    undated = [path for path in others if all(path != run.path for run in batch) and not age_order(path)[0]]
    siblings += [
        (_read_whole(job, path, wanted), "has no times or a wrong clock, so it may be the newest")
        for path in undated
    ]
    return [NamedRun(workflow, job.task, newest, _left_out(others, newest.path), siblings, others)]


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
    found, began = [], newest.log.started if is_plausible(newest.log.started or 0) else None
    batch, member = batch_and_member(newest.path)
    members = {member}  # a later run of a seed replaces the earlier
    for path in others:  # newest first, so that the first gap in time ends the reading
        its_batch, member = batch_and_member(path)
        if is_sibling := its_batch == batch and member not in members:
            members.add(member)
        if began is None and not is_sibling:
            continue
        run = _read_whole(job, path, wanted)
        is_dated = is_plausible(run.log.started or 0) and is_plausible(run.log.last_scalar or 0)
        if began is not None and run.log.started is not None and is_dated:
            began = min(began, run.log.started) if (run.log.last_scalar or 0) > began else None
        if is_sibling or (began is not None and is_dated):
            found.append(run)
    return found


def _left_out(others: list[Path], judged: Path) -> list[str]:
    if not others:
        return []
    top = next(parent for parent in judged.parents if all(parent in path.parents for path in others))
    names = ", ".join(path.relative_to(top).as_posix() for path in others[:_NAMED_RUNS])
    more = f" and {len(others) - _NAMED_RUNS} more" if len(others) > _NAMED_RUNS else ""
    return [f"only the newest run is judged, and not {names}{more}; --all judges each"]
