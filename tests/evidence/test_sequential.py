import pytest

from rollwright.evidence.sequential import RateTest, anytime_lower_bound, shows_above


def stopping(true_rate, bound, confidence, most):
    """Exactly, over all sequences: the chance of "above", of "below", and the mean number of episodes."""
    alive, above, below, episodes = {0: 1.0}, 0.0, 0.0, 0.0
    for n in range(1, most + 1):
        episodes += sum(alive.values())
        reached = {
            k: alive.get(k - 1, 0) * true_rate + alive.get(k, 0) * (1 - true_rate)
            for k in range(min(alive), max(alive) + 2)
        }
        alive = {}
        for k, chance in reached.items():
            if shows_above(k, n - k, bound, confidence):
                above += chance
            elif shows_above(n - k, k, 1 - bound, confidence):
                below += chance
            else:
                alive[k] = chance
    return above, below, episodes


@pytest.mark.parametrize(("bound", "confidence"), [(0.7, 0.95), (0.9, 0.8)])
def test_looking_after_every_episode_keeps_the_stated_error(bound, confidence):
    above, below, _ = stopping(bound, bound, confidence, 150)
    assert 0 < above <= 1 - confidence
    assert 0 < below <= 1 - confidence


@pytest.mark.parametrize("true_rate", [0.5, 0.9])
def test_a_clear_case_is_settled_in_fifty_episodes_on_average(true_rate):
    above, below, episodes = stopping(true_rate, 0.7, 0.95, 250)
    assert (above if true_rate > 0.7 else below) > 0.99
    assert episodes <= 50


def test_the_first_answer_stands():
    test = RateTest(0.7, 0.95)
    assert test.feed([True] * 20 + [False] * 100) is True
    assert test.failures == 0


def test_a_rate_of_one_is_refuted_by_a_failure_and_never_shown():
    assert RateTest(1.0, 0.95).feed([True] * 500) is None
    assert RateTest(1.0, 0.95).feed([True, False]) is False


def test_the_lower_bound_is_where_the_test_turns():
    bound = anytime_lower_bound(18, 2, 0.95)
    assert shows_above(18, 2, bound, 0.95)
    assert not shows_above(18, 2, bound + 1e-6, 0.95)
