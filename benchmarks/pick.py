"""How often the scripted operator does sim-arm's `pick`, how often chance does, and what a tick costs.

python -m benchmarks.pick [SEEDS]
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from rollwright.robot import ScriptedOperator, SimArmEnv

Actions = Callable[[SimArmEnv, int], Iterator[np.ndarray]]
"""Gives an episode's actions, from the env that has just been reset and its seed."""


def alone(env: SimArmEnv, seed: int) -> Iterator[np.ndarray]:
    operator = ScriptedOperator(env)
    while (target := operator.read(None, None)) is not None:
        yield target


def flailing(env: SimArmEnv, seed: int) -> Iterator[np.ndarray]:
    """A new random pose each second."""
    env.action_space.seed(seed)
    while True:
        yield from [env.action_space.sample()] * round(env.control_hz)


def beside_flailing(env: SimArmEnv, seed: int) -> Iterator[np.ndarray]:
    operator = ScriptedOperator(env)
    for proposed in flailing(env, seed):
        target = operator.read(None, proposed)
        yield proposed if target is None else target


def replayed(env: SimArmEnv, seed: int) -> Iterator[np.ndarray]:
    """The operator's actions for the next seed's scene."""
    actions = play(env, alone, seed + 1)[1]
    env.reset(seed=seed)
    yield from actions + actions[-1:] * 10


def play(env: SimArmEnv, source: Actions, seed: int) -> tuple[bool, list[np.ndarray]]:
    env.reset(seed=seed)
    success, actions = False, []
    for action in source(env, seed):
        actions.append(action)
        _, _, success, cut, _ = env.step(action)
        if success or cut:
            break
    return success, actions


def tick_ms(task: str, camera: bool, actions: list[np.ndarray]) -> float:
    env = SimArmEnv(task=task, camera=camera)
    env.reset(seed=0)
    began = time.process_time()
    for action in actions:
        env.step(action)
    return 1000 * (time.process_time() - began) / len(actions)


def main(seeds: int = 200) -> None:
    for source, hz in [(alone, 10), (alone, 30), (beside_flailing, 10), (flailing, 10), (replayed, 10)]:
        env = SimArmEnv(task="pick", camera=False, control_hz=hz)
        episodes = (play(env, source, seed) for seed in range(seeds))
        times = [len(actions) / hz for success, actions in episodes if success]
        median = f", in {statistics.median(times):.1f} s at the median" if times else ""
        print(f"{source.__name__} at {hz} Hz: {len(times)} of {seeds}{median}")
    actions = play(SimArmEnv(task="pick", camera=False), alone, 0)[1]
    for camera in (False, True):
        pick, reach = (min(tick_ms(task, camera, actions) for _ in range(5)) for task in ("pick", "reach"))
        print(f"a tick at 30 Hz, {camera=}: {pick:.2f} ms, which is {pick / reach:.1f} times reach's")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
