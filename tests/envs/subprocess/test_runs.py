"""Whole runs give the same numbers with any number of workers."""

import os
import re
import sys

import pytest

from rollwright import timing
from rollwright.events import read_scalars
from rollwright.policies.saved import Checkpoint
from tests.envs.subprocess.lockstep import ROVER, exactly, make_workers_pay
from tests.experiment.workspace import Workspace
from tests.tasks import run

FLAT = {"target": "tests.envs.subprocess.envs:flat_rover", "num_envs": 3, "info_keys": ["distance", "low"]}
PPO = {"steps": 600, "rollout_steps": 50, "batch_size": 75, "epochs": 2, "normalize_observations": True}
SAC = {"algorithm": "sac", "steps": 300, "updates_per_step": 0.05, "batch_size": 16}
TIMES = re.compile("second|time|timing|duration", re.IGNORECASE)


def numbers(path, spec, workers, resume=False):
    tally, folder = run(path, {**spec, "env": {**spec["env"], "workers": workers}}, seed=3, resume=resume)
    assert tally.workers == (1 if workers == "auto" else workers)
    stats = read_scalars(path) if "train" in spec else {}
    return {
        "state": exactly(dict(Checkpoint.read(folder.checkpoint).state)) if "train" in spec else None,
        "episodes": folder.read_episodes(),
        "metrics": {name: value for name, value in tally.metrics.items() if name != "steps_per_second"},
        "slots": tally.slots,
        "stats": list(stats),
        "curves": {tag: exactly(stats[tag].values) for tag in stats if not TIMES.search(tag)},
        "timers": {name: timer.count for name, timer in timing.snapshot().items()},
    }


@pytest.mark.parametrize(
    "spec",
    [
        {"env": FLAT, "train": PPO},
        pytest.param(
            {"env": FLAT | {"chunk": 2}, "train": PPO, "evaluate": {"episodes": 2, "every": 300}},
            marks=pytest.mark.slow,
        ),
        pytest.param({"env": FLAT, "train": SAC}, marks=pytest.mark.slow),
        pytest.param(
            {
                "env": {"target": ROVER, "num_envs": 2, "seed_kwarg": "seed"},
                "policy": {"type": "random"},
                "evaluate": {"episodes": 30},
            },
            marks=pytest.mark.slow,
        ),
    ],
    ids=["ppo", "chunks", "sac", "cameras and tasks"],
)
def test_a_seed_gives_the_same_run_with_any_workers(spec, tmp_path, monkeypatch):
    make_workers_pay(monkeypatch)
    spec = {"evaluate": {"episodes": 7}, **spec}
    alone = numbers(tmp_path / "0", spec, 0)
    assert alone["episodes"]
    for workers in (2, "auto"):
        assert numbers(tmp_path / str(workers), spec, workers) == alone


@pytest.mark.slow
def test_a_resume_gives_the_same_run_with_other_workers(tmp_path, monkeypatch):
    make_workers_pay(monkeypatch)
    first, results = {"env": FLAT, "train": PPO}, []
    whole = {"env": FLAT, "train": PPO | {"steps": 1200}, "evaluate": {"episodes": 7}}
    for before, after in ((0, 0), (2, "auto"), ("auto", 1)):
        numbers(tmp_path / str(before), first, before)
        results.append(numbers(tmp_path / str(before), whole, after, resume=True))
    assert results[0] == results[1] == results[2]


@pytest.mark.slow
def test_the_command_says_what_auto_chose_within_its_share_and_resumes_with_a_number(tmp_path):
    env = {"id": "CartPole-v1", "num_envs": 2, "workers": "auto"}
    here = Workspace(tmp_path).write(
        a={}, b={}, shared={"env": env, "policy": {"type": "random"}, "evaluate": {"episodes": 4}}
    )
    one_core_each = sorted(os.sched_getaffinity(0))[:2]
    done = here.run("--jobs", "2", prefix=["taskset", "-c", ",".join(map(str, one_core_each))])
    assert "workers: auto chose 0" in done.stdout + done.stderr
    assert "the run has one core" in (here.folder("a") / "log.txt").read_text()
    assert here.result("a")["workers"] == 0
    here.write(
        a={},
        b={"evaluate": {"episodes": 6}},
        shared={"env": env | {"workers": 1}, "policy": {"type": "random"}, "evaluate": {"episodes": 4}},
    )
    assert here.run("--resume").returncode == 0
    assert (here.result("b")["workers"], here.result("b")["episodes"]) == (1, 6)


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "spins"), [(0, "300000"), (1, "3000"), ("auto", "3000")])
def test_torchs_idle_threads_soon_leave_their_cores_to_workers(workers, spins, tmp_path):
    env = {"target": ROVER, "num_envs": 2, "workers": workers, "alike": True}
    train = {"steps": 16, "rollout_steps": 8, "epochs": 1}
    here = Workspace(tmp_path).write(shared={"env": env, "train": train}, a={})
    here.environment.pop("GOMP_SPINCOUNT", None)  # which an earlier test's workers may have set
    here.environment |= {"OMP_DISPLAY_ENV": "verbose", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert here.run().returncode == 0
    assert f"GOMP_SPINCOUNT = '{spins}'" in (here.folder("a") / "log.txt").read_text()
