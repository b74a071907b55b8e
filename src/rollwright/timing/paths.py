"""The process's tree of timer paths, which all threads and tasks record into."""

from __future__ import annotations

import os
from _thread import RLock  # threading's own, without the cost of importing it

from rollwright.timing.summary import TimerStats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any, Protocol

    class Observer(Protocol):
        """Sees each timed block while it is among `observers`. Times are `perf_counter` seconds."""

        def begin(self, node: TimerNode) -> Any: ...
        def end(self, node: TimerNode, begun: Any, start: float, end: float) -> None: ...
        def flush(self) -> None: ...


MAX_PATHS = 10_000
OVERFLOW = "(other)"
FOLD_AT = 1024

observers: list[Observer] = []
_lock = RLock()  # re-entrant, as a signal handler may take a snapshot


class Durations:
    """Any thread appends seconds to `recent`, with no lock; `fold` moves them into the statistics."""

    __slots__ = ("folded", "recent")

    def __init__(self) -> None:
        self.recent: list[float] = []
        self.folded: TimerStats | None = None

    def add(self, seconds: float) -> None:
        self.recent.append(seconds)
        if len(self.recent) >= FOLD_AT:
            self.fold()

    def fold(self) -> TimerStats | None:
        with _lock:
            before = self.folded
            if taken := self.recent[:]:
                count, after = len(taken), TimerStats.from_seconds(taken).merged(before)
                # No call from here on, so no signal handler runs: Ctrl+C can't lose or double a duration.
                if self.folded is before:
                    del self.recent[:count]  # what other threads appended meanwhile stays
                    self.folded = after
            return self.folded

    def copy(self) -> Durations:
        other = Durations()
        other.recent, other.folded = self.recent[:], self.folded
        return other

    def clear(self) -> None:
        self.recent.clear()
        self.folded = None


class TimerNode(Durations):
    """One path, with its durations on the host. Nodes are never removed, as open timers point at them."""

    __slots__ = ("children", "device", "name", "path")

    def __init__(self, name: str, path: str) -> None:
        super().__init__()
        self.name = name
        self.path = path
        self.children: dict[str, TimerNode] = {}
        self.device = Durations()

    def child(self, name: str) -> TimerNode:
        with _lock:
            if name not in self.children and len(_nodes) >= MAX_PATHS:
                if self.name == OVERFLOW:
                    return _UNLISTED  # its time is already in this node's
                name = OVERFLOW
            if name not in self.children:
                node = TimerNode(name, f"{self.path}/{name}" if self.path else name)
                _nodes.append(node)
                self.children[name] = node
            return self.children[name]


ROOT = TimerNode("", "")
_UNLISTED = TimerNode(OVERFLOW, OVERFLOW)
_nodes: list[TimerNode] = []


def snapshot() -> dict[str, TimerStats]:
    """The statistics so far by path, from all threads. A block counts once it has ended."""
    for observer in observers[:]:
        observer.flush()
    return _by_path([(node, node, node.device) for node in _nodes[:]])


def lazy_snapshot() -> Callable[[], dict[str, TimerStats]]:
    """The `snapshot` of this moment, worked out only if it is asked for. That is most of its cost."""
    for observer in observers[:]:
        observer.flush()
    with _lock:
        kept = [(node, node.copy(), node.device.copy()) for node in _nodes[:] if node.recent or node.folded]
    return lambda: _by_path(kept)


def _by_path(durations: Sequence[tuple[TimerNode, Durations, Durations]]) -> dict[str, TimerStats]:
    """From each node with its durations on the host and on a device."""
    with _lock:
        host = {node: stats for node, own, _ in durations if (stats := own.fold())}
        device = {node: stats for node, _, own in durations if (stats := own.fold())}
        timers = {}
        for node in sorted(host, key=lambda node: node.path.split("/")):
            timers[node.path] = stats = _with_self_time(node, host)
            stats.device = _with_self_time(node, device) if node in device else None
        return timers


def _with_self_time(node: TimerNode, folded: dict[TimerNode, TimerStats]) -> TimerStats:
    own = folded[node]
    inside_ms = sum(folded[child].total_ms for child in node.children.values() if child in folded)
    self_ms = max(own.total_ms - inside_ms, 0.0)  # concurrent tasks can add up to more than their parent
    return TimerStats(own.count, own.total_ms, self_ms, own.min_ms, own.max_ms, own.histogram.copy())


def reset() -> None:
    """Forget all durations. A block that is open now counts whole when it ends."""
    for observer in observers[:]:
        observer.flush()
    with _lock:
        for node in _nodes:
            node.clear()
            node.device.clear()


def restore(timers: Mapping[str, TimerStats]) -> None:
    """Add a stored snapshot to the live timers, so that a resumed run goes on counting."""
    with _lock:
        for path, stats in timers.items():
            node = ROOT
            for name in path.split("/"):
                node = node.child(name)
            node.folded = stats.merged(node.folded)
            if stats.device:
                node.device.folded = stats.device.merged(node.device.folded)


def _after_fork() -> None:
    global _lock
    _lock = RLock()  # a thread that the child doesn't have may hold the old one
    observers.clear()  # the trace file and the CUDA context are the parent's


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
