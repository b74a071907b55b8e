"""What the loop tells an observer."""

from contextlib import closing

import numpy as np
import pytest

from rollwright.envs.gym.local import LocalEnvs
from rollwright.rollout.loop import RolloutLoop
from rollwright.rollout.observer import Observer
from rollwright.rollout.spec import Scoring, SuccessSpec
from tests.tasks import Counter, random_agent


class Diary(Observer):
    def __init__(self):
        self.calls, self.transitions, self.episodes = [], [], []

    def before_reset(self, slots, context):
        self.calls.append("reset")

    def before_step(self, inputs, context):
        self.calls.append("act")

    def on_transition(self, transition):
        self.calls.append("transition")
        self.transitions.append(transition)

    def on_episode(self, episode):
        self.calls.append(f"success={episode.success}")
        self.episodes.append(episode)


class Five(Counter):
    """Five ticks, which pay 1 to 5. It remembers the actions."""

    def reset(self, **keys):
        self.actions = Five.actions = []
        super().reset(**keys)
        self._buffer[0] = 5
        return self._buffer, {}

    def step(self, action):
        self.actions.append(np.array(action))
        return super().step(action)


def one_episode(chunk=None, connectors=None, success=None):
    diary = Diary()
    with closing(LocalEnvs(Five, 1, chunk=chunk)) as env:
        env.set_task(0, "count")
        loop = RolloutLoop(
            env, random_agent(env, chunk, connectors), [diary], training=False, scoring=Scoring(success)
        )
        loop.start(np.ones(1, bool), [0])
        while loop.step().ended is None:
            env.set_task(0, "go on")
        assert loop.sync() == diary.episodes
    return diary


def test_a_transition_has_the_observation_before_the_action_and_what_followed():
    transitions = one_episode(connectors={"observation": [{"type": "frame_stack", "frames": 2}]}).transitions
    assert [t.observation[0, 1] for t in transitions] == [0, 1, 2, 3, 4]
    assert [t.inputs[0, :, 1].tolist() for t in transitions] == [[0, 0], [0, 1], [1, 2], [2, 3], [3, 4]]
    assert (
        [t.step.observation[0, 1] for t in transitions]
        == [t.step.reward[0] for t in transitions]
        == [1, 2, 3, 4, 5]
    )
    assert [t.tasks for t in transitions] == [["count"]] + [["go on"]] * 4
    np.testing.assert_array_equal([t.proposed[0] for t in transitions], Five.actions)


@pytest.mark.parametrize(("chunk", "rows"), [(None, [1] * 5), (3, [3, 2])])
def test_the_executed_rows_are_those_that_the_env_got(chunk, rows):
    transitions = one_episode(chunk).transitions
    assert [len(t.executed(0)) for t in transitions] == rows
    assert [t.intervention(0).tolist() for t in transitions] == [[False] * count for count in rows]
    np.testing.assert_array_equal(np.concatenate([t.executed(0) for t in transitions]), Five.actions)


@pytest.mark.parametrize(("rule", "success"), [(None, True), (SuccessSpec(min_reward=16), False)])
def test_an_episode_comes_after_its_last_transition_already_judged(rule, success):
    diary = one_episode(chunk=3, success=rule)
    assert diary.calls == ["reset", "act", "transition", "act", "transition", f"success={success}"]
    (episode,) = diary.episodes
    assert (episode.reward(), episode.length, episode.terminated, episode.truncated) == (15, 5, True, False)
