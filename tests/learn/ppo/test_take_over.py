"""PPO never learns from a human's step as if it were its own."""

from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.interface import EnvWrapper
from tests.learn.test_training import accounts
from tests.rollout.test_scores import Task
from tests.tasks import run, spied


class Helped(EnvWrapper):
    """In slot 0 a hand takes the last tick of each third step, and earns 1000 there."""

    def __init__(self, late=False):
        super().__init__(LocalEnvs(lambda: Task(100), 2))
        self._steps, self._late = 0, late

    def receive(self):
        step = self.env.receive()
        self._steps += 1
        helped = self._steps % 3 == 0
        infos = [
            {"executed": np.zeros((2, 1)), "intervention": np.array([False, helped and slot == 0])}
            for slot in range(2)
        ]
        reward, late = np.array([1000.0 if helped else 1.0, 1.0]), Future()
        late.set_result(reward[0])
        return replace(
            step, infos=infos, reward=reward, ticks=np.full(2, 2), late={0: late} if self._late else None
        )


@pytest.mark.parametrize("late", [False, True])
def test_a_step_with_a_human_tick_is_masked_and_the_one_before_bootstraps(tmp_path, late):
    env = {"target": f"{__name__}:Helped", "kwargs": {"late": late}}
    columns = spied(tmp_path, {"env": env, "train": {"steps": 36, "rollout_steps": 9, "gamma": 0.9}})[0]
    assert columns["valid"].T.tolist() == [[True, True, False] * 3, [True] * 9]
    assert accounts(tmp_path)[0] == (36, 30, 6, 0)
    assert np.isnan(columns["reward"][2::3, 0]).all()
    np.testing.assert_allclose(columns["return"][1::3, 0], 1 + 0.9 * columns["value"][2::3, 0], rtol=1e-6)


class Nudge:
    """A scripted hand that acts at each tenth read."""

    reads = 0

    def read(self, observation, proposed):
        self.reads += 1
        return np.zeros(1, np.float32) if self.reads % 10 == 0 else None


def test_a_teleops_tick_masks_the_whole_chunk_that_it_cut(tmp_path):
    env = {"id": "Pendulum-v1", "chunk": 4, "teleop": {"target": f"{__name__}:Nudge"}}
    tally, _ = run(tmp_path, {"env": env, "train": {"steps": 160, "rollout_steps": 10, "batch_size": 4}})
    executed, learned, masked, waiting = accounts(tmp_path)[-1]
    assert masked > tally.metrics["human_steps"] > 10
    assert learned + masked + waiting == executed
