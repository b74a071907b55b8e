"""SAC on the served arm's `pick` in real time, from a flow of five demonstrations, through a killed trainer.

python -m benchmarks.sac_arm --out FOLDER [--seeds 1 2 3] [--episodes 100] [KEY=VALUE ...]

The target is 90% within 15 minutes, from under 60%. A seed takes about 18 minutes, and a quarter of a core.
On an overloaded machine the server faults, as it should.
Before and after are played on a second server, unpaced and with no operator.
The flow is that of the starter `teach`. For one that gives poses and is trained in full, add
`'runs.imitate.connectors.action=[]' runs.imitate.train.updates=4000`.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.imitation import DEMONSTRATION_SEEDS, run
from benchmarks.robot import served
from benchmarks.sac import DEMONSTRATIONS, keep, metrics_of, parsed

ARM = {
    "driver": "sim-arm",
    "options": {"task": "pick", "camera": False, "object_positions": True},
    "control_hz": 10,
    "max_speed": 2.0,
    "home": [0, 0, 0, None],
    "park_path": [[None, 0, None, None]],
    "park_speed": 1.5,
    "max_tracking_error": 2.5,
}
OPERATOR = {"target": "rollwright.robot:ScriptedOperator"}
MOVES = {"type": "delta_to_absolute", "position": "position", "cumulative": False, "scale": 0.8}
STEPS, KILL_AFTER_S = 6000, 300


def experiment(taught: str, alone: str, seed: int, episodes: int) -> dict[str, Any]:
    """`taught` and `alone` are the servers' addresses."""
    data, chunked = [{"run": "demos"}], {"chunk": 4}
    demos = {"policy": {"type": "operator"}, "evaluate": {"episodes": DEMONSTRATIONS}, "record": {}}
    runs = {
        "demos": {**demos, "seeds": [DEMONSTRATION_SEEDS + seed]},
        "imitate": {
            "env": chunked,
            "policy": {"type": "flow"},
            "connectors": {"action": [MOVES]},
            "train": {"algorithm": "imitation", "data": data, "updates": 500},
        },
        "improve": {
            "env": chunked,
            "policy": {"type": "checkpoint", "run": "imitate"},
            "train": {"algorithm": "sac", "steps": STEPS, "data": data},
        },
    }
    for name, source in [("before", "imitate"), ("after", "improve")]:
        played = {"policy": {"type": "checkpoint", "run": source}, "evaluate": {"episodes": episodes}}
        runs[name] = {"env": {**chunked, "remote": alone}, **played}
    env = {"remote": taught, "kwargs": {"episode_duration_s": 20}}
    return {"shared": {"env": env, "seeds": [seed]}, "runs": runs}


def measure(seed: int, episodes: int, out: Path, overrides: Sequence[str]) -> dict[str, Any]:
    folder = Path(tempfile.mkdtemp(prefix=f"arm-{seed}-", dir=out), "out")
    robots = {"taught": {**ARM, "teleop": OPERATOR}, "alone": {**ARM, "realtime": False}}
    with contextlib.ExitStack() as stack:
        for name in robots:
            folder.with_name(name).mkdir()
        taught, alone = (stack.enter_context(served(folder.with_name(n), robots[n])) for n in robots)
        keys = experiment(taught, alone, seed, episodes)
        for name in ("demos", "imitate"):
            run(keys, folder, name, overrides)
        began, file = time.monotonic(), folder.with_suffix(".yaml")
        command = ["run", file, *overrides, "--out", folder, "--only", "improve", "--in-process", "--resume"]
        with subprocess.Popen([sys.executable, "-m", "rollwright", *command], stdout=sys.stderr) as first:
            with contextlib.suppress(subprocess.TimeoutExpired):
                raise RuntimeError(f"the trainer ended with {first.wait(KILL_AFTER_S)} before it was killed")
            first.kill()
        improved = metrics_of(run(keys, folder, "improve", overrides)[0])
        result = {"case": "arm", "seed": seed, "minutes": round((time.monotonic() - began) / 60, 1)}
        for name in ("before", "after"):
            result[name] = metrics_of(run(keys, folder, name, overrides)[0])["success_rate"]
    result |= {metric: improved[metric] for metric in ("robot_minutes", "human_minutes")}
    return {**result, "episodes": episodes, "overrides": overrides, "folder": str(folder)}


def main() -> None:
    options = parsed(__doc__)
    for seed in options.seeds:
        keep(measure(seed, options.episodes, options.out, options.overrides), options.out)


if __name__ == "__main__":
    main()
