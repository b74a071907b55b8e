import itertools

import numpy as np
import pytest

from benchmarks import trials
from rollwright.evidence.paired import Tournament, blocks_needed, paired_interval


def played(blocks, confidence=0.95, margin=0.1):
    tournament = Tournament(len(blocks[0]), confidence, margin)
    for block in blocks:
        tournament.add(np.array([block], float))
        tournament.judge()
    return tournament


def test_equal_policies_get_a_winner_within_the_risk_over_all_possible_trials():
    first = np.array(list(itertools.product([0.0, 1.0], repeat=12)))
    tournament = Tournament(2, 0.8, 0, len(first))
    for results in first.T:
        tournament.add(np.stack([results, 1 - results], axis=1))
        tournament.judge()
    assert 0.05 < tournament.over.mean() <= 0.2


def test_a_drifting_rig_fools_policies_played_in_a_row_and_not_those_in_blocks():
    rng = np.random.default_rng(1)
    assert trials.trial(trials.drifting(rng, 400, 2), trials.DAY).any_dropped <= 0.05
    assert trials.one_after_the_other(rng, 400) > 0.5


def test_the_interval_covers_the_average_of_a_difference_that_changes_sign():
    rng, rates = np.random.default_rng(2), np.repeat([0.9, 0.2], [60, 40])
    truth = (2 * rates - 1).mean()
    ends = [
        paired_interval(1.0 * (rng.random(100) < rates), 1.0 * (rng.random(100) > rates), 0.025)
        for _ in range(60)
    ]
    assert np.mean([low < truth < high for low, high in ends]) >= 0.95
    assert max(high - low for low, high in ends) < 0.7


def test_a_beaten_policy_is_dropped_while_the_others_play_on():
    tournament = played([[1, 1, 0]] * 20)
    assert tournament.playing.tolist() == [[True, True, False]]
    assert (
        played([[1, 0]] * 20).blocks[0, 0, 1] < tournament.blocks[0, 0, 2] < tournament.blocks[0, 0, 1] == 20
    )


def test_policies_that_always_tie_are_alike_but_never_without_a_margin():
    assert played([[1, 1]] * 80).over.all()
    assert not played([[1, 1]] * 20).over.any()
    assert not played([[1, 1]] * 300, margin=0).over.any()


@pytest.mark.parametrize("block", [[1, np.nan], [np.nan, 0], [np.nan, np.nan]])
def test_unknown_results_show_neither_a_winner_nor_a_tie(block):
    assert not played([block] * 100).over.any()


def test_the_blocks_that_are_foretold_are_those_that_trials_take():
    ends = trials.trial(trials.steady(np.random.default_rng(3), 300, [0.3, 0.7]), 400)
    needed = blocks_needed(0.4, 2, 0.95)
    assert needed.mean == pytest.approx(ends.blocks.mean(), rel=0.15)
    assert (ends.blocks <= needed.nine_in_ten).mean() == pytest.approx(0.9, abs=0.06)
    assert blocks_needed(0.4, 5, 0.95).mean > needed.mean
