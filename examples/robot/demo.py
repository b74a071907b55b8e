"""Train on the simulated arm, evaluate through the robot server, and compare the two.

python examples/robot/demo.py [DIR]

Each run gets a new folder in DIR (default: results/demo-robot). Needs the extras sim, robot, video
and report.
"""

import argparse
import json
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent


@contextmanager
def started(*arguments, **options):
    """A `rollwright` command, which is asked to end, and waited for, when the block is left."""
    words = [str(argument) for argument in arguments]
    print(f"\n$ rollwright {shlex.join(words)}", flush=True)
    with subprocess.Popen([sys.executable, "-m", "rollwright", *words], **options) as process:
        try:
            yield process
        finally:
            process.terminate()  # never kill: a robot server parks its arm before it exits
            process.wait()


def rollwright(*arguments):
    with started(*arguments) as process:
        return process.wait()


def main(out):
    simulator, robot, report = out / "simulator", out / "robot", out / "comparison.html"
    if code := rollwright("run", HERE / "train.yaml", "--out", simulator):
        return code

    log, pipes = out / "server.log", {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with (
        log.open("w") as stderr,
        started("serve", HERE / "robot.yaml", "--port", 0, stderr=stderr, **pipes) as server,
    ):
        ready = server.stdout.readline()
        print(ready or log.read_text(), end="", flush=True)
        if not ready.startswith("listening on "):
            return 1
        checkpoint = simulator.resolve() / "runs/reach/seed-0/checkpoint"
        overrides = [
            f"runs.reach.env.remote={ready.split()[-1]}",
            f"runs.reach.policy.path={json.dumps(str(checkpoint), ensure_ascii=False)}",
        ]
        gate_code = rollwright("run", HERE / "evaluate.yaml", *overrides, "--out", robot)

    report_code = rollwright("report", robot, "--baseline", simulator, "--out", report)
    return gate_code or report_code


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dir", nargs="?", type=Path, default=Path("results/demo-robot"))
    parent = parser.parse_args().dir
    parent.mkdir(parents=True, exist_ok=True)
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        signal.signal(getattr(signal, name), lambda *_: sys.exit(130))
    sys.exit(main(Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))))
