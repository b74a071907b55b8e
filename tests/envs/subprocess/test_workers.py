"""A number of workers gives the steps of one process."""

import os
import random
import signal
import socket
import subprocess
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest

from rollwright import timing
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess import waiting
from rollwright.envs.subprocess.workers import WorkerEnvs
from tests.envs.subprocess.lockstep import ROVER, exactly, step_both
from tests.experiment.workspace import wait_until


@pytest.mark.parametrize(
    "keys",
    [
        {"workers": 2, "kwargs": {"quirk": "gaps"}, "seed_kwarg": "seed"},
        {"workers": 1, "chunk": 3},
        pytest.param({"workers": 1, "kwargs": {"quirk": "large"}}, marks=pytest.mark.slow),
        pytest.param({"workers": 3, "seed_kwarg": "seed"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_each_step_is_that_of_one_process_to_the_bit(keys):
    spec, generator, state = (
        EnvSpec(target=ROVER, num_envs=3, **keys),
        np.random.default_rng(0),
        random.getstate(),
    )
    with closing(make_envs(spec, 0, 5)) as here, closing(WorkerEnvs(spec, 5, cores=4)) as there:
        assert random.getstate() == state
        assert there.alike is here.alike is (False if spec.seed_kwarg else None)
        for env in (here, there):
            env.request_ticks()
            env.request_frames("camera", 2)
            env.request_info(["distance"])
            env.set_training_steps(7)
        first = np.array([False, False, True])
        assert exactly(there.reset(first, [1, 2, 3])) == exactly(here.reset(first, [1, 2, 3]))
        assert exactly(there.reset(~first, [1, 2, 3])) == exactly(here.reset(~first, [1, 2, 3]))
        timing.reset()
        for number in range(60):
            step_both(here, there, generator, np.float32 if number % 5 else np.float64)
            there.set_learning(number % 2 == 0)
        assert {path: timer.count for path, timer in timing.snapshot().items()} == {"sim_step": 120}
        assert exactly(there.render(2)) == exactly(here.render(2))


def test_a_slot_without_an_episode_is_idle_and_shows_a_real_observation():
    spec = EnvSpec(target=ROVER, num_envs=3, workers=2)
    with closing(WorkerEnvs(spec)) as envs:
        seen = envs.reset(np.array([False, False, True]), [1, 2, 3])
        envs.send(np.zeros((3, 2), np.float32))
        step = envs.receive()
    assert step.ticks.tolist() == [0, 0, 1]
    assert step.reward[:2].tolist() == [0, 0]
    assert (step.observation["camera"][:2] == seen["camera"][2]).all()


def test_a_default_timeout_for_sockets_breaks_no_large_reply():
    spec, usual = EnvSpec(target=ROVER, workers=1, kwargs={"quirk": "large"}), socket.getdefaulttimeout()
    socket.setdefaulttimeout(60)
    try:
        envs = WorkerEnvs(spec)
    finally:
        socket.setdefaulttimeout(usual)
    with closing(envs):
        for seed in range(5):
            envs.reset(np.ones(1, bool), [seed])
            envs.send(np.zeros((1, 2), np.float32))
            assert envs.receive().infos[0]["cloud"].size == 2**18


def test_spins_that_are_in_vain_grow_rare_and_return_when_they_pay(monkeypatch):
    ours, theirs = socket.socketpair()
    clock, spun = iter(range(10**6)), []
    monkeypatch.setattr(waiting, "perf_counter", lambda: 7e-4 * next(clock))
    monkeypatch.setattr(os, "sched_yield", lambda: spun.append(True))
    with ours, theirs:
        waiter = waiting.Waiter(ours, spins=True)
        assert not any(waiter.wait(0) for _ in range(1000))
        assert len(spun) < 15
        theirs.send(b"x")
        assert all(waiter.wait(0) for _ in range(300))
        ours.recv(1)
        spun.clear()
        assert not waiter.wait(0)
        assert not waiter.wait(0)
        assert len(spun) == 2


HOLDER = f"""
import numpy, sys
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess.workers import WorkerEnvs
envs = WorkerEnvs(EnvSpec(target={ROVER!r}, workers=1), cores=2)
envs.reset(numpy.ones(1, bool))
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.slow
def test_an_idle_worker_sleeps_and_ends_with_a_run_that_is_killed():
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        (worker,) = psutil.Process(run.pid).children()
        wait_until(lambda: worker.status() == psutil.STATUS_SLEEPING)
        run.send_signal(signal.SIGKILL)
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
