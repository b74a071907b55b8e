"""Train on the simulated arm, evaluate through the robot server, and compare the two.

python examples/robot/demo.py [DIR]

Each run gets a new folder in DIR (default: results/demo-robot). Needs the extras sim, robot, video
and report.
"""

import argparse
import json
import sys
from pathlib import Path

from commands import exit_on_signals, new_folder, rollwright, served

HERE = Path(__file__).parent


def main(out):
    simulator, robot, report = out / "simulator", out / "robot", out / "comparison.html"
    if code := rollwright("run", HERE / "train.yaml", "--out", simulator):
        return code

    with served(HERE / "robot.yaml", out / "server.log") as address:
        checkpoint = simulator.resolve() / "runs/reach/seed-0/checkpoint"
        overrides = [
            f"runs.reach.env.remote={address}",
            f"runs.reach.policy.path={json.dumps(str(checkpoint), ensure_ascii=False)}",
        ]
        gate_code = rollwright("run", HERE / "evaluate.yaml", *overrides, "--out", robot)

    report_code = rollwright("report", robot, "--baseline", simulator, "--out", report)
    return gate_code or report_code


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dir", nargs="?", type=Path, default=Path("results/demo-robot"))
    exit_on_signals()
    sys.exit(main(new_folder(parser.parse_args().dir)))
