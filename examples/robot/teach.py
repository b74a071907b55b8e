"""Teach the simulated arm: the commands of docs/tutorials/teach-a-robot.md, from one terminal.

Needs the extras sim, web, data, train, fast and report.
"""

import argparse
import sys
from pathlib import Path

from commands import exit_on_signals, new_folder, rollwright, served


def main(folder, by_hand, overrides):
    if code := rollwright("init", "--starter", "teach", folder):
        return code
    robot, flags = ("robot-by-hand.yaml", ["--approve", "first"]) if by_hand else ("robot.yaml", [])
    with served(folder / robot, folder / "server.log", "--web", 0, *flags) as address:
        print("Open that page: the arm waits for you." if by_hand else "Open that page to watch.")
        remote = f"shared.env.remote={address}"
        return rollwright("run", folder / "experiment.yaml", remote, *overrides, "--out", folder / "results")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="changes to the experiment")
    parser.add_argument("--by-hand", action="store_true", help="run in real time, with you as the operator")
    parser.add_argument("--dir", type=Path, default=Path("results/demo-teach"), help="gets a new folder")
    options = parser.parse_intermixed_args()
    exit_on_signals()
    sys.exit(main(new_folder(options.dir), options.by_hand, options.overrides))
