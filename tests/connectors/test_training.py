import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rollwright.connectors.training import ClipReward, Gae, NormalizeReward, ScaleReward

fractions = st.sampled_from([0.0, 0.5, 0.95, 1.0])


def random_columns(steps, slots, seed):
    """Whatever must not be read is NaN."""
    random = np.random.default_rng(seed)
    terminated, truncated, invalid = random.random((3, steps, slots)) < 0.15
    reward, value, next_value = random.normal(size=(3, steps, slots))
    return {
        "reward": np.where(invalid, np.nan, reward),
        "value": value,
        "next_value": np.where(terminated, np.nan, next_value),
        "terminated": terminated,
        "truncated": truncated,
        "valid": ~invalid,
    }


def obvious_advantage(c, start, slot, gamma, gae_lambda):
    total, weight = 0.0, 1.0
    for t in range(start, len(c["reward"])):
        at = t, slot
        if not c["valid"][at]:
            break
        future = 0.0 if c["terminated"][at] else c["next_value"][at]
        total += weight * (c["reward"][at] + gamma * future - c["value"][at])
        if c["terminated"][at] or c["truncated"][at]:
            break
        weight *= gamma * gae_lambda
    return total


@settings(max_examples=200)
@given(st.integers(1, 40), st.integers(1, 3), st.integers(0, 10**6), fractions, fractions)
def test_gae_matches_the_obvious_sum(steps, slots, seed, gamma, gae_lambda):
    columns = random_columns(steps, slots, seed)
    result = Gae(gamma, gae_lambda)(columns, None)
    expected = [
        [obvious_advantage(columns, t, n, gamma, gae_lambda) for n in range(slots)] for t in range(steps)
    ]
    np.testing.assert_allclose(result["advantage"], expected, atol=1e-9)
    np.testing.assert_allclose(result["return"], expected + columns["value"], atol=1e-9)


def test_rewards_are_scaled_by_the_deviation_of_returns_that_carry_across_rollouts():
    piece, running, seen = NormalizeReward(0.9), np.zeros(2), []
    for seed in range(3):
        columns = random_columns(20, 2, seed)
        for t in range(20):
            running = 0.9 * running + np.nan_to_num(columns["reward"][t])
            seen += running[columns["valid"][t]].tolist()
            running[columns["terminated"][t] | columns["truncated"][t]] = 0
        valid = columns["valid"]
        np.testing.assert_allclose(
            piece(columns, None)["reward"][valid], columns["reward"][valid] / np.std(seen)
        )


def test_scaling_and_clipping_leave_the_raw_rewards():
    raw = {"reward": np.array([[1.0, -30.0]])}
    assert ClipReward(2)(ScaleReward(0.1)(raw, None), None)["reward"].tolist() == [[0.1, -2]]
    assert raw["reward"].tolist() == [[1, -30]]
