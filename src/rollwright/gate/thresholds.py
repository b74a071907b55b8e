"""The thresholds file, in Isaac Lab's form: mode -> key -> bounds.

A job takes the first key that fits: exactly `workflow:task`, exactly `task`, a pattern on `workflow:task`, a
pattern on `task`. A pattern is a key with a metacharacter. It must match the start of the name, and patterns
are tried in the file's order. For our own runs a key is `<run>`, `<run>:seed-<n>` or a sweep's name.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real

from pydantic import Field, TypeAdapter

from rollwright.config.document import Document, read_document
from rollwright.errors import UsageError, did_you_mean
from rollwright.gate.spec import Bound, Thresholds, check_name, misspelling

_METACHARACTERS = frozenset(r".^$*+?{}[]\|()")


class TaskThresholds(Thresholds):
    max_iterations: int | None = Field(None, ge=1)
    """A run that made fewer iterations gets a warning."""


@dataclass(frozen=True)
class ThresholdTable:
    """One mode of a file, under the bounds that hold for every job."""

    entries: Mapping[str, TaskThresholds]
    everywhere: Thresholds
    misspellings: Mapping[str, UsageError]
    """Names that look like misspelt metrics, each with the error to raise unless a log has such a tag."""

    def key_for(self, workflow: str, task: str) -> str | None:
        names = (f"{workflow}:{task}", task)
        patterns = [key for key in self.entries if is_pattern(key)]
        exact = [name for name in names if name in self.entries]
        return next(iter(exact or (key for name in names for key in patterns if re.match(key, name))), None)

    def has_own_key(self, workflow: str, task: str) -> bool:
        return task in self.entries or f"{workflow}:{task}" in self.entries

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


def read_threshold_table(
    path: str | os.PathLike[str] | None,
    mode: str | None,
    lower: Mapping[str, float],
    upper: Mapping[str, float],
) -> ThresholdTable:
    """Every mode of the file is checked, so that a slip in the weekly one shows in today's job."""
    everywhere = Thresholds(lower_thresholds=_given(lower), upper_thresholds=_given(upper))
    misspellings = {name: UsageError(message) for name in (*lower, *upper) if (message := misspelling(name))}
    if path is None:
        if mode is not None:
            raise UsageError("--mode chooses a part of a thresholds file, so it needs --config")
        return ThresholdTable({}, everywhere, misspellings)
    document = read_document(path)
    modes = _modes(document)
    for mode_name, entries in modes.items():
        for key, entry in entries.items():
            for name, side, _ in entry.bounds():
                if message := misspelling(name):
                    misspellings.setdefault(
                        name, document.error((mode_name, key, f"{side}_thresholds", name), message)
                    )
    listed = f"its modes are: {', '.join(modes) or 'none'}"
    if mode is None and len(modes) != 1:
        raise UsageError(f"choose a mode of {os.fspath(path)} with --mode; {listed}")
    if mode is not None and mode not in modes:
        raise UsageError(f"{os.fspath(path)} has no mode {mode!r}{did_you_mean(mode, modes) or ';'} {listed}")
    return ThresholdTable(modes[next(iter(modes)) if mode is None else mode], everywhere, misspellings)


def _modes(document: Document) -> dict[str, dict[str, TaskThresholds]]:
    for mode, entries in document.data.items():
        for place in [(mode,), *((mode, key) for key in (entries if isinstance(entries, dict) else ()))]:
            if place[-1] in TaskThresholds.model_fields:
                raise document.error(place, "expected a mode, under it a task, and under that the thresholds")
    modes = document.validate(TypeAdapter(dict[str, dict[str, TaskThresholds]]))
    for mode, entries in modes.items():
        for key in filter(is_pattern, entries):
            try:
                re.compile(key)
            except (re.error, OverflowError, RecursionError) as error:
                message = f"not a regular expression ({error}); '.*' matches every task"
                raise document.error((mode, key), message) from None
    return modes


def _given(bounds: Mapping[str, float]) -> dict[str, Bound]:
    for name, value in bounds.items():
        try:
            check_name(name)
        except ValueError as error:
            raise UsageError(f"bound {name!r}: {error}") from None
        if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
            raise UsageError(f"bound {name!r}: expected a finite number, got {value!r}")
    return {name: Bound(value=float(value)) for name, value in bounds.items()}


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
