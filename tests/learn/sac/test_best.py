import numpy as np

from rollwright.learn.sac.best import BestPolicy
from rollwright.rollout.episodes import EpisodeResult


def episode(reward=0.0, success=None, assisted=False):
    return EpisodeResult(0, 5, True, False, {}, reward, (), success, assisted=assisted)


def played(episodes):
    """Episode n is played by weights that are n. The state goes through a checkpoint each time."""
    best = BestPolicy({})
    for number, one in enumerate(episodes):
        best.note([one], {"network.weight": np.array(number), "optimizer.updates": np.array(number)})
        assert all(np.isfinite(array).all() for array in best.get_state().values())
        best = BestPolicy(best.get_state())
    return best


def test_a_collapse_ends_on_the_best_policy_and_says_so(caplog):
    outcomes = [False] * 5 + [True] * 9 + [False] + [True] + [False] * 12
    assert played([episode(success=s) for s in outcomes]).to_end_on() == {"network.weight": 15}
    assert (
        "scored 0 unaided, and the best 10 scored 0.9; so training ends on the policy that played"
        in caplog.text
    )


def test_a_dip_that_may_be_chance_keeps_the_last_policy_and_says_so(caplog):
    outcomes = [True] * 10 + [True, True, False] * 3
    assert played([episode(success=s) for s in outcomes]).to_end_on() == {}
    assert "may be chance" in caplog.text


def test_a_return_that_a_hand_earned_is_no_credit_to_the_policy():
    alone, helped = (
        [episode(reward=5.0 + n % 2) for n in range(10)],
        [episode(reward=100.0, assisted=True)] * 9,
    )
    assert played([*alone, *helped, episode(reward=1.0)]).to_end_on()["network.weight"] <= 10
