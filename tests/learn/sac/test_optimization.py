"""What an update does to the policy that a run starts from."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from rollwright.connectors import EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.data.context import Context
from rollwright.learn.sac.optimization import CRITIC_LEAD, Optimization
from rollwright.learn.sac.segments import Ending, Segment
from rollwright.learn.sac.spec import SacSpec
from rollwright.learn.sac.start import for_foreign, for_sac
from rollwright.policies.config import PolicyConfig
from rollwright.policies.spec import CallableSpec, MlpSpec
from rollwright.policies.trainable import for_more_training, untrained

SPEC = SacSpec(algorithm="sac", steps=1000, batch_size=32, critic_width=16)
ENV = EnvSpaces(spaces.Box(-1, 1, (6,), np.float32), spaces.Box(-1, 1, (3,), np.float32), None)
SEEN = np.float32(np.random.default_rng(0).uniform(-1, 1, (401, 6)))
RIGHT = (SEEN[:400, :3] - SEEN[:400, 3:]) / 2


def episode(actions=RIGHT, reward=0.0, hand=(), seen=SEEN, frozen=False):
    human, base = np.isin(np.arange(400), hand), np.zeros((400, 3 * frozen), np.float32)
    columns = actions, base, np.full(400, reward), human, np.ones(400, bool)
    return Segment(0, True, Ending.TRUNCATED, False, [seen], *columns)


def new_network():
    config = PolicyConfig.for_env(
        ENV, {}, MlpSpec(hidden=[32, 32], activation="relu"), ConnectorsSpec(), True
    )
    return for_sac(untrained(config, 0), SPEC, 0, False, False)


def after(start, folder, *lessons):
    """Each lesson is an episode and the updates that follow it."""
    optimization = Optimization(SPEC, start, 0, folder, "cpu")
    for segment, updates in lessons:
        optimization.add(segment, False)
        optimization.learn(updates)
    return replace(start, state=start.state | optimization.get_state(), trained=True)


def played(checkpoint):
    context = Context(np.ones(400, bool), [0] * 400, [None] * 400, observation=SEEN[:400])
    return checkpoint.agent().act(context)[1]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    taught = after(new_network(), tmp_path_factory.mktemp("taught"), (episode(hand=range(400)), 600))
    assert np.abs(played(taught) - RIGHT).mean() < 0.05
    return for_more_training(taught, None)


def test_a_trained_network_learns_a_few_ticks_of_a_hand_and_keeps_what_it_knew(tmp_path, trained):
    actions = played(trained)
    actions[:4] = np.where(actions[:4] > 0, -0.9, 0.9)
    aided = episode(actions, hand=range(4))
    np.testing.assert_allclose(played(after(trained, tmp_path, (aided, 100))), played(trained), atol=1e-5)
    later, before = played(after(trained, tmp_path, (aided, CRITIC_LEAD + 500))), played(trained)
    assert np.abs(later - actions)[4:].mean() < 0.08
    assert np.abs(later - actions)[:4].mean() < 0.9 * np.abs(before - actions)[:4].mean()


def test_the_critics_lead_begins_with_the_first_reward(tmp_path, trained):
    silent, rewarded = (episode(), 2 * CRITIC_LEAD), episode(reward=1.0)
    changes = [
        np.abs(played(after(trained, tmp_path, silent, (rewarded, updates))) - played(trained)).max()
        for updates in (CRITIC_LEAD, CRITIC_LEAD + 10)
    ]
    assert changes[0] < 1e-5 < changes[1]


@pytest.mark.parametrize(("reward", "learns"), [(0.0, False), (np.nan, False), (1e-60, False), (1e-20, True)])
def test_updates_with_no_reward_to_learn_give_no_stats(tmp_path, reward, learns):
    optimization = Optimization(SPEC, new_network(), 0, tmp_path, "cpu")
    optimization.add(episode(reward=reward), False)
    assert bool(optimization.learn(4)) == learns


def test_a_correction_that_is_trained_further_keeps_its_scale_and_all_its_inputs(tmp_path):
    connectors = ConnectorsSpec(observation=[{"type": "normalize"}])  # the frozen policy's, which only clips
    config = PolicyConfig.for_env(ENV, {}, MlpSpec(), connectors, False)
    frozen = CallableSpec(type="callable", target=f"{__name__}:still")
    shown = episode(hand=range(400), frozen=True)
    first = after(for_foreign(frozen, config, SPEC, 0, False), tmp_path, (shown, 20))
    elsewhere = replace(shown, observations=[SEEN / 4 + 0.5])
    second = after(for_more_training(first, None), tmp_path, (elsewhere, 20))
    np.testing.assert_allclose(played(second), played(first), atol=1e-6)
    assert ["optimizer.actor.selection.costs" in one.state for one in (first, second)] == [True, False]


def still(observation):
    return np.zeros(3, np.float32)


def test_young_critics_do_not_send_a_new_actor_to_the_bounds(tmp_path):
    tried = np.float32(np.random.default_rng(1).uniform(-1, 1, (400, 3)))
    paid = replace(episode(tried), rewards=tried.sum(1, float))
    assert 0.2 < played(after(new_network(), tmp_path, (paid, 300))).mean() < 0.9
