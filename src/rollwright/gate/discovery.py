"""Find the jobs under a path, and the runs of each.

A job is what gets one verdict. A file or a run's folder is the job `<trainer>:<folder>`. A folder of runs is
one job, and a tree `<workflow>/<task>/<run>` has a job `<workflow>:<task>` for each task. An output folder of
ours has a job `<run>:seed-<n>` for each planned run.

Isaac Lab 3.0.0's layout and its run.json are taken from its source, and tested on made-up logs.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import re
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from rollwright.errors import RollwrightError
from rollwright.events.files import event_files, is_event_name
from rollwright.events.formats import TEXT, format_of
from rollwright.events.scan import opening_time
from rollwright.events.tables.files import PROGRESS, SUFFIXES, is_one_run, table_files
from rollwright.gate.ages import age_order, is_past
from rollwright.gate.logged import LoggedRun, read_run
from rollwright.gate.names import DATED, declared_task, family
from rollwright.gate.timers import has_saved_timers
from rollwright.gate.trainers import TRAINERS
from rollwright.results.experiment import RunResults, is_experiment, read_experiment
from rollwright.results.folder import RunFolder
from rollwright.timing.stored import FILE as TIMERS_FILE

_WORKFLOWS = frozenset(trainer.name for trainer in TRAINERS)
_CONTAINERS = ("logs", "log", "runs", "results", "outputs")  # names of no task
_SB3_LOG = re.compile(r"[A-Z]\w*_\d+")
_HPARAMS = re.compile(r"\d+\.\d+")  # the subfolder of torch's add_hparams
# Tools' folders. Their logs are copies, samples or deleted.
_NO_LOGS = re.compile(
    r"\.(git|hg|svn|dvc|tox|nox|zfs|snapshots?|ipynb_checkpoints|stversions|trash.*|.*cache)"
    r"|site-packages|node_modules|__macosx",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class LogJob:
    """One task of another trainer."""

    workflow: str | None
    """None where no folder names it."""
    task: str
    runs: list[Path] = field(default_factory=list)
    """Folders that hold logs, or single files; oldest first. Those of unknown age come before the rest."""
    unlogged: list[Path] = field(default_factory=list)
    """Dated run folders without event files."""
    side_folders: list[Path] = field(default_factory=list)
    """Folders of event files within a run that are part of it, such as those of torch's add_scalars."""
    lone: bool = False
    """The path is one run. `task` is then its own name, and `outer_task` that of the folder it lies in."""
    outer_task: str | None = None
    whole_task: str | None = None
    """Where one folder holds several algorithms or tasks, its name. `task` then names this part."""
    declared_task: str | None = None
    """The task that Isaac Lab wrote into the runs' run.json."""

    def newer_unlogged(self) -> Path | None:
        """A run that is dated after all that logged something."""
        newest = max(filter(is_past, self.unlogged), key=lambda path: path.name, default=None)
        if newest is None or not self.runs:
            return newest or (None if self.runs else max(self.unlogged))
        dates = [found[0] for part in self.runs[-1].parts[-2:] if (found := DATED.match(part))]
        if dates and not is_past(Path(dates[-1])):
            return newest
        return newest if dates and newest.name[: len(dates[-1])] > dates[-1] else None


@dataclass
class Discovery:
    jobs: list[LogJob] = field(default_factory=list)
    own: list[RunResults] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    """Folders of tables that lie among other logs, and are not taken for runs."""


def discover(path: Path) -> Discovery:
    root = Path(os.path.abspath(path))
    if root.is_file():
        job = _job_of(root.parent, root.parent)[1]
        return Discovery([replace(job, runs=[root], declared_task=declared_task(root.parent))])
    if not root.is_dir():
        return Discovery()
    if own := _own_part(root):
        return Discovery(own=own)
    found = Discovery()
    jobs: dict[Path, LogJob] = {}
    dated: list[Path] = []
    timed: list[Path] = []
    tabled: dict[Path, list[Path]] = {}
    logged: dict[Path, LogJob] = {}
    read_tags = functools.cache(lambda folder: read_run(folder, lambda tag: False))
    workflows = _WORKFLOWS
    for folder, subfolders, files in _walk(root):
        if folder == root and not workflows.isdisjoint(subfolders):
            workflows |= set(subfolders) - set(_CONTAINERS)  # what lies beside `rsl_rl/` is a workflow too
        if own := _own_runs(folder, files, subfolders):
            prefix = "" if folder == root else f"{folder.relative_to(root).as_posix()}/"
            found.own += [replace(run, name=prefix + run.name) for run in own]
            subfolders.clear()
        elif any(map(is_event_name, files)):
            outer = next((parent for parent in folder.parents if parent in logged), None)
            if outer and not _is_a_run(folder, outer, read_tags):
                logged[outer].side_folders.append(folder)
            else:
                key, job = _job_of(folder, root, workflows)
                logged[folder] = jobs.setdefault(key, job)
                logged[folder].runs.append(folder)
        elif any(name.lower().endswith(SUFFIXES) for name in files) and (tables := table_files(folder)):
            tabled[folder] = tables
        elif TIMERS_FILE in files and has_saved_timers(folder):
            timed.append(folder)
        if DATED.match(folder.name) and folder != root and not own:
            dated.append(folder)
    # Beside other logs, a table is as likely an export or a summary as a run.
    with_events, holding = set(logged), {parent for folder in logged for parent in folder.parents}
    for folder, tables in tabled.items():
        if not with_events.isdisjoint(folder.parents):
            continue
        key, job = _job_of(folder, root, workflows)
        is_alone = not with_events and not found.own and (folder != root or len(tabled) == 1)
        is_a_run = is_alone or tables[0].name in PROGRESS or job.workflow in workflows
        if is_a_run and folder not in holding and logged.keys().isdisjoint(folder.parents):
            logged[folder] = jobs.setdefault(key, job)
            logged[folder].runs.extend([folder] if is_one_run(tables) else tables)
        else:
            found.passed_over.append(folder)
    holding = {inside for folder in logged for inside in (folder, *folder.parents)}
    for folder in timed:  # timers alone are a run only where no logs lie above or below
        if folder not in holding and logged.keys().isdisjoint(folder.parents):
            key, job = _job_of(folder, root, workflows)
            jobs.setdefault(key, job).runs.append(folder)
            holding.update((folder, *folder.parents))
    for folder in dated:
        key, job = _job_of(folder, root, workflows)
        if folder not in holding and (key in jobs or job.workflow in _WORKFLOWS):
            jobs.setdefault(key, job).unlogged.append(folder)
    for job in jobs.values():
        job.runs.sort(key=age_order)
    found.jobs = [part for key in sorted(jobs) for part in _parts(jobs[key], key == root, read_tags)]
    return found


def lack_of_logs(path: Path) -> str:
    """Why nothing was found there, with the formats of a few files that are."""
    if not path.is_dir():
        return "is no file or folder" if path.exists() else "does not exist"
    kinds: dict[str, str] = {}
    files = (folder / name for folder, _, names in _walk(path) for name in sorted(names))
    for file in itertools.islice(files, 200):
        with contextlib.suppress(OSError):
            if file.is_file() and (kind := format_of(file)) and (kind != TEXT or file.suffix in SUFFIXES):
                kinds.setdefault("a table without a step column" if kind == TEXT else kind, file.name)
    named = "".join(f"; {name} is {kind}" for kind, name in list(kinds.items())[:5])
    return f"holds no event files, and no CSV or JSON-lines log{named}"


def _parts(job: LogJob, is_root: bool, read_tags: Callable[[Path], LoggedRun]) -> list[LogJob]:
    """One job for each task or algorithm among a folder's runs, so that none supersedes another."""
    declared = {run: declared_task(run) for run in (*job.runs, *job.unlogged)}
    tasks = set(declared.values()) - {None}
    job = replace(job, declared_task=next(iter(tasks)) if len(tasks) == 1 else None)
    names = declared if len(tasks) > 1 else {run: family(run) for run in job.runs}
    if len(set(names.values()) - {None}) < 2:
        return [job]
    trainers = (read_tags(run).trainer_name for run in job.runs)
    if len(tasks) < 2 and next(filter(None, trainers), None) not in ("sb3", "cleanrl"):
        return [job]
    names = dict.fromkeys(job.unlogged, names[job.runs[-1]] if job.runs else None) | names
    return [
        replace(
            job,
            task=job.task if name is None else name if is_root or name in tasks else f"{job.task}/{name}",
            runs=[run for run in job.runs if names[run] == name],
            unlogged=[run for run in job.unlogged if names[run] == name],
            whole_task=job.task,
            declared_task=name if name in tasks else job.declared_task,
        )
        for name in sorted(set(names.values()), key=str)
    ]


def _job_of(folder: Path, root: Path, workflows: Set[str] = _WORKFLOWS) -> tuple[Path, LogJob]:
    """Read `<workflow>/<task>/<run>` from the bottom up. Return the job's folder, and the job."""
    if folder.parent.name == ".summary":  # Sample Factory's `<run>/.summary/<policy>`
        folder = folder.parent.parent
    run = folder.parent if _is_inside_a_run(folder) else folder
    task = run if run.parent.name in workflows and not DATED.match(run.name) else run.parent
    workflow = task.parent.name if task.parent.name in workflows or root in task.parent.parents else None
    if task.is_relative_to(root) and run != root:
        return task, LogJob(workflow, task.name)
    if ".summary" in root.parts[-2:]:
        name = folder.name
    else:
        name = root.parent.name if root.name == "summaries" else root.name
    return root, LogJob(workflow, name, lone=True, outer_task=task.name if workflow else None)


def _is_inside_a_run(folder: Path) -> bool:
    """rl_games' `<run>/summaries`, Stable-Baselines3's `<run>/PPO_1` and ML-Agents' `<run>/<behavior>`."""
    task = folder.parent.parent
    workflow = None if task.name in _CONTAINERS else task.parent.name
    if _SB3_LOG.fullmatch(folder.name) and (workflow == "sb3" or DATED.match(folder.parent.name)):
        return True
    return folder.name == "summaries" or workflow == "mlagents"


def _is_a_run(folder: Path, outer: Path, read_tags: Callable[[Path], LoggedRun]) -> bool:
    """Tell a run below a stray event file from a part of the run `outer`."""
    if DATED.match(folder.name) or folder.name == "summaries":
        return True
    if _HPARAMS.fullmatch(folder.name):
        return False
    if read_tags(folder).trainer_name:
        return True
    tags, before = read_tags(folder).log.tags, read_tags(outer).log
    is_later = max(map(opening_time, event_files(folder)), default=0) > (before.last_scalar or math.inf)
    return is_later and (not tags or not tags.keys().isdisjoint(before.tags))


def _walk(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Top-down, through links, each folder once."""

    def refuse(error: OSError) -> None:
        raise RollwrightError(f"cannot read {error.filename}, which may hold a newer run: {error.strerror}")

    seen = {root.resolve()}
    for name, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder, fresh = Path(name), []
        for child in sorted(subfolders, key=lambda child: ((folder / child).is_symlink(), child)):
            real = (folder / child).resolve()
            if not _NO_LOGS.fullmatch(child) and real not in seen and real not in folder.resolve().parents:
                seen.add(real)
                fresh.append(child)
        subfolders[:] = fresh
        yield folder, subfolders, files


def _own_part(root: Path) -> list[RunResults]:
    """The runs under `DIR/runs`, `DIR/runs/<run>` or `DIR/runs/<run>/seed-<n>`."""
    for inside in (root, *root.parents[:2]):
        if inside.name == "runs" and _is_ours(inside.parent):
            return [
                run for run in read_experiment(inside.parent).runs if run.folder.path.is_relative_to(root)
            ]
    return []


def _own_runs(folder: Path, files: list[str], subfolders: list[str]) -> list[RunResults]:
    """The runs of an output folder, or a run's folder that was copied out of one."""
    if ("runs" in subfolders or "plan.json" in files) and _is_ours(folder):
        return read_experiment(folder).runs
    if "result.json" not in files or not _is_versioned(folder / "result.json"):
        return []
    run = RunFolder(folder)
    result = run.read_result() or {}
    name, seed, spec = result.get("name", folder.parent.name), result.get("seed", 0), result.get("spec")
    return [RunResults(str(name), seed, run, result, spec if isinstance(spec, dict) else {})]


def _is_ours(folder: Path) -> bool:
    """Other tools write a plan.json or a result.json too."""
    stored = (folder / "plan.json", *folder.glob("runs/*/seed-*/result.json"))
    return is_experiment(folder) and any(map(_is_versioned, stored))


def _is_versioned(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b'"format_version"' in file.read(1 << 16)
    except OSError:
        return False
