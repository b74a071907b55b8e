"""How many cores may be used."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

SHARE_VARIABLE = "_ROLLWRIGHT_RUN_CORES"
"""Through which an executor tells a run its share. `OMP_NUM_THREADS` won't do, since users set that too."""


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that affinity and the quotas of a container or a service leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _quotas(root))])


def run_cores() -> int:
    """Those of them that are this run's, beside the other runs of `--jobs` or of a cluster's node."""
    cores = usable_cores()
    return min(cores, int(os.environ.get(SHARE_VARIABLE, cores)))


def _quotas(root: Path) -> Iterator[float]:
    """In cores: of this process's control groups and of all above them, in either version of those."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:  # not Linux
        return
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers:
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        for group in (own := Path(path.lstrip("/")), *own.parents):
            with contextlib.suppress(OSError, ValueError):  # out of a container's sight, or `max`
                texts = [(root / mount / group / name).read_text() for name in files]
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    yield quota / period
