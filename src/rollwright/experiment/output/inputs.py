"""The user's files that a run was made with, so that a resume can tell when they have changed."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rollwright.errors import UsageError
from rollwright.experiment.file.plan import Plan, RunId
from rollwright.experiment.file.spec import RunSpec
from rollwright.files import FORMAT_VERSION, WriteError, write_json
from rollwright.policies.saved import LAST, checkpoint_file
from rollwright.results.experiment import read_experiment
from rollwright.results.folder import RunFolder
from rollwright.results.records import read_record


def policy_paths(spec: RunSpec) -> list[str]:
    """The policy's files and folders, and a success classifier's, as written."""
    written = (getattr(spec.policy, key, None) for key in ("path", "vec_normalize", "weights"))
    return [path for path in (*written, getattr(spec.reward, "path", None)) if isinstance(path, str)]


def record_inputs(folder: RunFolder, spec: RunSpec, source_dir: Path) -> None:
    """Call as a run starts. Once it has stored work, the record stays that of its first start."""
    if not has_work(folder) and (digests := _digests(spec, source_dir)):
        with contextlib.suppress(WriteError):  # a full disk, which the run will report
            write_json(folder.inputs, {"format_version": FORMAT_VERSION, "sha256": digests})


def check_stored_work(plan: Plan, path: Path, run_ids: Sequence[RunId], warn: Callable[[str], None]) -> None:
    """Refuse to go on from work that another policy did, and warn where other code did it."""

    def folder(run_id: RunId) -> RunFolder:
        return RunFolder.of(path, run_id.name, run_id.seed)

    completed = {RunId(run.name, run.seed) for run in read_experiment(path).runs if run.completed}
    anew = {run_id for run_id in run_ids if run_id not in completed and not has_work(folder(run_id))}
    for run_id in plan.run_ids():
        for source, what in plan.needs_of(run_id).items():
            if source in anew and has_work(folder(run_id)):
                redone = "trained" if what == "checkpoint" else "recorded"
                raise UsageError(
                    f"{source} would be {redone} anew, but {run_id} was made with its earlier {what}; "
                    f"delete {folder(run_id).path} too"
                )
    users: dict[str, list[RunId]] = {}
    for run_id in run_ids:
        for name in _changed_code(folder(run_id), plan.runs[run_id.name].spec, plan.source_dir):
            users.setdefault(name, []).append(run_id)
    for name, (first, *others) in users.items():
        runs = f"{first} and {len(others):,} more" if others else first
        warn(
            f"warning: {name} has changed since {runs} started. What is stored was made by the earlier "
            "code, and is kept; delete a run's folder to run it anew"
        )


def _changed_code(folder: RunFolder, spec: RunSpec, source_dir: Path) -> list[str]:
    """The modules that differ from those of the run's stored work. Refuses a policy file that does.

    Code is often mended between a crash and its resume, but other weights are another policy.
    """
    before = (read_record(folder.inputs) or {}).get("sha256") if has_work(folder) else None
    if not isinstance(before, dict):
        return []
    changed = [name for name, now in _digests(spec, source_dir).items() if before.get(name, now) != now]
    if weights := [name for name in changed if name in policy_paths(spec)]:
        raise UsageError(
            f"{weights[0]} has changed since {folder.path} was made with it; restore the file, "
            "delete that folder to run it anew, or choose another --out"
        )
    return changed


def has_work(folder: RunFolder) -> bool:
    recorded = (folder.dataset / "data").exists()  # an episode is there before its line
    return recorded or folder.episodes.exists() or (folder.checkpoint / LAST).exists()


def _digests(spec: RunSpec, source_dir: Path) -> dict[str, str]:
    stems = [module.replace(".", "/") for module in _modules(spec.model_dump(mode="json"))]
    places = {name: [source_dir / name] for stem in stems for name in (f"{stem}.py", f"{stem}/__init__.py")}
    for written in policy_paths(spec):
        path = source_dir / os.path.expanduser(written)
        places[written] = [checkpoint_file(path, spec.checkpoint_to_load), path / "model.safetensors"]
    digests = {}
    for name, paths in places.items():
        for path in filter(os.path.isfile, paths):
            with contextlib.suppress(OSError):  # the run will report it
                status = path.stat()
                digests[name] = _digest(path, status.st_ino, status.st_ctime_ns, status.st_size)
                break
    return digests


@functools.cache
def _digest(path: Path, *stamp: int) -> str:
    """Fifty runs of one large model read it once."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _modules(keys: Any) -> Iterator[str]:
    """Of each `module:name` in a run's keys."""
    if isinstance(keys, list):
        for item in keys:
            yield from _modules(item)
    elif isinstance(keys, dict):
        for key, value in keys.items():
            if key in ("id", "target", "setup", "scorer") and isinstance(value, str) and ":" in value:
                yield value.partition(":")[0]
            elif key != "kwargs":
                yield from _modules(value)
