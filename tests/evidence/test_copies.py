import numpy as np
import pytest

from rollwright.evidence.copies import copies_warning, find_copies


def seeds(*returns):
    return {
        f"s{k}": [{"reward": float(value), "length": 9} for value in own] for k, own in enumerate(returns)
    }


@pytest.mark.parametrize(
    "returns", [[21, 34, 18], [-1203.4417, -977.1234], [500] * 9 + [431.23456], [0, 1, 1, 0, 1] * 4]
)
def test_the_same_varying_episodes_are_copies(returns):
    assert find_copies(seeds(returns, [7] * len(returns), returns, returns)) == [["s0", "s2", "s3"]]


@pytest.mark.parametrize(
    "returns", [[500] * 100, [0.955] * 10, [], [3.14159], [0, 1], [1] * 9 + [0], [np.nan] * 9]
)
def test_seeds_that_merely_agree_are_no_copies(returns):
    assert find_copies(seeds(returns, returns, returns)) == []


def test_equal_returns_with_the_same_varying_lengths_are_copies():
    played = [{"reward": None, "length": length, "success": True} for length in (12, 40, 33, 27)]
    assert find_copies({"a": played, "b": played}) == [["a", "b"]]


@pytest.mark.parametrize(("count", "episodes"), [(3, 3), (3, 10), (40, 5), (40, 10)])
@pytest.mark.parametrize("chances", [[0.5, 0.5], [0.9, 0.1], [0.6, 0.2, 0.2], [0.9, 0.05, 0.05]])
def test_independent_seeds_with_few_outcomes_are_seldom_taken_for_copies(count, episodes, chances):
    draws = np.random.default_rng(0).choice(len(chances), (200, count, episodes), p=chances)
    assert sum(bool(find_copies(seeds(*draw))) for draw in draws) <= 4


def test_the_warning_names_the_seeds_and_the_key():
    assert copies_warning(["a", "b"]).startswith("a, b are copies")
    assert "env.seed_kwarg" in copies_warning(["a", "b"])


def test_seeds_that_all_solve_the_same_tasks_are_no_copies():
    played = [{"reward": k % 2, "success": k % 2 == 1, "slot": k % 10} for k in range(100)]
    assert find_copies({"a": played, "b": played}) == []


@pytest.mark.parametrize("slots", [2, 12])
def test_slots_that_replay_varying_episodes_are_copies(slots):
    played = [{"reward": 10 + k, "slot": k % slots} for k in range(12)]
    assert find_copies({"a": played, "b": played}) == [["a", "b"]]
