"""The user's files that a run on another machine needs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rollwright.errors import UsageError
from rollwright.experiment.executors.ray.file_sync import Change, apply_changes
from rollwright.experiment.file.plan import Plan
from rollwright.experiment.output.inputs import policy_paths
from rollwright.learn.algorithms import data_of
from rollwright.results.experiment import PLAN_FILE

MAX_SHIPPED_BYTES = 500 << 20
MAX_SHIPPED_FILES = 20_000


@dataclass(frozen=True)
class Sources:
    files: list[Change]
    programs: list[str]
    """The files that may be executed."""

    def unpack(self, folder: Path) -> None:
        apply_changes(folder, self.files)
        for name in self.programs:
            (folder / name).chmod(0o755)


def pack_sources(plan: Plan) -> Sources:
    """The experiment file's folder, and what its runs name by a relative path, each by its full path."""
    files: dict[Path, int] = {}
    total = 0
    for path in (file for root in {plan.source_dir, *_named_paths(plan)} for file in _files_under(root)):
        if path not in files:
            files[path] = path.stat().st_size
            total += files[path]
        if total > MAX_SHIPPED_BYTES or len(files) > MAX_SHIPPED_FILES:
            raise UsageError(
                f"--ray ships the folder {plan.source_dir}, which holds more than the limit of "
                f"{MAX_SHIPPED_BYTES >> 20} MiB or {MAX_SHIPPED_FILES:,} files (the largest so far is "
                f"{max(files, key=files.__getitem__)}); give the experiment a folder of its own, and name "
                "large files by an absolute path that exists on every node"
            )
    try:
        return Sources(
            [(shipped_name(path), 0, path.read_bytes()) for path in files],
            [shipped_name(path) for path in files if os.access(path, os.X_OK)],
        )
    except OSError as error:
        raise UsageError(f"--ray cannot ship {error.filename}: {error.strerror}") from error


def shipped_name(path: Path) -> str:
    """Keeping the whole path lets `../models/a.onnx` mean the same on a node."""
    return os.path.normpath(path).lstrip("/")


def _named_paths(plan: Plan) -> Iterator[Path]:
    for run in plan.runs.values():
        for written in [
            *policy_paths(run.spec),
            *(entry.path for entry in data_of(run.spec.train) if entry.path),
        ]:
            if not os.path.isabs(os.path.expanduser(written)):
                yield plan.source_dir / written


def _files_under(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
    for parent, folders, files in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if _is_source(Path(parent, name))]
        yield from (
            path for name in files if not name.startswith(".") and (path := Path(parent, name)).is_file()
        )


def _is_source(folder: Path) -> bool:
    """Not hidden, a cache, a Python environment, an experiment's output or a link to above itself."""
    return not (
        folder.name.startswith(".")
        or folder.name == "__pycache__"
        or any(os.path.exists(folder / marker) for marker in ("pyvenv.cfg", "conda-meta"))
        or ((folder / PLAN_FILE).exists() and (folder / "experiment.yaml").exists())
        or any(folder.resolve() == parent.resolve() for parent in folder.parents)
    )
