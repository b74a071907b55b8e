"""The files of Stable-Baselines3's Monitor: one for each env, with a row for each episode."""

from __future__ import annotations

import re

import numpy as np

from rollwright.events.scan import FileScan, Span, as_points, scan_of
from rollwright.events.tables.columns import Table, plain
from rollwright.events.tables.numbers import Numbers

_STARTED = re.compile(r"t_start\W+([0-9]+(?:\.[0-9]+)?)")
_WINDOW = 100  # episodes, as in its rollout/success_rate


def scan_monitors(tables: list[Table]) -> list[FileScan]:
    """`0.monitor.csv` and `1.monitor.csv` are one curve. Beside them, `eval.monitor.csv` is another."""
    groups: dict[str, list[Table]] = {}
    for table in tables:
        groups.setdefault(re.sub(r"[\d._-]*(monitor)?\.\w+$", "", table.path.name), []).append(table)
    main = min(groups, key=lambda name: ("eval" in name or "test" in name, name), default="")
    return [
        _scan(groups[name], "monitor" if name == main else f"monitor/{name}")
        for name in sorted(groups, key=main.__ne__)
    ]


def _scan(tables: list[Table], prefix: str) -> FileScan:
    """Episodes in the order that they ended. The step is the sum of their lengths so far."""
    starts = [float(found[1]) if (found := _STARTED.search(table.preamble)) else 0.0 for table in tables]
    episodes, doubts, began = [], [], Span()
    for table, start in zip(tables, starts, strict=True):
        numbers = Numbers(table)
        columns = {plain(name): numbers.column(name) for name in table.columns}
        rows = [row for row in range(len(table.lines)) if any(row in column for column in columns.values())]
        for row in rows:
            if not (0 <= columns["l"].get(row, -1) < 1e12 and columns["t"].get(row, -1) >= 0):
                raise table.error(row, "an episode needs its length l and its time t")
        back = np.flatnonzero(np.diff([columns["t"][row] for row in rows]) < 0)
        if len(back):
            rows = rows[back[-1] + 1 :]
            doubts.append(
                f"time starts over in {table.path.name}, so it is read from line {table.lines[rows[0]]} on"
            )
        # A file that ended before another began is left from a run with more envs.
        if rows and (not start or start + columns["t"][rows[-1]] >= max(starts)):
            began.include(start, start)
            episodes += [
                {name: column[row] for name, column in columns.items() if row in column}
                | {"r": columns["r"].get(row, np.nan), "t": start + columns["t"][row]}
                for row in rows
            ]
    episodes.sort(key=lambda episode: episode["t"])
    steps = np.cumsum([episode["l"] for episode in episodes])
    times = np.array([episode.pop("t") for episode in episodes]) * all(starts)
    points = {
        f"{prefix}/{name}": as_points({k: e[name] for k, e in enumerate(episodes) if name in e}, steps, times)
        for name in dict.fromkeys(name for episode in episodes for name in episode)
    }
    if (wins := points.get(f"{prefix}/is_success")) is not None:
        rate = points[f"{prefix}/success_rate"] = wins.copy()
        counts = np.minimum(np.arange(len(wins)) + 1, _WINDOW)
        rate["value"] = np.convolve(wins["value"], np.ones(_WINDOW))[: len(wins)] / counts
    scan = scan_of(tables[0].path, points, doubts)
    if scan.event_times:
        scan.event_times |= began
    return scan
