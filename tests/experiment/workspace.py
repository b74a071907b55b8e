"""A user's folder, and the real command run in it."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

WALK = {"env": {"target": "troubled:Walk"}, "policy": {"type": "random"}, "evaluate": {"episodes": 5}}
TRAINING = {"steps": 2048, "rollout_steps": 64, "batch_size": 64, "epochs": 2, "learning_rate": 0.01}


def trouble(*troubles, at="build", times=None, **keys):
    return {"env": {"kwargs": {"troubles": troubles, "at": at, "times": times}}, **keys}


def wait_until(condition, patience_s=120):
    deadline = time.monotonic() + patience_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "what the test waited for never happened"
        time.sleep(0.01)
    return found


class Workspace:
    def __init__(self, path):
        self.path = path
        self.out = path / "results" / "night"
        self.marks = path / ".marks"
        self.marks.mkdir(parents=True)
        self.environment = {**os.environ, "MARKS": str(self.marks)}
        shutil.copy(Path(__file__).with_name("troubled.py"), path)

    def write(self, shared=WALK, **runs):
        (self.path / "night.yaml").write_text(json.dumps({"shared": shared, "runs": runs}, indent=1))
        return self

    def start(self, *arguments, prefix=(), **options):
        return subprocess.Popen(
            [*prefix, sys.executable, "-m", "rollwright", *map(str, arguments)],
            cwd=self.path,
            env=self.environment,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )

    def call(self, *arguments, **options):
        process = self.start(*arguments, **options)
        try:
            out, err = process.communicate(timeout=240)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def run(self, *arguments, **options):
        return self.call("run", "night.yaml", *arguments, **options)

    def folder(self, name, seed=0):
        return self.out / "runs" / name / f"seed-{seed}"

    def result(self, name, seed=0):
        return json.loads((self.folder(name, seed) / "result.json").read_text())

    def episodes(self, name, seed=0):
        lines = (self.folder(name, seed) / "episodes.jsonl").read_text().splitlines()
        return sorted(map(json.loads, lines), key=lambda episode: episode["index"])

    def wait_for(self, mark):
        wait_until((self.marks / mark).exists)

    def processes(self):
        """Every live process that descends from a command of this workspace, by its environment."""
        return [
            process
            for process in psutil.process_iter(["environ", "status"])
            if (process.info["environ"] or {}).get("MARKS") == str(self.marks)
            and process.info["status"] != psutil.STATUS_ZOMBIE
        ]

    def contents(self):
        """What the output folder says, apart from times."""
        files = sorted(
            re.sub(r"tfevents\..*", "tfevents", str(path.relative_to(self.out)))
            for path in self.out.rglob("*")
        )
        timings = json.loads((self.out / "timings.json").read_text())
        counts = {path: timer["count"] for path, timer in timings["totals"].items()}
        runs = {}
        for run in timings["runs"]:
            result = self.result(run["name"], run["seed"])
            facts = [result[key] for key in ("status", "steps", "intervals", "spec")]
            runs[run["name"], run["seed"]] = facts, self.episodes(run["name"], run["seed"])
        return sorted(set(files)), counts, runs, list(json.loads((self.out / "kpi.json").read_text()))

    def files(self, name):
        return sorted(re.sub(r"tfevents\..*", "tfevents", path.name) for path in self.folder(name).rglob("*"))
