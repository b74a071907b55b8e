"""The working tree beside a commit, on our side of each ratio of `make bench`. Exits 1 on a loss.

The two trees take turns round by round. Rounds are added until a median's 95% interval lies on one side of
the tolerance. A figure that is not settled in time is `in doubt`, and judged by its median. Exit 2 means that
it could not measure.

No peer runs: they would be the same for both trees, and cancel. Where a ratio has us on both sides, that
ratio is compared, so a cheaper start can worsen it. Training and `--jobs` are shortened, to fit more rounds.
`batches` follows the state of the C allocator, by up to a quarter; set MALLOC_MMAP_THRESHOLD_ and
MALLOC_TRIM_THRESHOLD_ high to remove that. `robot` runs only when it is named, and is never judged.
"""

from __future__ import annotations

import argparse
import compileall
import contextlib
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from scipy.stats import binom

from benchmarks import figures
from benchmarks.figures import FIGURES, Figure

ROOT = Path(__file__).parents[1]
FOLDERS = ("src", "benchmarks")
LOG = "stderr.txt"  # in each tree; shown on a failure
UNJUDGED = "robot"  # its costs are a scheduler's, and far below a tick
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
PASS_S = 3.0  # for the rounds of one figure in one pair of processes


def lay_out(commit: str, folder: Path) -> tuple[Path, Path]:
    """The commit, and a copy of the working tree: alike in disk, length of path and cached bytecode."""
    old, new = folder / "old", folder / "new"
    archive = subprocess.run(["git", "archive", commit, *FOLDERS], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        fail(f"cannot unpack {commit!r}")
    old.mkdir()
    subprocess.run(["tar", "-x"], cwd=old, input=archive.stdout, check=True)
    for name in FOLDERS:
        shutil.copytree(ROOT / name, new / name, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(folder, quiet=1)
    return old, new


def fail(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


@contextlib.contextmanager
def started(figure: Figure, tree: Path) -> Iterator[subprocess.Popen[str]]:
    with (
        (tree / LOG).open("w") as log,
        subprocess.Popen(
            [sys.executable, "-P", figures.__file__, str(FIGURES.index(figure))],
            cwd=tree,
            env={**os.environ, **ONE_THREAD, "PYTHONPATH": f"{tree / 'src'}{os.pathsep}{tree}"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        yield process


def one_pass(figure: Figure, trees: Sequence[Path]) -> list[float]:
    """Rounds of new cost / old cost. Each pass has new processes, as one may be lucky all its life."""

    def ask(process: subprocess.Popen[str]) -> None:
        print(file=process.stdin, flush=True)

    def hear(process: subprocess.Popen[str]) -> float:
        if not (line := process.stdout.readline()):
            tree = trees[process is new]
            fail(f"{(tree / LOG).read_text()}The {tree.name} tree failed {figure.benchmark}: {figure.label}")
        return float(line)

    with started(figure, trees[0]) as old, started(figure, trees[1]) as new:
        for process in (old, new):
            hear(process)
        if not figure.timed:
            ask(old)
            ask(new)
            return [hear(new) / hear(old)]
        ratios, end = [], time.monotonic() + PASS_S
        while time.monotonic() < end:
            for order in ((old, new), (new, old)):
                costs = {}
                for process in order:
                    ask(process)
                    costs[process] = hear(process)
                ratios.append(costs[new] / costs[old])
        return ratios


def interval(ratios: Sequence[float]) -> tuple[float, float]:
    """Holds the true median with 95% confidence, whatever the noise's shape. That takes six rounds."""
    rank = int(binom.ppf(0.025, len(ratios), 0.5))
    ordered = sorted(ratios)
    return (ordered[rank - 1], ordered[-rank]) if rank else (0, math.inf)


def in_doubt(figure: Figure, passes: Sequence[Sequence[float]], limit: float) -> bool:
    """A timed figure is settled when two passes or more put its whole interval on one side of the limit."""
    if not figure.timed:  # one pass clears it, and three condemn it
        return not passes or (len(passes) < 3 and not passes[0][0] <= limit)
    low, high = interval([ratio for ratios in passes for ratio in ratios])
    return len(passes) < 2 or low <= limit < high


def measure(
    chosen: Sequence[Figure], trees: Sequence[Path], limit: float, minutes: float
) -> dict[Figure, list[list[float]]]:
    """A pass of every figure, and then always of the one in doubt that has had the least time."""
    passes: dict[Figure, list[list[float]]] = {figure: [] for figure in chosen}
    spent_s = dict.fromkeys(chosen, 0.0)
    while doubtful := [figure for figure in chosen if in_doubt(figure, passes[figure], limit)]:
        figure, start = min(doubtful, key=spent_s.__getitem__), time.monotonic()
        if passes[figure] and sum(spent_s.values()) >= 60 * minutes:
            break
        passes[figure].append(one_pass(figure, trees))
        spent_s[figure] += time.monotonic() - start
        print(f"{sum(spent_s.values()):4.0f} s  {figure.benchmark}: {figure.label}", file=sys.stderr)
    return passes


def show(figure: Figure, passes: Sequence[Sequence[float]], limit: float) -> bool:
    """Print the figure's line, and return whether it is a loss."""
    ratios = [ratio for ratios in passes for ratio in ratios]
    median, (low, high) = statistics.median(ratios), interval(ratios)
    lost = figure.benchmark != UNJUDGED and not median <= limit
    verdict = "not judged" if figure.benchmark == UNJUDGED else "WORSE" if lost else "ok"
    sure = f"{low:.3f} to {high:.3f}" if low else ""
    print(
        f"{f'{figure.benchmark}: {figure.label}':<44} {median:6.3f}  {sure:<14}  "
        f"{min(ratios):.2f} to {max(ratios):.2f}  {len(ratios):6}  "
        f"{verdict}{', in doubt' if in_doubt(figure, passes, limit) else ''}"
    )
    return lost


def main() -> None:
    known = list(dict.fromkeys(figure.benchmark for figure in FIGURES))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.regression", description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(known)}; by default all but {UNJUDGED}")
    parser.add_argument("--tolerance", type=float, default=0.1, help="the rise in cost that passes (0.1)")
    parser.add_argument("--minutes", type=float, default=7.5, help="when to stop adding rounds (7.5)")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]!r}; choose from {', '.join(known)}")
    if not 0 <= options.tolerance < 1:
        parser.error("--tolerance is a share from 0 to 1, such as 0.05 for 5%")
    names, limit = options.names or set(known) - {UNJUDGED}, 1 + options.tolerance
    with tempfile.TemporaryDirectory() as scratch:
        trees = lay_out(options.commit, Path(scratch))
        chosen = [figure for figure in FIGURES if figure.benchmark in names]
        passes = measure(chosen, trees, limit, options.minutes)
    print(f"{f'our cost over that at {options.commit}':<44} median  95% interval    range         rounds")
    losses = sum(show(figure, passes[figure], limit) for figure in chosen)
    print(f"{losses} of {len(chosen)} figures are over {100 * options.tolerance:g}% worse")
    sys.exit(1 if losses else 0)


if __name__ == "__main__":
    main()
