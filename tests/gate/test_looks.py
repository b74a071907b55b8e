"""Adding episodes until a bound passes."""

import numpy as np
import pytest
from scipy.stats import binom

from rollwright.evidence.looks import risk_left
from rollwright.gate.confidence import Claim, judge_confident
from rollwright.gate.looks import Look, judge_after_looks

COUNTS = (20, 30, 40, 55, 70, 100)


def share_that_passes(judge, samples, key, claim):
    """Of users who add episodes until it does."""
    passes = 0
    for values in samples.tolist():
        played = [{"index": index, key: value} for index, value in enumerate(values)]
        for place, count in enumerate(COUNTS):
            if judge([Look(seen, False) for seen in COUNTS[:place]], played[:count], claim, False)[0]:
                passes += 1
                break
    return passes / len(samples)


def naive(looks, *arguments):
    return judge_confident(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "side"), [("success_rate", "lower"), ("reward", "upper")])
def test_a_rate_on_the_bound_passes_no_more_often_than_the_confidence_allows(metric, side):
    random = np.random.default_rng(0)
    bound = (metric.removesuffix("_rate"), Claim(metric, side, 0.6, 0.9))
    on_it, better = (
        random.random((count, 100)) < rate
        for count, rate in ((600, 0.6), (50, 0.85 if side == "lower" else 0.35))
    )
    assert share_that_passes(naive, on_it, *bound) > 0.15
    assert share_that_passes(judge_after_looks, on_it, *bound) <= 0.1
    assert share_that_passes(judge_after_looks, better, *bound) > 0.9


def test_students_bound_has_only_its_first_look():
    samples, claim = np.random.default_rng(0).normal(size=(200, 100)), Claim("reward", "lower", 0, 0.9)
    first = sum(
        judge_confident([{"reward": x} for x in row[:20]], claim, False)[0] for row in samples.tolist()
    )
    assert share_that_passes(judge_after_looks, samples, "reward", claim) == first / 200 < 0.15
    assert share_that_passes(naive, samples, "reward", claim) > 0.2


def test_a_look_at_too_few_episodes_or_with_a_range_costs_nothing():
    played = [{"reward": 5 + index % 3} for index in range(60)]
    assert judge_after_looks([Look(5, False)], played, Claim("reward", "lower", 4, 0.95), False)[0]
    bound = (Claim("reward", "lower", 4, 0.95, (0, 10)), False)
    assert judge_after_looks([Look(10, False)], played, *bound) == judge_confident(played, *bound)


def test_an_earlier_pass_does_not_stand_against_later_episodes():
    played = [{"success": index < 20} for index in range(60)]
    bound = (Claim("success_rate", "lower", 0.85, 0.95), False)
    assert judge_after_looks([Look(20, False)], played[:20], *bound)[0]
    assert not judge_after_looks([Look(20, False)], played, *bound)[0]


@pytest.mark.parametrize("episodes", [5, 14, 50, 333])
def test_the_first_look_and_the_risk_that_is_left_add_up(episodes):
    def passes(won):
        played = [{"success": index < won} for index in range(episodes)]
        return judge_confident(played, Claim("success_rate", "lower", 0.8, 0.95), False)[0]

    spent = sum(binom.pmf(won, episodes, 0.8) for won in range(episodes + 1) if passes(won))
    assert spent + risk_left(episodes, 0.8, 0.95) == pytest.approx(0.05)
