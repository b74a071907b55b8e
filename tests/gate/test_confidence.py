import pytest

from rollwright.gate.confidence import judge_confident, settled
from rollwright.gate.spec import GateSpec

SURE = {"value": 0.7, "confidence": 0.95}


def played(outcomes):
    return [{"index": k, "success": won, "reward": float(bool(won))} for k, won in enumerate(outcomes)]


def stops_after(outcomes, stop_early=True, **gate):
    feed = settled(GateSpec.model_validate({"stop_early": stop_early, **gate}))
    return next((k + 1 for k, episode in enumerate(played(outcomes)) if feed(episode)), None)


def test_a_perfect_rate_needs_enough_episodes():
    assert not judge_confident(played([True] * 13), "success_rate", "lower", 0.8, 0.95, False)[0]
    passed, shown, _ = judge_confident(played([True] * 14), "success_rate", "lower", 0.8, 0.95, False)
    assert passed
    assert shown == pytest.approx(0.05 ** (1 / 14))


def test_a_failure_tells_too_few_episodes_from_a_rate_that_is_too_low():
    assert (
        "more episodes" in judge_confident(played([True] * 5), "success_rate", "lower", 0.8, 0.95, False)[2]
    )
    assert "is below" in judge_confident(played([False] * 5), "success_rate", "lower", 0.8, 0.95, False)[2]


@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize("won", [True, False])
def test_the_gate_agrees_with_the_decision_to_stop(side, won):
    n = stops_after([won] * 100, **{f"{side}_thresholds": {"success_rate": SURE}})
    assert n < 20
    assert judge_confident(played([won] * n), "success_rate", side, 0.7, 0.95, True)[0] == (
        won == (side == "lower")
    )
    assert not judge_confident(played([won] * (n - 1)), "success_rate", side, 0.7, 0.95, True)[0]


def test_episodes_after_a_gap_in_the_indices_do_not_enter_the_test():
    episodes = played([True] * 40)
    del episodes[3]
    passed, _, message = judge_confident(episodes, "success_rate", "lower", 0.7, 0.95, True)
    assert not passed
    assert "3 successes in the first 3 episodes" in message


@pytest.mark.parametrize("missing", [None, "yes", 0.5, float("nan")])
def test_an_episode_without_an_outcome_fails_the_bound_and_never_stops(missing):
    outcomes = [missing] + [True] * 60
    passed, shown, message = judge_confident(played(outcomes), "success_rate", "lower", 0.7, 0.95, True)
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
    assert judge_confident(episodes, "reward", "lower", 9.5, 0.95, False)[:2] == (
        True,
        pytest.approx(10 - reach),
    )
    upper = judge_confident(episodes, "episode_length", "upper", 10.4, 0.95, False)
    assert upper[:2] == (False, pytest.approx(10 + reach))


@pytest.mark.parametrize("n", [0, 3])
def test_a_few_equal_returns_show_nothing(n):
    assert judge_confident([{"reward": 500.0}] * n, "reward", "lower", 1, 0.95, False)[:2] == (False, None)


def test_a_return_of_0_or_1_is_bounded_as_a_rate():
    passed, shown, _ = judge_confident(played([True] * 10), "reward", "lower", 0.95, 0.95, False)
    assert (passed, shown) == (False, pytest.approx(0.05 ** (1 / 10)))


@pytest.mark.parametrize("side", ["lower", "upper"])
def test_a_confident_rate_in_percent_is_refused_before_any_episode(side):
    with pytest.raises(ValueError, match="from 0 to 1"):
        GateSpec.model_validate({f"{side}_thresholds": {"success_rate": SURE | {"value": 80}}})
