"""Writes what this release stores into stored/<version>/, for test_stored_learners.py to open for ever.

Run `python -m tests.release.store` before a release. `--replace` is for a version that is not yet released.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch  # noqa: F401  loaded once, for all the commands that are forked

import rollwright
from rollwright.classifier.network import logit
from rollwright.classifier.saved import Classifier
from rollwright.cli import main as command_line
from rollwright.datasets import Dataset
from rollwright.files import write_json
from tests.release.releases import KILLED
from tests.release.user.plane import TICKS, Plane, homeward

HERE = Path(__file__).parent
USERS_FILES = ("experiment.yaml", "trial.yaml", "robot.yaml", "plane.py")
KILLED_TRAININGS = ("ppo", "recurrent", "flow", "sac")
TRAININGS = (*KILLED_TRAININGS, "correction")
RUN = ("run", "experiment.yaml", "--out", "output", "--in-process", "--no-report")
TRIAL = ("run", "trial.yaml", "--out", "trial", "--in-process", "--no-report")


def call(*arguments, doom=None):
    """Runs a command in a process of its own. `doom` is called there first, and arranges its death."""

    def child():
        sys.argv[1:] = arguments
        if doom:
            doom()
        command_line()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    if process.exitcode != (KILLED if doom else 0):
        sys.exit(f"`rollwright {' '.join(arguments)}` ended with {process.exitcode}")


def kill_before_the_fourth_checkpoint():
    drafts = itertools.count(1)

    def watch(event, arguments):
        if event == "open" and ".last.safetensors" in str(arguments[0]) and next(drafts) == 4:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def kill_in_the_third_block():
    os.environ["KILL_AT"] = str(5 * TICKS + 3)


def walk(camera=False):
    """An episode's observations."""
    env = Plane(camera)
    observations = [env.reset(seed=0)[0]]
    while len(observations) < TICKS:
        observations.append(env.step(homeward(observations[-1]) / 2)[0])
    return observations


def played(run):
    policy = rollwright.load_policy(f"output/runs/{run}/seed-1")
    policy.reset(seed=0)
    return [{"observation": observation, "action": policy(observation)} for observation in walk()]


def readings():
    """What this release makes of its files."""
    layers = Classifier.read(Path("success.safetensors")).layers
    frames = [observation["image"] for observation in walk(camera=True)[::4]]
    episodes = Dataset("output/runs/demos/seed-100/dataset")
    return {
        "actions": {run: played(run) for run in TRAININGS},
        "logits": [{"frame": frame, "logit": logit(layers, frame)} for frame in frames],
        "dataset": [
            {name: row.mean(axis=(1, 2, 3)) if (row := episode[name]).ndim == 4 else row for name in episode}
            for episode in episodes
        ],
    }


def write():
    for name in USERS_FILES:
        shutil.copy(HERE / "user" / name, name)
    call(*RUN, "--only", "demos", "--only", "failures")
    for run in TRAININGS:
        call(*RUN, "--only", f"{run}:1")
    for run in KILLED_TRAININGS:
        call(*RUN, "--only", f"{run}:2", doom=kill_before_the_fourth_checkpoint)
    recordings = ("output/runs/demos/seed-100", "output/runs/failures/seed-200")
    call("classifier", *recordings, "--updates", "60", "--threshold", "0.5", "--margin-s", "0")
    call(*TRIAL, "--only", "homeward:1", "--only", "still:1")
    call(*TRIAL, "--only", "homeward:2", "--only", "still:2", doom=kill_in_the_third_block)
    Path("readings.json").write_text(json.dumps(readings(), default=lambda array: np.asarray(array).tolist()))


def anonymise(folder):
    """Nothing of this machine is kept."""
    for file in folder.rglob("log.txt"):
        file.write_text(file.read_text().replace(f"{folder.resolve()}/", ""))
    for file in folder.rglob("result.json"):
        result = json.loads(file.read_text())
        result["hardware"] |= {"host": "example", "system": "Linux x86_64", "cpu": "x86_64"}
        write_json(file, result)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true")
    replace, stored = parser.parse_args().replace, HERE / "stored" / rollwright.__version__
    if stored.exists() and not replace:
        parser.error(f"{stored} exists; raise the version or, if it was never released, pass --replace")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write()
        anonymise(Path(scratch))
        shutil.rmtree(stored, ignore_errors=True)
        shutil.copytree(scratch, stored, ignore=shutil.ignore_patterns("__pycache__"))


if __name__ == "__main__":
    main()
