from contextlib import closing

import numpy as np

from rollwright.envs.gym.local import LocalEnvs
from rollwright.policies.noise import EpisodeNoise
from rollwright.rollout.loop import RolloutLoop
from tests.tasks import Counter, random_agent


def test_a_trainings_later_episodes_have_no_seed_and_so_new_noise():
    with closing(LocalEnvs(Counter, 2)) as env:
        loop, noise = RolloutLoop(env, random_agent(env), training=True), EpisodeNoise(3)
        loop.start(np.array([True, True]), [5, 6])
        first = noise.draw(loop.context)
        loop.step()
        loop.start(np.array([True, False]))
        assert loop.context.seeds == [None, 6]
        assert (noise.draw(loop.context) != first).all()
