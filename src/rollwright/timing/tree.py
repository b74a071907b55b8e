"""A snapshot as plain text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rollwright.text import printable
from rollwright.timing.summary import TimerStats

_HOST = ("calls", "total", "share", "self", "mean", "p50", "p99")
_DEVICE = ("device total", "device self", "device mean")


def format_duration(ms: float) -> str:
    """About three digits, in the unit that suits."""
    value, unit = (ms * 1e3, "us") if ms < 0.9995 else (ms, "ms") if ms < 999.5 else (ms / 1e3, "s")
    return f"{value:.{2 if value < 9.995 else 1 if value < 99.95 else 0}f} {unit}"


def format_tree(timers: Mapping[str, TimerStats]) -> str:
    """One row a timer, children under their parent and the largest first. `share` is of all timed time."""
    if not timers:
        return "no timers ran"
    order = list(tree_order(timers))
    whole_ms = sum(timers[path].total_ms for path, _, depth in order if depth == 0)
    on_device = any(stats.device for stats in timers.values())
    rows = [["timer", *_HOST, *(_DEVICE if on_device else ())]]
    for path, parent, depth in order:
        stats, label = timers[path], "  " * depth + printable(path.removeprefix(f"{parent}/"))
        share = f"{stats.total_ms / whole_ms:.1%}" if whole_ms else "-"
        row = [label, f"{stats.count:,}", format_duration(stats.total_ms), share]
        row += map(format_duration, (stats.self_ms, stats.mean_ms, stats.p50_ms, stats.p99_ms))
        if device := stats.device:
            row += map(format_duration, (device.total_ms, device.self_ms, device.mean_ms))
        elif on_device:
            row += ["-"] * len(_DEVICE)
        rows.append(row)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


def tree_order(timers: Mapping[str, TimerStats]) -> Iterator[tuple[str, str, int]]:
    """Each path with its parent and depth: children under their parent, and the largest first."""
    children: dict[str, list[str]] = {}
    for path in sorted(timers, key=lambda path: timers[path].total_ms):
        parent = path.rpartition("/")[0]
        while parent and parent not in timers:  # still open, so it has no statistics yet
            parent = parent.rpartition("/")[0]
        children.setdefault(parent, []).append(path)
    # Not recursion: a timed recursive function nests as deep as Python allows.
    waiting = [(path, "", 0) for path in children.pop("", ())]
    while waiting:
        path, parent, depth = waiting.pop()
        yield path, parent, depth
        waiting += [(child, path, depth + 1) for child in children.pop(path, ())]
