"""What a run changes in its process, put back for a caller that lives on."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from rollwright import timing
from rollwright.policies.networks.precision import allow_tf32
from rollwright.timing.paths import restore as restore_timers

_found_in: dict[str, Path] = {}
"""The top-level modules that runs imported from beside their experiment file, each with that folder."""


@contextmanager
def borrowing_process(source_dir: Path) -> Iterator[None]:
    """Put back the timers, the global random generators, TF32 and the import path."""
    with ExitStack() as undo:
        undo.callback(restore_timers, timing.snapshot())
        undo.callback(timing.reset)
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        undo.enter_context(_keeping_torch_random())
        undo.callback(allow_tf32, False)
        undo.enter_context(_importing_from(source_dir.resolve()))
        yield


@contextmanager
def _keeping_torch_random() -> Iterator[None]:
    if torch := sys.modules.get("torch"):
        with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
            yield
    else:
        yield
        if torch := sys.modules.get("torch"):  # the run imported it, and may have seeded it
            torch.seed()


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Two experiments may each have an `envs.py` beside them, and neither may get the other's."""
    for top in [top for top, home in _found_in.items() if home != folder and _holds(folder, top)]:
        del _found_in[top]
        for name in [name for name in sys.modules if name.partition(".")[0] == top]:
            del sys.modules[name]
    was_on_path, before = str(folder) in sys.path, set(sys.modules)
    try:
        yield
    finally:
        new = set(sys.modules) - before
        _found_in.update({name: folder for name in new if "." not in name and _comes_from(folder, name)})
        if not was_on_path and str(folder) in sys.path:
            sys.path.remove(str(folder))


def _holds(folder: Path, module: str) -> bool:
    return (folder / f"{module}.py").is_file() or (folder / module).is_dir()


def _comes_from(folder: Path, module: str) -> bool:
    spec = getattr(sys.modules[module], "__spec__", None)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(place and Path(place).parent == folder for place in places)
