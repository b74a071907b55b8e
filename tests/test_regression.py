"""The verdicts of `make bench-against`, on made-up rounds."""

import math

import pytest

from benchmarks.figures import Figure
from benchmarks.regression import in_doubt, interval, show

TIME, MEMORY = Figure("collect", "time", None), Figure("scaling", "memory", None, timed=False)


def test_the_interval_is_the_sign_tests():
    assert interval(range(1, 6)) == (0, math.inf)
    assert interval(range(1, 7)) == (1, 6)
    assert interval(range(1, 101)) == (40, 61)


@pytest.mark.parametrize(
    ("figure", "passes", "doubt", "lost"),
    [
        (TIME, [[1.0] * 9, [1.0] * 9 + [3.0]], False, False),
        (TIME, [[1.06] * 3, [1.07] * 3], False, True),
        (TIME, [[1.0] * 50], True, False),
        (TIME, [[1.0, 1.2, 1.2]] * 2, True, True),
        (MEMORY, [[1.01]], False, False),
        (MEMORY, [[1.1]], True, True),
        (MEMORY, [[1.1], [1.0], [1.0]], False, False),
        (MEMORY, [[math.nan]] * 3, False, True),
        (Figure("robot", "step", None), [[2.0] * 3] * 2, False, False),
    ],
)
def test_a_median_over_the_limit_is_a_loss_and_doubt_is_shown(figure, passes, doubt, lost, capsys):
    assert in_doubt(figure, passes, 1.05) == doubt
    assert show(figure, passes, 1.05) == lost
    line = capsys.readouterr().out
    assert ("in doubt" in line, "WORSE" in line) == (doubt, lost)
