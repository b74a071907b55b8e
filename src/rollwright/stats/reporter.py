"""The reporter, and what it asks of a writer."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from types import MappingProxyType
from typing import Any, Protocol, Self

from rollwright.stats.summary import Accumulator, Aggregation, StatsSummary


class StatsWriter(Protocol):
    """A writer may also have `open(category)`, `add_property(category, name, value)` and `close()`."""

    def write_stats(self, category: str, stats: Mapping[str, StatsSummary], step: int) -> None: ...


class StatsReporter:
    """Gathers the stats of one category, from any thread, until `write_stats` hands them to the writers."""

    def __init__(self, category: str, writers: Iterable[StatsWriter] = ()) -> None:
        self.category = category
        self._writers = list(writers)
        self._gathered: dict[str, Accumulator] = {}
        self._gathering = threading.RLock()
        self._writing = threading.RLock()  # apart, so that a slow writer holds up no `add_stat`
        self._closed = False
        for writer in self._writers:
            if isinstance(writer, type) or not callable(getattr(writer, "write_stats", None)):
                raise TypeError(f"expected a writer, an object with write_stats, got {writer!r}")
        try:
            self._tell_writers("open", category)
        except BaseException:
            self.close()
            raise

    def add_stat(self, key: str, value: Any, aggregation: Aggregation = Aggregation.AVERAGE) -> None:
        """Add a number, or each number of a list, an array or a tensor."""
        numbers, aggregation = _numbers(key, value), Aggregation(aggregation)
        if not numbers:
            return
        with self._gathering:
            self._check_open()
            if (gathered := self._gathered.get(key)) is None:
                gathered = self._gathered[key] = Accumulator(aggregation)
            if gathered.aggregation is not aggregation:
                raise ValueError(
                    f"stat {key!r} is being gathered as {gathered.aggregation}, not {aggregation}"
                )
            for number in numbers:
                gathered.add(number)

    def set_stat(self, key: str, value: Any) -> None:
        """Replace what was gathered under `key` by one number."""
        if len(numbers := _numbers(key, value)) != 1:
            raise ValueError(f"stat {key!r}: expected one number, got {len(numbers)}")
        latest = Accumulator(Aggregation.MOST_RECENT)
        latest.add(numbers[0])
        with self._gathering:
            self._check_open()
            self._gathered[key] = latest

    def add_property(self, name: str, value: Any) -> None:
        """Give the writers, now, something that has no step, such as the hyperparameters."""
        self._check_open()
        self._tell_writers("add_property", self.category, name, value)

    def write_stats(self, step: int) -> None:
        """Write what was gathered since the last call, and start afresh. A key with no values is left out."""
        step = operator.index(step)
        with self._writing:
            with self._gathering:
                self._check_open()
                gathered, self._gathered = self._gathered, {}
            if gathered:
                stats = MappingProxyType({key: values.summary() for key, values in gathered.items()})
                self._tell_writers("write_stats", self.category, stats, step)

    def close(self) -> None:
        """Close the writers. Stats gathered since the last report have no step, and are not written."""
        with self._writing:
            if not self._closed:
                self._closed = True
                self._tell_writers("close")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"the reporter {self.category!r} is closed")

    def _tell_writers(self, method: str, *arguments: object) -> None:
        """Every writer is told, in order, even if one raises; the error comes afterwards."""
        with self._writing, ExitStack() as calls:
            for writer in reversed(self._writers):
                if hasattr(writer, method):
                    calls.callback(getattr(writer, method), *arguments)


def _numbers(key: str, value: Any) -> list[float]:
    if not isinstance(key, str) or not key:
        raise TypeError(f"a stat's key must be text that is not empty, got {key!r}")
    if type(value) is float:
        return [value]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [number for item in value for number in _numbers(key, item)]
    if not hasattr(value, "__float__"):  # float() alone would take "3"
        raise TypeError(f"stat {key!r}: expected a number, got {type(value).__name__}")
    return [float(value)]
