"""PPO on one core beside the first release: the update alone on three shapes, and end to end.

A profile follows, which shows how much of each training is the env's and the products'.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from benchmarks import train
from benchmarks.figures import FIGURES
from benchmarks.floor import show_floor
from benchmarks.regression import lay_out, one_pass
from benchmarks.rounds import hold_to_cores, report

RELEASE = "5c718a5"
TARGETS = {
    ("update", "CartPole"): 2,
    ("update", "HalfCheetah"): 3.5,
    ("update", "2x256 relu"): 2,
    ("train", "CartPole"): 1.6,
    ("train", "HalfCheetah"): 1.35,
}


def main(passes: int = 4) -> None:
    hold_to_cores(1)
    with tempfile.TemporaryDirectory() as scratch:
        trees = lay_out(RELEASE, Path(scratch))
        for figure in FIGURES:
            if target := TARGETS.get((figure.benchmark, figure.label)):
                shares = [share for _ in range(passes) for share in one_pass(figure, trees)]
                label = f"{figure.benchmark}: {figure.label}, against {RELEASE}"
                report(label, [1] * len(shares), shares, at_least=target)
    for case in train.CASES:
        run = train.ours(case, case.seeds[0])
        print(f"the time of PPO on {case.task}:")
        show_floor(case.task, case.train, run.seconds, run.timers)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
