"""Runs that go wrong leave nothing behind that misleads a later one."""

import numpy as np
import pytest
from gymnasium import spaces

from rollwright import load_policy
from rollwright.data.finite import NumberError
from rollwright.errors import UsageError
from rollwright.learn.sac.best import BestPolicy
from rollwright.learn.sac.learner import SacLearner
from tests.learn.sac.goals import POINT, Point, replay_of, sac, state_of
from tests.tasks import run

BROKEN = {}


class Breaking(Point):
    """At the `tick` of its second episode it gives the `observation` or the `reward` in BROKEN."""

    episodes = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.episodes += self.ticks == 1
        if (self.episodes, self.ticks) == (2, BROKEN.get("tick")):
            observation[0], reward = BROKEN.get("observation", 0), BROKEN.get("reward", 0)
        return observation, reward, *rest


class Ranging(Point):
    observation_space = spaces.Dict(at=Point.observation_space, far=spaces.Box(0, np.inf, (1,), np.float32))

    def reset(self, **keys):
        at, info = super().reset(**keys)
        return {"at": at, "far": np.float32([np.inf])}, info

    def step(self, action):
        at, *rest = super().step(action)
        return {"at": at, "far": np.float32([np.inf])}, *rest


class OffCentre(Point):
    action_space = spaces.Box(10, 30, (2,), np.float32)


@pytest.mark.parametrize(
    ("fault", "chunk"),
    [
        ({"tick": 5, "reward": np.inf}, None),
        ({"tick": 12, "observation": np.nan}, None),
        ({"tick": 5, "observation": np.nan}, 3),
        ({"tick": 5, "observation": np.inf}, 3),
        ({"tick": 5, "observation": -np.inf}, None),
    ],
)
def test_a_broken_number_stops_the_run_and_never_its_resume(tmp_path, monkeypatch, fault, chunk):
    keys = sac({"target": f"{__name__}:Breaking", "chunk": chunk}, rollout_steps=4)
    with monkeypatch.context() as patch, pytest.raises(NumberError, match="of env 0 is"):
        patch.setitem(globals(), "BROKEN", fault)
        run(tmp_path, keys)
    tally, folder = run(tmp_path, keys, resume=True)
    assert tally.steps == sum(map(len, replay_of(folder))) == 60


def test_an_episode_that_ends_by_blowing_up_is_learned_from(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "BROKEN", {"tick": 12, "observation": np.inf})
    _, folder = run(tmp_path, sac({"target": f"{__name__}:Breaking"}))
    assert all(np.isfinite(segment.observations[0]).all() for segment in replay_of(folder))


def test_a_network_that_had_nothing_to_learn_from_stays_untrained(tmp_path, caplog):
    env = {**POINT, "target": f"{__name__}:OffCentre", "kwargs": {"silent": True}}
    _, folder = run(tmp_path / "first", sac(env))
    assert "critics learned nothing" in caplog.text
    assert "training made no update" in caplog.text
    policy = {"type": "checkpoint", "path": str(folder.path)}
    with pytest.raises(UsageError, match="allow_untrained"):
        run(tmp_path / "arm", sac({**env, "kwargs": {"hardware": True}}, policy))
    _, again = run(tmp_path / "again", sac(env, policy))
    np.testing.assert_allclose(load_policy(again.checkpoint)(np.float32([1, 1])), 20, atol=1)


def test_an_infinity_that_a_connector_drops_does_no_harm(tmp_path):
    connectors = {"observation": [{"type": "select", "keys": ["at"]}]}
    tally, _ = run(tmp_path, sac({"target": f"{__name__}:Ranging", "chunk": 2}, connectors=connectors))
    assert tally.steps == 60


@pytest.mark.parametrize("steps", [16, 32])
def test_a_resume_after_the_last_tick_still_ends_on_the_best_policy_and_once(tmp_path, monkeypatch, steps):
    update, asked = SacLearner.update, []

    def interrupted(learner, data, remaining, *rest):
        if remaining * steps <= 16:
            raise KeyboardInterrupt
        return update(learner, data, remaining, *rest)

    def to_end_on(best):
        asked.append(best)
        return {"network.log_std": np.float32([-7, -7])}

    monkeypatch.setattr(BestPolicy, "to_end_on", to_end_on)
    monkeypatch.setattr(SacLearner, "update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, sac(steps=steps))
    for _ in range(2):
        tally, folder = run(tmp_path, sac(steps=steps), resume=True)
        assert (tally.steps, len(asked), state_of(folder)["network.log_std"].tolist()) == (steps, 1, [-7, -7])
