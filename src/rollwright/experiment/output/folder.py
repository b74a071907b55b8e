"""Taking an output folder: never one that holds other work, and never one that another command writes."""

from __future__ import annotations

import contextlib
import json
import os
import resource
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rollwright.config.writer import as_yaml
from rollwright.errors import UsageError
from rollwright.experiment.file.plan import Plan, RunId
from rollwright.experiment.output.changes import Changes, find_changes
from rollwright.experiment.output.extension import EARLIER, extend
from rollwright.experiment.output.inputs import check_stored_work
from rollwright.files import write_whole, writing
from rollwright.results import locks
from rollwright.results.experiment import PLAN_FILE, read_experiment, read_plan, write_plan
from rollwright.results.folder import RunFolder
from rollwright.results.records import is_draft

MAX_DIFFERENCES = 30
COPY_FILE = "experiment.yaml"


@dataclass(frozen=True)
class Output:
    path: Path
    locks: list[int]
    is_new: bool
    completed: set[RunId]

    def folder(self, run_id: RunId) -> RunFolder:
        return RunFolder.of(self.path, run_id.name, run_id.seed)


@contextlib.contextmanager
def take_output(
    path: Path,
    plan: Plan,
    only: Sequence[RunId] | None,
    resume: bool,
    tell: Callable[[str], None] = lambda message: None,
) -> Iterator[Output]:
    """Hold the whole folder, or with `only` just those runs' folders, and record the plan in it."""
    adds = resume or only is not None
    _check(path, plan, adds, resume)  # before anything is written there, a lock included
    with contextlib.ExitStack() as held:
        descriptors = [held.enter_context(locks.claim(path, shared=only is not None))]
        with locks.taking_turns(path):
            if (changes := _check(path, plan, adds, resume)) is None:
                record_plan(path, plan)
            elif changes.allowed:
                check_stored_work(plan, path, only or plan.run_ids(), lambda warning: None)
                _go_on(path, plan, changes, tell)
            if not (path / COPY_FILE).exists():
                write_whole(path / COPY_FILE, _copy_of(plan))
        _allow_open_files(2 * len(only or ()))
        for run_id in only or ():
            folder = RunFolder.of(path, run_id.name, run_id.seed).path
            descriptors.append(held.enter_context(locks.claim(folder)))
            if not resume and _holds_work(folder):
                raise UsageError(f"{folder} exists and is never overwritten; add --resume to continue it")
        runs = {RunId(run.name, run.seed): run for run in read_experiment(path).runs}
        for run_id in only or runs:
            if runs[run_id].foreign:  # continued, its episodes and checkpoint would pass for this run's
                raise UsageError(f"{runs[run_id].damage}; move that folder away to run {run_id} anew")
        completed = {run_id for run_id, run in runs.items() if run.completed}
        for run_id in completed.intersection(only or runs):  # a kill just after the result leaves one
            runs[run_id].folder.bookmark.unlink(missing_ok=True)
        check_stored_work(plan, path, only or plan.run_ids(), tell)
        yield Output(path, descriptors, changes is None, completed)


def record_plan(path: Path, plan: Plan) -> None:
    specs = {name: (run.spec.seeds, run.spec.model_dump(mode="json")) for name, run in plan.runs.items()}
    digests = {name: run.spec.digest() for name, run in plan.runs.items()}
    write_plan(
        path, plan.name, specs, digests, plan.trials.model_dump() if plan.trials else None, plan.points()
    )


def discard_output(path: Path) -> None:
    """Take back a folder that this command has just made, and in which no run got as far as a step."""
    for name in ("runs", "trials"):
        shutil.rmtree(path / name, ignore_errors=True)
    for name in (COPY_FILE, PLAN_FILE):
        (path / name).unlink(missing_ok=True)


def _check(path: Path, plan: Plan, adds: bool, resume: bool) -> Changes | None:
    """Return how the plan differs from the folder's, or None if the folder is new."""
    if os.path.exists(path) and not path.is_dir():
        raise UsageError(f"{path} is a file, not a folder; choose another --out")
    if not _holds_work(path):
        return None
    stored = read_plan(path)
    if stored is None:
        raise UsageError(f"{path} holds other files, and is never overwritten; choose another --out")
    if not adds:
        raise UsageError(
            f"{path} exists and is never overwritten; add --resume to continue it, or choose another --out"
        )
    changes = find_changes(stored, plan)
    if changes.refused or (changes.allowed and not resume):
        shown = "".join(f"  {change}\n" for change in _first_few(changes.refused or changes.allowed))
        way_out = (
            f"undo the change ({path / COPY_FILE} is what it holds), or choose another --out. "
            "--resume takes more steps, seeds, episodes or runs, and another gate"
            if changes.refused
            else "add --resume to go on with the change, or choose another --out"
        )
        raise UsageError(f"the experiment has changed since {path} was started:\n{shown}{way_out}")
    return changes


def _first_few(changes: list[str]) -> list[str]:
    more = len(changes) - MAX_DIFFERENCES
    return [*changes[:MAX_DIFFERENCES], f"and {more:,} more"] if more > 0 else changes


def _go_on(path: Path, plan: Plan, changes: Changes, tell: Callable[[str], None]) -> None:
    """The file as it was is kept, so that a gate can't be loosened without a trace."""
    notes = extend(path, plan, changes.before)
    if (path / COPY_FILE).exists():
        number = len(list((path / EARLIER).glob("experiment-*.yaml"))) + 1
        with writing(path / EARLIER):
            os.renames(path / COPY_FILE, path / EARLIER / f"experiment-{number}.yaml")
    record_plan(path, plan)
    for note in (*_first_few(changes.allowed), *_first_few(notes)):
        tell(f"note: {note}")


def _holds_work(folder: Path) -> bool:
    try:
        return any(p.name not in locks.LOCK_FILES and not is_draft(p) for p in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}") from error


def _copy_of(plan: Plan) -> str:
    """The file as written, or with overrides a file that has them applied, so that it runs the same alone."""
    if not plan.overrides:
        return plan.document.text
    applied = "".join(f"#   {json.dumps(override)}\n" for override in plan.overrides)
    return f"# Run with these overrides, which are applied below:\n{applied}{as_yaml(plan.document.data)}"


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < count + 256:
        with contextlib.suppress(ValueError, OSError):  # opening will then say what is wrong
            resource.setrlimit(resource.RLIMIT_NOFILE, (count + 256, hard))
