"""The thresholds file, in Isaac Lab's form: mode -> key -> bounds."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pydantic import Field, TypeAdapter

from rollwright.config.document import read_document
from rollwright.errors import UsageError, did_you_mean
from rollwright.gate.spec import Bound, Thresholds, check_name

_METACHARACTERS = frozenset(r".^$*+?{}[]\|()")


class TaskThresholds(Thresholds):
    max_iterations: int | None = Field(None, ge=1)
    """A run that made fewer iterations gets a warning."""


@dataclass(frozen=True)
class Rules:
    """One mode of a file, under the bounds that hold for every job."""

    entries: Mapping[str, TaskThresholds] = field(default_factory=dict)
    everywhere: Thresholds = field(default_factory=Thresholds)

    def key_for(self, workflow: str, task: str) -> str | None:
        names = (f"{workflow}:{task}", task)
        patterns = [key for key in self.entries if is_pattern(key)]
        exact = (name for name in names if name in self.entries)
        return next(exact, None) or next(
            (key for name in names for key in patterns if re.match(key, name)), None
        )

    def thresholds(self, key: str | None) -> TaskThresholds:
        entry = TaskThresholds() if key is None else self.entries[key]
        sides = ("lower_thresholds", "upper_thresholds")
        return entry.model_copy(
            update={side: getattr(entry, side) | getattr(self.everywhere, side) for side in sides}
        )

    def names(self) -> set[str]:
        return {name for entry in (self.everywhere, *self.entries.values()) for name, _, _ in entry.bounds()}


def is_pattern(key: str) -> bool:
    return not _METACHARACTERS.isdisjoint(key)


def as_key(name: str) -> str:
    """The key that matches this name and no other."""
    return "".join(f"\\{c}" if c in _METACHARACTERS else c for c in name) + "$" if is_pattern(name) else name


def read_mode(path: str | os.PathLike[str], mode: str | None) -> dict[str, TaskThresholds]:
    """Every mode is checked, so that a slip in the weekly one shows in today's job."""
    document = read_document(path)
    for name, entries in document.data.items():
        for key in (name, *(entries if isinstance(entries, dict) else ())):
            if key in TaskThresholds.model_fields:
                place = (name,) if key == name else (name, key)
                raise document.error(
                    place, "expected a mode, under it a task, and only under that the thresholds"
                )
    modes = document.validate(TypeAdapter(dict[str, dict[str, TaskThresholds]]))
    for name, entries in modes.items():
        for key in filter(is_pattern, entries):
            try:
                re.compile(key)
            except (re.error, OverflowError, RecursionError) as error:
                raise document.error(
                    (name, key), f"not a regular expression ({error}); '.*' matches all"
                ) from None
    listed = f"its modes are: {', '.join(modes) or 'none'}"
    if mode is None and len(modes) != 1:
        raise UsageError(f"choose a mode of {os.fspath(path)} with --mode; {listed}")
    if mode is not None and mode not in modes:
        raise UsageError(f"{os.fspath(path)} has no mode {mode!r}{did_you_mean(mode, modes) or ';'} {listed}")
    return modes[next(iter(modes)) if mode is None else mode]


def given_bounds(lower: Mapping[str, float], upper: Mapping[str, float]) -> Thresholds:
    sides: list[dict[str, Bound]] = []
    for bounds in (lower, upper):
        sides.append({})
        for name, value in bounds.items():
            try:
                check_name(name)
            except ValueError as error:
                raise UsageError(f"bound {name!r}: {error}") from None
            if isinstance(value, bool) or not abs(value) < 1e308:
                raise UsageError(f"bound {name!r}: expected a finite number, got {value!r}")
            sides[-1][name] = Bound(value=float(value))
    return Thresholds(lower_thresholds=sides[0], upper_thresholds=sides[1])


def parse_bounds(option: str, texts: Iterable[str]) -> dict[str, float]:
    """Read `NAME=X`. A tag may hold `=`, a number can't."""
    bounds = {}
    for text in texts:
        name, _, number = (part.strip() for part in text.rpartition("="))
        if not name or name.endswith(("<", ">")):
            raise UsageError(f"{option} expects NAME=NUMBER, such as reward=100, got {text!r}")
        if name in bounds:
            raise UsageError(f"{option} names {name!r} twice")
        try:
            bounds[name] = float(number)
        except ValueError:
            raise UsageError(f"{option} {text}: {number!r} is not a number") from None
    return bounds
