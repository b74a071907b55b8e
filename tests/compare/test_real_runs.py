"""The gate, compare and the report on what real runs wrote of slots, interruptions and warnings."""

import json
import shutil

import pytest

from rollwright.compare.comparison import compare_paths
from rollwright.gate import gate_logs
from tests.cli.test_summary import ROOT, run_of
from tests.experiment.workspace import Workspace
from tests.report.test_page import words

UNCOUNTED = "warned: an episode showed a success before its last step"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    here = Workspace(tmp_path_factory.mktemp("real"))
    here.environment["PYTHONPATH"] = str(ROOT)
    here.write(
        {},
        tasks=run_of("two_tasks", 12, seeds=[0, 1]),
        rig=run_of("Rig", 12, gate={"lower_thresholds": {"reward": 1}}),
        early=run_of("Task", 12, env={"kwargs": {"flagged": [3]}}),
    ).run("--in-process")
    return here.out


@pytest.fixture(scope="module")
def compared(out):
    return {run.name: run for run in compare_paths(out, shutil.copytree(out, out.parent / "again")).runs}


@pytest.fixture(scope="module")
def page(out):
    return words(out / "report.html")


def test_a_fault_is_named_and_its_episode_has_no_return(out, compared, page):
    kpi = json.loads((out / "kpi.json").read_text())["rig:seed-0"]
    assert kpi["interruptions"] == [{"cause": "fault", "text": "servo 3", "count": 1}]
    assert (kpi["success"], kpi["reward"], kpi["success_rate"]) == (False, None, 0.9167)
    assert "1 ended by fault" in kpi["msg"]
    assert compared["rig"].quality.verdict == "inconclusive"
    assert "the candidate had 1 interruption: fault: servo 3" in " ".join(compared["rig"].warnings)
    assert "1 of 12 episodes cut short from outside (1 fault)" in page


def test_each_slot_is_scored_over_both_seeds(compared, page):
    assert compared["tasks"].quality.counts == (24, 24)
    assert "0 12 2 100% 2 1 12 20 0% 20" in page


def test_a_success_that_did_not_count_is_told_wherever_the_rate_is_and_fails_nothing(out, compared, page):
    job = next(job for job in gate_logs(out, strict=True).jobs if job.workflow == "early")
    assert job.passed and f"the run {UNCOUNTED}" in " ".join(job.notes)
    assert f"both sides {UNCOUNTED}" in " ".join(compared["early"].warnings)
    assert f"the run {UNCOUNTED}" in page


def test_equal_returns_get_no_interval(compared, page):
    quality = compared["early"].quality
    assert (quality.metrics["reward"].verdict, quality.metrics["reward"].interval) == ("same", None)
    assert "the difference never varied" in quality.reasons[0]
    assert "12 episodes, all equal 8 no interval" in page and "8 to 8" not in page
