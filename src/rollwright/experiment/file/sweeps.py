"""A run's `sweep`, expanded to named points."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import math
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rollwright.config.document import Document
from rollwright.config.parser import MAX_DEPTH
from rollwright.experiment.file.names import MAX_NAME_BYTES

Keys = tuple[str, ...]
Point = dict[Keys, Document]

_KEY = re.compile(r'"([^"]+)"|([^."/]*/[^."]*(?:\.[^."]+)?|[^."]+)')  # `timing/step.p99_ms` is one key
_NAMEABLE = re.compile(r"[\w.+-]{0,39}\w")


@dataclass(frozen=True)
class Sweep:
    """Every combination of one point from each axis. A list is a sweep with a single axis."""

    document: Document
    axes: list[list[Point]]

    @property
    def size(self) -> int:
        return math.prod(len(axis) for axis in self.axes)

    @property
    def keys(self) -> set[Keys]:
        return {keys for axis in self.axes for point in axis for keys in point}

    def expand(self, run: str) -> dict[str, Document]:
        """Each point's keys as a layer to put over the run, by the name of the run that it makes."""
        if not self.axes:
            return {run: self._layer({})}
        labels = _shortest_labels(self.keys)
        choices = itertools.product(*(enumerate(axis, 1) for axis in self.axes))
        names, layers = [], []
        for choice in choices:
            parts = [_describe(point, number, labels) for number, point in choice]
            names.append(f"{run}-{','.join(parts)}")
            layers.append(self._layer({keys: value for _, point in choice for keys, value in point.items()}))
        too_long = any(len(name.encode()) > MAX_NAME_BYTES for name in names)
        if too_long or len({name.casefold() for name in names}) < len(names):
            names = [f"{run}-{number}" for number in range(1, len(names) + 1)]
        return dict(zip(names, layers, strict=True))

    def values_in(self, layer: Document) -> dict[str, Any]:
        """What one of those layers sets, by dotted key."""
        values, data = {}, layer.data
        for keys in sorted(self.keys):
            with contextlib.suppress(KeyError, TypeError):  # a listed point may leave a key out
                values[".".join(keys)] = functools.reduce(operator.getitem, keys, data)
        return values

    def _layer(self, point: Point) -> Document:
        layer = self.document.with_value((), {}, self.document.root.origin)
        for keys in sorted(point, key=len):  # `env` before `env.num_envs`
            layer = layer.with_value(keys, point[keys])
        return layer


def read_sweep(sweep: Document) -> Sweep:
    """A mapping of keys to lists is a grid; a list of mappings names its points one by one."""
    data = sweep.data
    if data is None or data == {}:
        return Sweep(sweep, [])
    if isinstance(data, dict):
        axes = [_axis(keys, values) for keys, values in dict(_leaves(sweep, ())).items()]
    elif isinstance(data, list) and data:
        axes = [[_listed_point(sweep.at(index)) for index in range(len(data))]]
    else:
        raise sweep.error((), "expected a grid such as {train.gamma: [0.9, 0.99]}, or a list of points")
    for axis in axes:
        seen = set()
        for point in axis:
            values = json.dumps(sorted((keys, value.data) for keys, value in point.items()), sort_keys=True)
            if values in seen:
                raise next(iter(point.values()), sweep).error((), "this point is in the sweep twice")
            seen.add(values)
    return Sweep(sweep, axes)


def split_keys(dotted: str) -> Keys:
    return tuple(quoted or plain for quoted, plain in _KEY.findall(dotted))


def _leaves(document: Document, above: Keys) -> Iterator[tuple[Keys, Document]]:
    """`train.gamma: x` and `train: {gamma: x}` are the same."""
    for key, value in document.data.items():
        keys = (*above, *split_keys(key))
        if keys == above or len(keys) > MAX_DEPTH:
            raise document.error((key,), f"expected from 1 to {MAX_DEPTH} keys, with dots between them")
        if keys[0] == "sweep":
            raise document.error((key,), "a sweep can't hold another")
        if isinstance(value, dict) and value:
            yield from _leaves(document.at(key), keys)
        else:
            yield keys, document.at(key)


def _axis(keys: Keys, values: Document) -> list[Point]:
    data = values.data
    if not isinstance(data, list) or not data:
        raise values.error((), "expected a list of the values to try")
    if keys == ("seeds",):
        raise values.error((), "seeds need no sweep: put this list under the run's own `seeds`")
    return [{keys: values.at(index)} for index in range(len(data))]


def _listed_point(point: Document) -> Point:
    if not isinstance(point.data, dict):
        raise point.error((), "expected keys and values, such as {train.gamma: 0.9, env.num_envs: 4}")
    return dict(_leaves(point, ()))


def _shortest_labels(swept: set[Keys]) -> dict[Keys, str]:
    """The last key of each path, with as many before it as tell it from the others."""
    labels = {}
    for keys in swept:
        unique = (n for n in range(1, len(keys)) if all(o[-n:] != keys[-n:] for o in swept if o != keys))
        labels[keys] = re.sub(r"[^\w.]", "_", ".".join(keys[-next(unique, len(keys)) :]))
    return labels


def _describe(point: Point, number: int, labels: dict[Keys, str]) -> str:
    """`gamma=0.9`. A value that can't be part of a folder's name gives way to its number in the list."""
    parts = []
    for keys, document in point.items():
        items = value if isinstance(value := document.data, list) else [value]
        text = "x".join(item if isinstance(item, str) else json.dumps(item) for item in items)
        parts.append(f"{labels[keys]}={text}" if _NAMEABLE.fullmatch(text) else f"{labels[keys]}@{number}")
    return ",".join(parts) or "base"
