"""How long our import and our command take to start, against a bare Python."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.rounds import interleave, report, seconds

BARE, TIMING, HELP = "python -c pass", "import rollwright.timing", "rollwright --help"


def start(*command: str) -> float:
    # With bytecode cached, as after any install: the warm-up round writes it.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment))


def main() -> None:
    costs = interleave(
        {
            BARE: partial(start, sys.executable, "-c", "pass"),
            TIMING: partial(start, sys.executable, "-c", TIMING),
            HELP: partial(start, str(Path(sys.executable).with_name("rollwright")), "--help"),
        },
        rounds=21,
    )
    report(f"start of `{TIMING}` / a bare Python", costs[TIMING], costs[BARE], at_most=4)
    report(f"start of `{HELP}` / a bare Python", costs[HELP], costs[BARE], at_most=15)
    print("  " + ", ".join(f"{name} {statistics.median(cost) * 1e3:.0f} ms" for name, cost in costs.items()))


if __name__ == "__main__":
    main()
