import csv
import json

from rollwright.gate.scores import score_suites
from rollwright.report.page import write_report
from rollwright.report.scores import write_scores
from rollwright.results.experiment import read_experiment
from tests.compare.folders import episodes
from tests.experiment.workspace import Workspace
from tests.gate.suites import won, write_suite

TEXTS = ["=1+1", "@SUM(A1)", "-2", "+cmd", "\t=1", "1-2", "TRUE", '<b>größe</b>, "x";=1\n=2']


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_tasks_name_stays_text_in_the_csv_and_on_the_page_and_numbers_stay_numbers(tmp_path):
    write_suite(tmp_path, {"=p": {text: [episodes([-1, -2])] for text in TEXTS}})
    write_scores(score_suites(read_experiment(tmp_path).runs), tmp_path / "scores.csv")
    rows = [row for row in read_csv(tmp_path / "scores.csv") if row["metric"] == "reward"]
    tasks = [
        "'=1+1",
        "'@SUM(A1)",
        "'-2",
        "'+cmd",
        "'\\t=1",
        "'1-2",
        "'TRUE",
        '\'<b>größe</b>, "x";=1\\n=2',
        "",
    ]
    assert [row["task"] for row in rows] == tasks
    assert {(row["setting"], row["value"]) for row in rows} == {("'=p", "-1.5")}
    page = write_report(tmp_path).read_text()
    assert "&lt;b&gt;größe" in page and "<b>größe" not in page


def test_the_page_fails_with_a_mean_although_no_run_does(tmp_path):
    gate = {"gate": {"lower_thresholds": {"success_rate:mean_over_tasks": 0.9}}}
    page = write_report(write_suite(tmp_path, {"p": {"a": [won(7)], "b": [won(8)]}}, gate)).read_text()
    assert 'class="banner failed"' in page and "p:mean-over-tasks" in page and "<b>75.0%</b>" in page


def test_a_run_ends_with_its_suite_in_the_terminal_the_csv_and_the_verdict(tmp_path):
    shared = {
        "policy": {"type": "random"},
        "env": {"max_episode_steps": 5},
        "evaluate": {"episodes": 4},
        "success": {"min_reward": 0},
        "gate": {"lower_thresholds": {"success_rate:mean_over_tasks": 0.5}},
        "sweep": {"env.id": ["CartPole-v1", "Acrobot-v1"]},
    }
    broken = {"policy": {"type": "callable", "target": "one_sided:act"}}
    (tmp_path / "one_sided.py").write_text(
        "def act(observation):\n    return int(0 / (len(observation) == 4))\n"
    )
    workspace = Workspace(tmp_path).write(shared, random={}, broken=broken)
    done = workspace.run("--in-process")
    assert done.returncode == 1
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "CartPole-v1 100.0% [51.0%, 100.0%] 100.0% [51.0%, 100.0%]" in lines
    assert "Acrobot-v1 0.0% [0.0%, 49.0%] missing" in lines
    assert any(line.startswith("overall 50.0% [") and line.endswith("missing") for line in lines)
    assert "night FAILED: 2 of 6 did not pass" in lines
    overall = [row for row in read_csv(workspace.out / "scores.csv") if row["scope"] == "overall"][:2]
    assert [(row["setting"], row["value"], row["over"]) for row in overall] == [
        ("random", "0.5", "episodes"),
        ("broken", "", ""),
    ]
    assert overall[1]["missing"] == "no score for 1 of 2 tasks: Acrobot-v1 (seed-0 failed)"
    kpi = json.loads((workspace.out / "kpi.json").read_text())
    assert [kpi[f"{name}:mean-over-tasks"]["success"] for name in ("random", "broken")] == [True, False]
