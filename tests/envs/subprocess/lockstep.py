"""Holding envs in workers to the same envs in one process."""

import dataclasses

import numpy as np

from rollwright.envs.subprocess import auto, understudy
from rollwright.envs.subprocess.pool import Worker
from rollwright.envs.ticks import Ticks
from rollwright.experiment.run import assembly

ROVER = "tests.envs.subprocess.envs:Rover"


def exactly(value):
    """Something that is equal only for the same types and bits. A tick's clock time is left out."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return [exactly(getattr(value, n)) for n in names if not (type(value) is Ticks and n == "times")]
    if isinstance(value, dict):
        return {exactly(key): exactly(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value), *map(exactly, value)
    return type(value), repr(value)


def step_both(here, there, random, dtype=np.float32):
    """One step, and the resets that it calls for, of which some are put off and some are seeded."""
    actions = random.uniform(-1, 1, (here.num_envs, *here.action_space.shape)).astype(dtype)
    steps = []
    for env in (here, there):
        env.send(actions)
        step = env.receive()
        steps.append(dataclasses.replace(step, infos=list(step.infos)))
    assert exactly(steps[1]) == exactly(steps[0])
    step = steps[0]
    slots = (step.terminated | step.truncated | (step.ticks == 0)) & (random.random(here.num_envs) < 0.7)
    seeds = None if random.random() < 0.7 else random.integers(100, size=here.num_envs).tolist()
    if slots.any():
        assert exactly(there.reset(slots, seeds)) == exactly(here.reset(slots, seeds))
    return step


def make_workers_pay(monkeypatch, wait=True):
    """Whatever this machine's speed. With `wait`, the run also waits for them, so they take over early."""
    monkeypatch.setattr(assembly, "run_cores", lambda: 2)
    monkeypatch.setattr(auto, "best_workers", lambda step_s, envs, row_bytes, most: most)
    monkeypatch.setattr(understudy, "is_faster", lambda *_: True)
    monkeypatch.setattr(understudy, "has_room", lambda *_: True)
    if wait:
        monkeypatch.setattr(Worker, "has_answered", lambda _: True)
