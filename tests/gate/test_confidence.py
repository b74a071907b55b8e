from statistics import NormalDist

import numpy as np
import pytest

from rollwright.evidence.sequential import anytime_lower_bound
from rollwright.gate.confidence import Claim, doubt_in_shape, judge_confident, settled
from rollwright.gate.spec import GateSpec

SURE = {"value": 0.7, "confidence": 0.95}


def played(outcomes):
    return [{"index": k, "success": won, "reward": float(bool(won))} for k, won in enumerate(outcomes)]


def stops_after(outcomes, stop_early=True, **gate):
    feed = settled(GateSpec.model_validate({"stop_early": stop_early, **gate}))
    return next((k + 1 for k, episode in enumerate(played(outcomes)) if feed(episode)), None)


def test_a_perfect_rate_needs_enough_episodes():
    assert not judge_confident(played([True] * 13), Claim("success_rate", "lower", 0.8, 0.95), False)[0]
    passed, shown, _ = judge_confident(played([True] * 14), Claim("success_rate", "lower", 0.8, 0.95), False)
    assert passed
    assert shown == pytest.approx(0.05 ** (1 / 14))


def test_a_failure_tells_too_few_episodes_from_a_rate_that_is_too_low():
    assert (
        "more episodes"
        in judge_confident(played([True] * 5), Claim("success_rate", "lower", 0.8, 0.95), False)[2]
    )
    assert (
        "is below"
        in judge_confident(played([False] * 5), Claim("success_rate", "lower", 0.8, 0.95), False)[2]
    )


@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize("won", [True, False])
def test_the_gate_agrees_with_the_decision_to_stop(side, won):
    n = stops_after([won] * 100, **{f"{side}_thresholds": {"success_rate": SURE}})
    assert n < 20
    assert judge_confident(played([won] * n), Claim("success_rate", side, 0.7, 0.95), True)[0] == (
        won == (side == "lower")
    )
    assert not judge_confident(played([won] * (n - 1)), Claim("success_rate", side, 0.7, 0.95), True)[0]


def test_episodes_after_a_gap_in_the_indices_do_not_enter_the_test():
    episodes = played([True] * 40)
    del episodes[3]
    passed, _, message = judge_confident(episodes, Claim("success_rate", "lower", 0.7, 0.95), True)
    assert not passed
    assert "3 successes in the first 3 episodes" in message


@pytest.mark.parametrize("missing", [None, "yes", 0.5, float("nan")])
def test_an_episode_without_an_outcome_fails_the_bound_and_never_stops(missing):
    outcomes = [missing] + [True] * 60
    passed, shown, message = judge_confident(
        played(outcomes), Claim("success_rate", "lower", 0.7, 0.95), True
    )
    assert (passed, shown, message) == (False, None, "success_rate is missing in 1 of 61 episodes")
    assert stops_after(outcomes, lower_thresholds={"success_rate": SURE}) is None


def test_nothing_stops_without_stop_early():
    assert stops_after([True] * 60, stop_early=False, lower_thresholds={"success_rate": SURE}) is None


def test_a_confident_bound_on_return_keeps_a_passing_evaluation_going():
    bounds = {"success_rate": SURE, "reward": SURE}
    assert stops_after([True] * 60, lower_thresholds=bounds) is None
    assert stops_after([False] * 60, lower_thresholds=bounds) < 10


def test_stop_early_without_a_confident_success_rate_is_refused():
    with pytest.raises(ValueError, match="success_rate"):
        GateSpec.model_validate({"stop_early": True, "lower_thresholds": {"reward": SURE}})


def test_a_mean_is_bounded_on_one_side():
    episodes = [{"reward": value, "length": value} for value in [9, 11] * 8]
    reach = 1.75305 * (16 / 15) ** 0.5 / 4  # Student's 95th percentile at 15 degrees of freedom
    assert judge_confident(episodes, Claim("reward", "lower", 9.5, 0.95), False)[:2] == (
        True,
        pytest.approx(10 - reach),
    )
    upper = judge_confident(episodes, Claim("episode_length", "upper", 10.4, 0.95), False)
    assert upper[:2] == (False, pytest.approx(10 + reach))


@pytest.mark.parametrize("n", [0, 3])
def test_a_few_equal_returns_show_nothing(n):
    assert judge_confident([{"reward": 500.0}] * n, Claim("reward", "lower", 1, 0.95), False)[:2] == (
        False,
        None,
    )


def test_a_return_of_0_or_1_is_bounded_as_a_rate():
    passed, shown, _ = judge_confident(played([True] * 10), Claim("reward", "lower", 0.95, 0.95), False)
    assert (passed, shown) == (False, pytest.approx(0.05 ** (1 / 10)))


@pytest.mark.parametrize("side", ["lower", "upper"])
def test_a_confident_rate_in_percent_is_refused_before_any_episode(side):
    with pytest.raises(ValueError, match="from 0 to 1"):
        GateSpec.model_validate({f"{side}_thresholds": {"success_rate": SURE | {"value": 80}}})


def returns(values):
    return [{"index": k, "reward": float(value)} for k, value in enumerate(values)]


@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize("values", [[100] * 10, [0] * 500, [0.1 + 0.2, 0.3] * 20])
def test_equal_returns_are_no_proof_without_a_range(side, values):
    bound = -5 if side == "lower" else 500
    passed, shown, message = judge_confident(returns(values), Claim("reward", side, bound, 0.95), False)
    assert (passed, shown) == (False, None) and "range: [low, high]" in message


def test_with_a_range_equal_returns_show_what_a_streak_of_wins_does():
    rate = anytime_lower_bound(100, 0, 0.95)
    lower = judge_confident(returns([500] * 100), Claim("reward", "lower", 450, 0.95, (-100, 500)), False)
    upper = judge_confident(returns([-100] * 100), Claim("reward", "upper", -90, 0.95, (-100, 500)), False)
    assert lower[:2] == (True, pytest.approx(-100 + 600 * rate))
    assert upper[:2] == (False, pytest.approx(500 - 600 * rate))
    assert rate < 0.05 ** (1 / 100)  # no valid bound can show more


def test_with_a_range_a_rare_disaster_fools_the_bound_no_more_often_than_it_states():
    rng = np.random.default_rng(5)
    samples = [returns(np.where(rng.random(30) < 0.02, -1000, rng.uniform(90, 110, 30))) for _ in range(100)]
    ranged, plain = (
        sum(
            judge_confident(sample, Claim("reward", "lower", 78, 0.95, limits), False)[0]
            for sample in samples
        )
        for limits in ((-1000, 110), None)
    )
    assert ranged <= 5 < 40 < plain


def test_a_return_outside_the_range_fails_and_is_named():
    result = judge_confident(returns([5, 5, 11.5]), Claim("reward", "lower", 0, 0.95, (0, 10)), False)
    assert result == (False, None, "reward is 11.5 in episode 2, outside its declared range [0, 10]")


@pytest.mark.parametrize(
    ("name", "bound", "words"),
    [
        ("reward", {"value": 1, "range": [0, 9]}, "with a confidence"),
        ("reward", SURE | {"range": [9, 0]}, "lower number first"),
        ("reward", SURE | {"range": [1, 9]}, "outside the range"),
        ("reward", SURE | {"range": [0, float("inf")]}, "finite"),
        ("success_rate", SURE | {"range": [0, 100]}, "0 or 1"),
    ],
)
def test_a_range_that_cannot_serve_is_refused(name, bound, words):
    with pytest.raises(ValueError, match=words):
        GateSpec.model_validate({"lower_thresholds": {name: bound}})


def test_only_lumpy_or_skewed_returns_are_doubted():
    quantiles = np.array([NormalDist().inv_cdf((k + 0.5) / 40) for k in range(40)])
    assert doubt_in_shape(returns(quantiles), "reward") is None
    assert doubt_in_shape(returns([0, 1] * 20), "reward") is None
    assert "skewed" in doubt_in_shape(returns(np.exp(quantiles)), "reward")
    assert "lumpy" in doubt_in_shape(returns([100] * 36 + [0] * 4), "reward")
    assert "lumpy" in doubt_in_shape(returns(quantiles + 100 * (np.arange(40) % 2)), "reward")


def on_slots(outcomes, slots):
    return [episode | {"slot": episode["index"] % slots} for episode in played(outcomes)]


def test_slots_with_different_tasks_are_looked_at_only_in_whole_rounds():
    episodes = on_slots(([True] * 20 + [False] * 20) * 3, 40)
    feed = settled(GateSpec.model_validate({"stop_early": True, "lower_thresholds": {"success_rate": SURE}}))
    assert next(k + 1 for k, episode in enumerate(episodes) if feed(episode)) == 80
    passed, _, message = judge_confident(
        episodes[:80], Claim("success_rate", "lower", 0.7, 0.95), True, slots=40
    )
    assert not passed and "is below 0.7" in message
    assert (
        "each of the 40 slots"
        in judge_confident(episodes[:20], Claim("success_rate", "lower", 0.7, 0.95), False, slots=40)[2]
    )


def test_one_success_over_unlike_slots_shows_no_rate():
    episodes = on_slots([True] + [False] * 9, 10)  # one slot at 5.1% would pass a binomial's bound too often
    assert judge_confident(episodes, Claim("success_rate", "lower", 0.0051, 0.95), False, slots=10)[:2] == (
        False,
        0,
    )
