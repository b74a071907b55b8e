"""The summary's words for SAC's results and for runs that were interrupted."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from rollwright.cli.summary import headline, remarks, table_of_runs
from rollwright.experiment.outcome import Outcome


def outcome_of(statuses, failed, **result):
    runs = [
        SimpleNamespace(
            key=name,
            name=name,
            seed=0,
            damage=None,
            completed=status == "completed",
            result=status and {"status": status, "metrics": {}, **result},
        )
        for name, status in zip("abc", statuses, strict=False)
    ]
    return Outcome("night", Path(), runs, dict.fromkeys(failed, ()))


@pytest.mark.parametrize(
    ("statuses", "failed", "words", "verdict"),
    [
        (
            ["completed", "interrupted", None],
            "bc",
            ["passed", "not judged", "not judged"],
            "interrupted: 2 of 3 did not pass yet",
        ),
        (
            ["completed", "interrupted"],
            "ab",
            ["FAILED", "not judged"],
            "FAILED: 2 of 2 did not pass, 1 of them unfinished",
        ),
        (["completed", None], "b", ["passed", "FAILED"], "FAILED: 1 of 2 did not pass"),
    ],
)
def test_an_interruption_is_not_called_a_failure_and_hides_none(statuses, failed, words, verdict):
    outcome = outcome_of(statuses, failed)
    assert [row[-1] for row in table_of_runs(outcome)[1:]] == words
    assert headline(outcome) == f"night {verdict}"


def test_a_correction_and_the_effort_are_told():
    metrics = {"unaided_success": 0.0, "human_share": 0.476, "robot_minutes": 1.17, "human_minutes": 0.51}
    assert list(remarks(outcome_of(["completed"], "", metrics=metrics, correction="a correction"))) == [
        "a: SAC learns a correction",
        "a: the last ten episodes of training: unaided success 0%, a hand's share 48%",
        "a: training took 1.2 robot minutes, 0.5 of them by hand",
    ]
