import numpy as np
import pytest
from scipy.special import ndtri

from rollwright.evidence.intervals import mean_interval, wilson_interval
from rollwright.evidence.sequential import mean_lower_bound
from rollwright.evidence.stratified import independent_values, mean_of_means, rate_interval, student_interval

RATES = {"even": [0.5] * 6, "high": [0.93] * 6, "mixed": [0.05, 0.3, 0.5, 0.7, 0.9, 0.99]}


def luck(random, tasks, units, shared):
    """Standard normal values. `shared` of their variance is the unit's own, the same in each task."""
    return np.sqrt(shared) * random.normal(size=units) + np.sqrt(1 - shared) * random.normal(
        size=(tasks, units)
    )


def as_tasks(values):
    return [dict(enumerate(row)) for row in np.asarray(values, float).tolist()]


def wins(random, rates, episodes, shared):
    return as_tasks(luck(random, len(rates), episodes, shared) < ndtri(rates)[:, None])


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("won", [0, 1, 7, 20])
def test_one_task_has_wilsons_interval(won):
    assert rate_interval(as_tasks([np.arange(20) < won]), 0.95) == pytest.approx(
        wilson_interval(won, 20), abs=1e-6
    )


def test_a_task_weighs_the_same_however_many_episodes_it_has():
    assert mean_of_means([dict.fromkeys(range(90), 1.0), dict.fromkeys(range(10), 0.0)]) == 0.5


def test_copies_of_a_task_are_no_more_evidence_than_one():
    values = np.random.default_rng(0).normal(size=12)
    assert student_interval(as_tasks([values] * 5), 0.95) == pytest.approx(mean_interval(values))
    assert rate_interval(as_tasks([[1] * 10] * 10), 0.95)[0] == pytest.approx(wilson_interval(10, 10)[0])


def test_tasks_with_seeds_of_their_own_add_up():
    tasks = [{(task, k): 1.0 for k in range(10)} for task in range(10)]
    assert rate_interval(tasks, 0.95)[0] == pytest.approx(wilson_interval(100, 100)[0])
    assert len(independent_values(tasks)) == 100
    assert independent_values([tasks[0], {(1, 0): 1.0}]) is None


def test_values_that_never_vary_give_no_interval():
    assert student_interval(as_tasks([[500] * 20, [0.1] * 20]), 0.95) is None


@pytest.mark.parametrize("shared", [0, 0.5, 1])
@pytest.mark.parametrize("rates", RATES)
def test_the_overall_rate_is_covered_however_the_tasks_share_their_luck(rates, shared):
    random, truth = np.random.default_rng(1), np.array(RATES[rates])
    intervals = [rate_interval(wins(random, truth, 20, shared), 0.95) for _ in range(200)]
    assert coverage(intervals, truth.mean()) >= 0.915
    assert np.mean([high - low for low, high in intervals]) < (0.2, 0.3, 0.42)[int(2 * shared)]


@pytest.mark.parametrize(("units", "shared"), [(3, 0), (3, 0.8), (20, 0.5)])
def test_the_overall_mean_is_covered_as_often_as_it_says(units, shared):
    random, levels = np.random.default_rng(2), np.array([[-100], [5], [3000]])
    samples = (levels + [[30], [1], [400]] * luck(random, 3, units, shared) for _ in range(1500))
    intervals = [student_interval(as_tasks(sample), 0.95) for sample in samples]
    assert coverage(intervals, levels.mean()) == pytest.approx(0.95, abs=0.015)


def test_the_gates_bound_holds_where_all_tasks_fail_together():
    random, truth = np.random.default_rng(3), np.array(RATES["high"])
    shown = [mean_lower_bound(independent_values(wins(random, truth, 30, 1)), 0, 1, 0.95) for _ in range(100)]
    assert np.mean(np.array(shown) > truth.mean()) <= 0.05
    assert np.median(shown) > 0.7
