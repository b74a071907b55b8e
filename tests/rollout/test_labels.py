import gymnasium
import numpy as np
import pytest

from rollwright.experiment.run.perform import Tally
from rollwright.gate.confidence import Claim, judge_confident
from rollwright.rollout.labels import corrected, labelled
from tests.recording.walks import performed

LINE = {
    "index": 0,
    "reward": 0.0,
    "success": False,
    "terminated": False,
    "truncated": True,
    "end_reason": "time_limit",
}


class Scored(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, scores):
        self.scores = iter(scores)

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, True, False, {"score": next(self.scores), "stage": "lifted"}


@pytest.mark.parametrize(
    ("scores", "metric"),
    [([0.5, 1], 0.75), ([0.5, 7], None), ([0.5, "high"], None), ([20, 7], "absent")],
)
def test_an_envs_score_is_a_metric_only_if_each_is_from_0_to_1(tmp_path, scores, metric):
    env, tally = {"target": f"{__name__}:Scored", "kwargs": {"scores": scores}}, Tally()
    folder = performed(
        tmp_path, {"env": env, "policy": {"type": "random"}, "evaluate": {"episodes": 2}}, tally=tally
    )
    assert tally.metrics.get("score", "absent") == metric
    assert ("stage" in folder.read_episodes()[0]) == (metric != "absent")


@pytest.mark.parametrize(("episodes", "passes"), [(3, False), (40, True)])
def test_a_bound_on_score_needs_no_range_and_enough_episodes(episodes, passes):
    lines = [{"index": index, "score": 2 / 3} for index in range(episodes)]
    assert judge_confident(lines, Claim("score", "lower", 0.5, 0.95), False)[0] == passes


def test_no_label_gives_a_policy_what_a_hand_helped_with():
    line = labelled(LINE | {"assisted_success": False}, {"success": True, "score": 1.0, "stage": "placed"})
    assert [line[key] for key in ("success", "score", "assisted_success", "assisted_score")] == [0, 0, 1, 1]


def test_a_correction_moves_the_operators_reward_and_may_be_applied_twice():
    label = {"success": True, "reward": 1.0}
    line = corrected(LINE, label)
    assert (line["reward"], line["terminated"], line["corrections"]) == (1, True, [{"success": False}])
    assert corrected(line, label) == line
