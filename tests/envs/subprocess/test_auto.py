"""`workers: auto` gives the steps of one process, wherever it puts the envs."""

import logging
import os
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from rollwright import timing
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess import auto, load, pool, understudy
from rollwright.envs.subprocess.auto import with_auto_workers
from rollwright.envs.subprocess.costs import best_workers, has_room, is_faster, shares
from rollwright.envs.subprocess.pool import WorkerError
from tests.envs.subprocess.lockstep import ROVER, exactly, make_workers_pay, step_both

ALL = np.ones(5, bool)


@pytest.fixture(autouse=True)
def said(caplog):
    caplog.set_level(logging.INFO, "rollwright")
    before = set(psutil.Process().children())
    yield caplog
    assert set(psutil.Process().children()) <= before


def opened(cores=2, **keys):
    spec = EnvSpec.model_validate({"target": ROVER, "num_envs": 5, "workers": "auto", **keys})
    return closing(with_auto_workers(make_envs(spec, 0, 5), spec, 5, cores))


@pytest.mark.parametrize(
    ("cores", "keys"),
    [
        (2, {"kwargs": {"quirk": "gaps"}, "seed_kwarg": "seed"}),
        pytest.param(3, {"chunk": 3}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_workers_take_over_in_the_middle_of_episodes_and_no_step_differs(cores, keys, monkeypatch, said):
    make_workers_pay(monkeypatch, wait=cores > 2)
    monkeypatch.setattr(understudy, "_LAST_ROUND_S", 0.1)
    random = np.random.default_rng(0)
    with opened(1, **keys) as here, opened(cores, **keys) as there:
        for env in (here, there):
            env.request_ticks()
            env.request_frames("camera", 2)
            env.set_training_steps(3)
            env.reset(ALL, [1, 2, 3, 4, 5])
        said.clear()
        while not said.records:
            step_both(here, there, random)
        assert f"auto chose {cores - 1} beside" in said.text
        timing.reset()
        for steps in range(60):
            here.set_training_steps(steps)
            there.set_training_steps(steps)
            step_both(here, there, random)
        assert {path: timer.count for path, timer in timing.snapshot().items()} == {"sim_step": 120}
        assert all(exactly(there.render(slot)) == exactly(here.render(slot)) for slot in range(5))
        worker = max(psutil.Process().children(), key=psutil.Process.create_time)
        if len(allowed := os.sched_getaffinity(0)) >= cores:
            assert os.sched_getaffinity(worker.pid) < allowed
        worker.kill()
        with pytest.raises(WorkerError, match=r"envs \d to \d\) died"):
            step_both(here, there, random)


@pytest.mark.parametrize(
    ("quirk", "reason"),
    [
        ("unseeded", "gave other results"),
        ("global", "global generator"),
        ("deals", "other private attributes"),
        pytest.param("object", "info holds a value of type object", marks=pytest.mark.slow),
        pytest.param("alone", "the licence is in use", marks=pytest.mark.slow),
        pytest.param(None, "a worker's share", marks=pytest.mark.slow),
        pytest.param("gaps", "other programs leave only", marks=pytest.mark.slow),
    ],
)
def test_envs_stay_if_a_workers_copy_is_not_the_same_or_no_faster(quirk, reason, monkeypatch, said):
    make_workers_pay(monkeypatch)
    monkeypatch.setattr(understudy, "is_faster", lambda *_: quirk is not None)
    monkeypatch.setattr(understudy, "has_room", lambda *_: quirk != "gaps")
    monkeypatch.setattr(understudy, "_PATIENCE_S", 0)
    monkeypatch.setenv("FIRST_PID", str(os.getpid()))
    with opened(kwargs={"quirk": quirk}) as envs:
        for _ in range(80):
            envs.reset(ALL, [1, 2, 3, 4, 5])
            envs.send(np.zeros((5, 2), np.float32))
            assert envs.receive().ticks.all()
        assert envs.workers == 0
    assert [reason in message for message in said.messages] == [True]


def test_a_worker_that_hangs_as_it_starts_is_ended_while_the_run_goes_on(monkeypatch, said):
    make_workers_pay(monkeypatch, wait=False)
    monkeypatch.setattr(pool, "_LEAST_START_S", 0)
    monkeypatch.setattr(understudy, "_CLOSE_S", 0)
    monkeypatch.setenv("FIRST_PID", str(os.getpid()))
    before = set(psutil.Process().children())
    with opened(kwargs={"quirk": "waits"}, worker_timeout_s=0.01) as envs:
        while not said.records:
            envs.reset(ALL, [1, 2, 3, 4, 5])
            envs.send(np.zeros((5, 2), np.float32))
            assert envs.receive().ticks.all()
        assert "auto chose 0: a worker gave no answer" in said.text
        assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"target": "tests.envs.subprocess.envs:Arm"}, "real machine"),
        ({"teleop": {"target": f"{__name__}:HandsOff"}}, "teleop"),
        ({"target": "gymnasium:make_vec", "kwargs": {"id": "CartPole-v1", "num_envs": 5}}, "batched"),
        ({"kwargs": {"quirk": "counts"}}, "the envs differ"),
        ({"cores": 1}, "one core"),
        ({"num_envs": 1}, "one env"),
    ],
)
def test_some_envs_are_never_copied(keys, reason, said):
    with opened(**keys) as envs:
        assert not isinstance(envs, auto.AutoEnvs)
    assert reason in said.text


class HandsOff:
    def read(self, observation, proposed):
        return None


def test_quick_envs_start_no_process(monkeypatch, said):
    clock = iter(range(10**6))
    monkeypatch.setattr(auto, "perf_counter", lambda: 30e-6 * next(clock))
    monkeypatch.setattr(auto, "Pool", None)
    random = np.random.default_rng(0)
    with opened(1) as here, opened(16) as there:
        for env in (here, there):
            env.reset(ALL, [1, 2, 3, 4, 5])
        for _ in range(80):
            step_both(here, there, random)
    assert "auto chose 0: a step of all envs takes only 0.03 ms" in said.text


def test_the_number_of_workers_follows_the_cost_of_a_step():
    assert best_workers(40e-6, 8, 16, most=15) == 0
    assert best_workers(800e-6, 16, 136, most=1) == 1
    assert 2 <= best_workers(800e-6, 16, 136, most=63) < 15
    assert best_workers(0.1, 16, 136, most=63) == 15
    assert best_workers(0.1, 4, 136, most=2) == 1  # a third process would shorten no share
    assert best_workers(800e-6, 16, 10**6, most=1) == 0  # passing the pictures takes longer than making them
    assert shares(5, 1) == [3, 5]
    assert is_faster(800e-6, 400e-6, [8, 16], 136)
    assert not is_faster(800e-6, 750e-6, [8, 16], 136)


def test_cores_are_free_where_they_were_idle_or_the_runs_own(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(load, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2}, raising=False)
    monkeypatch.setattr(
        psutil, "cpu_times", lambda percpu: [SimpleNamespace(idle=share * now[0]) for share in (0.1, 1, 0.2)]
    )
    monkeypatch.setattr(psutil.Process, "children", lambda *_, **__: [])
    monkeypatch.setattr(psutil.Process, "cpu_times", lambda _: SimpleNamespace(user=0.9 * now[0], system=0))
    free = load.FreeCores()
    now[0] = 2.0
    assert free.mean() == pytest.approx(1.2)
    assert not has_room(1.2, [8, 16])
    assert has_room(1.9, [8, 16])
