"""Imports that happen on first use: optional libraries and users' own code."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rollwright.errors import UsageError, did_you_mean

UNIMPORTABLE = "<python>"
"""In a target, stands for the module of a callable that no import finds, such as a lambda."""
_lent: dict[str, Any] = {}


def require(module: str, extra: str) -> Any:
    """Import a library that an extra brings, or say in one line how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{error.name} is not installed; in Rollwright's checkout run: pip install '.[{extra}]'"
        ) from error


def find_modules_in(folder: Path) -> None:
    """Let targets name the modules in `folder`, as a script finds those beside it."""
    entry = str(folder.resolve())
    if entry not in sys.path:
        sys.path.insert(0, entry)
        importlib.invalidate_caches()


@contextmanager
def lending(callables: Mapping[str, Any]) -> Iterator[None]:
    """Meanwhile these targets name these callables, in every thread of this process."""
    _lent.update(callables)
    try:
        yield
    finally:
        for target in callables:
            del _lent[target]


def import_target(target: str) -> Any:
    """Return the callable that `module:name` names. Errors inside the user's module pass unchanged."""
    if target in _lent:
        return _lent[target]
    module, _, names = target.partition(":")
    if module == UNIMPORTABLE or (
        module == "__main__" and not hasattr(sys.modules[module], names.split(".")[0])
    ):
        raise UsageError(
            f"target {target!r} belongs to the script or notebook that called rollwright.run, and only its "
            "name is stored. To use it in another process or a checkpoint, define it at the top of a module"
        )
    if not all(part.isidentifier() for part in [*module.split("."), *names.split(".")]):
        raise UsageError(f"expected a target of the form 'module:name', got {target!r}")
    if "__main__" in module.split(".")[1:]:
        raise UsageError(f"target {target!r} names a package's program, which an import would run")
    try:
        found: Any = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"target {target!r}: no module {error.name!r} beside the experiment or robot file; "
            "elsewhere, put its folder on PYTHONPATH"
        ) from None
    for name in names.split("."):
        if not hasattr(found, name):
            raise UsageError(f"target {target!r}: {name!r} is not defined{did_you_mean(name, dir(found))}")
        found = getattr(found, name)
    if not callable(found):
        raise UsageError(f"target {target!r} is a {type(found).__name__}, not a function or a class")
    return found


def call_target(found: Callable[..., Any], target: str, kwargs: Mapping[str, Any]) -> Any:
    """Call it with the file's `kwargs`. A wrong keyword is the file's fault; other errors pass unchanged."""
    try:
        return found(**kwargs)
    except TypeError:
        try:
            inspect.signature(found).bind(**kwargs)
        except TypeError as mismatch:
            raise UsageError(f"the kwargs don't fit {target!r}: {mismatch}") from None
        except ValueError:
            pass  # a built-in without a signature
        raise
