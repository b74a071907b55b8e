"""Each timed block on a timeline, in the Trace Event format that Perfetto opens."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

from rollwright.files import FORMAT_VERSION, write_whole
from rollwright.timing.paths import TimerNode, observers

MAX_EVENTS = 100_000

Track = tuple[int, str]  # a thread's or a task's identity, and its name
Block = tuple[TimerNode, Track, float, float]


@contextmanager
def tracing(path: str | os.PathLike[str], max_events: int = MAX_EVENTS) -> Iterator[None]:
    """Write a trace of the timers inside to `path`, also after an exception.

    Past `max_events` blocks it holds the first half and the last half, and marks the gap.
    """
    if max_events < 2:
        raise ValueError(f"max_events must be 2 or more, got {max_events}")
    target, trace = Path(path).absolute(), _Trace(max_events)
    write_whole(target, trace.to_json())  # a path that can't be written fails now, not after the work
    observers.append(trace)
    try:
        yield
    finally:
        if trace in observers:  # not in a forked child
            observers.remove(trace)
            write_whole(target, trace.to_json())


class _Trace:
    def __init__(self, max_events: int) -> None:
        self._origin = perf_counter()
        self._lock = threading.RLock()
        self._room_in_first = max_events // 2
        self._first: list[Block] = []
        self._last: deque[Block] = deque(maxlen=max_events - self._room_in_first)
        self._seen = 0

    def begin(self, node: TimerNode) -> Track:
        # Tasks overlap on one thread, and the blocks of one track must nest: each task gets its own.
        asyncio = sys.modules.get("asyncio")
        loop = asyncio._get_running_loop() if asyncio and hasattr(asyncio, "current_task") else None
        if asyncio and loop and (task := asyncio.current_task(loop)):
            return id(task), task.get_name()
        return threading.get_ident(), threading.current_thread().name

    def end(self, node: TimerNode, begun: Track, start: float, end: float) -> None:
        with self._lock:
            half = self._first if self._seen < self._room_in_first else self._last
            half.append((node, begun, start, end))
            self._seen += 1

    def flush(self) -> None:
        """Nothing here is read by a snapshot."""

    def to_json(self) -> str:
        with self._lock:
            blocks = [*self._first, *self._last]
            dropped = self._seen - len(blocks)
        text = ",\n".join(json.dumps(event, separators=(",", ":")) for event in self._events(blocks, dropped))
        about = json.dumps({"format_version": FORMAT_VERSION, "dropped_events": dropped})
        return f'{{"traceEvents": [\n{text}\n], {about[1:]}\n'

    def _events(self, blocks: list[Block], dropped: int) -> Iterator[dict[str, Any]]:
        pid = os.getpid()
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": "rollwright"}}
        tracks: dict[Track, int] = {}
        for node, track, start, end in sorted(blocks, key=lambda block: (block[2], -block[3])):
            if track not in tracks:
                tracks[track] = tid = pid + len(tracks)
                yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": track[1]}}
            begin_ns, end_ns = self._nanoseconds(start), self._nanoseconds(end)
            times = {"ts": begin_ns / 1e3, "dur": (end_ns - begin_ns) / 1e3}  # microseconds
            yield {"ph": "X", "name": node.name, "cat": node.path, "pid": pid, "tid": tracks[track], **times}
        if dropped:
            gap = self._nanoseconds(self._first[-1][3]) / 1e3
            yield {
                "ph": "i",
                "s": "g",
                "name": f"{dropped:,} blocks left out",
                "pid": pid,
                "tid": pid,
                "ts": gap,
            }

    def _nanoseconds(self, time: float) -> int:
        return round((time - self._origin) * 1e9)
