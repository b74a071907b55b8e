"""The teaching tutorial and its demo, with too little learning to pass. `make demo-teach` runs it in full."""

import json
import re
import shlex
import subprocess
import sys

import pytest
import yaml

from rollwright import load_results
from rollwright.datasets import Dataset
from rollwright.experiment.file.starter import write_starter
from rollwright.results.folder import RunFolder
from tests.robot.operator.web import test_browser
from tests.robot.servers import ROOT, environment

browser, visit = test_browser.browser, test_browser.visit

TUTORIAL = (ROOT / "docs/tutorials/teach-a-robot.md").read_text()
BRIEFLY = [
    *("runs.demos.evaluate.episodes=1", "runs.imitate.train.updates=5"),
    *("runs.improve.train.steps=60", "runs.improve.train.pretrain_updates=5"),
    *("runs.before.evaluate.episodes=1", "runs.after.evaluate.episodes=1"),
]
# On a loaded machine a page may well be silent for a second.
PATIENT_SERVER = """import sys
if "serve" in sys.orig_argv:
    from rollwright.robot.operator.web import pages
    pages.SILENT_BEATS = pages.FIRST_BEATS = 1200
"""


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL)


def start(folder, *command, **variables):
    pipes = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
    }
    return subprocess.Popen(
        [sys.executable, *command], cwd=folder, env=environment(folder) | variables, **pipes
    )


def said(process, lead):
    return next(line for line in process.stdout if line.startswith(lead)).split()[-1]


def test_the_tutorial_shows_the_starters_experiment(tmp_path):
    write_starter(tmp_path, "teach")
    (shown,) = map(yaml.safe_load, blocks("yaml"))
    assert shown == yaml.safe_load((tmp_path / "experiment.yaml").read_text())


@pytest.mark.slow
def test_the_tutorial_runs_from_start_to_end_and_its_gate_fails_a_policy_that_has_not_learnt(tmp_path):
    lines = "".join(blocks("sh")).splitlines()
    init, serve, run, by_hand = (
        shlex.split(line, comments=True) for line in lines if line.startswith("roll")
    )

    def finish(*words):
        with start(tmp_path, "-m", *words) as process:
            output = process.stdout.read()
        return process.returncode, output

    assert finish(*init)[0] == 0
    with start(tmp_path, "-m", *serve, "0", "--port", "0") as server:
        try:
            code, output = finish(*run, f"shared.env.remote={said(server, 'listening on')}", *BRIEFLY)
        finally:
            server.terminate()
    assert code == 1, output
    results = load_results(tmp_path / "results/teach")
    assert {row["status"] for row in results.rows} == {"completed"}
    assert [row["name"] for row in results.rows if not row["passed"]] == ["after"]
    assert next(row for row in results.rows if row["name"] == "improve")["human_steps"] > 0
    assert json.loads((results.folder / "trials/seed-0/verdict.json").read_text())["blocks"] == 1
    assert "The trial" in (results.folder / "report.html").read_text()

    with start(tmp_path, "-m", *by_hand, "--web", "0", "--port", "0") as server:
        try:
            assert said(server, "console at").startswith("http://127.0.0.1:")
        finally:
            server.terminate()


class Person:
    """Looks at the page and presses a key, again and again, since a page that doubts its link takes none."""

    def __init__(self, page, results):
        self._page, self._results = page, results

    def act(self):
        page, runs = self._page, self._results / "runs"
        showing, judging = not (runs / "imitate").exists(), (runs / "after").exists()
        in_control = "Operator in control" in page.locator("#state").text_content()
        base = page.locator(".joint .goal").first.text_content()  # a dash while the link is in doubt
        if in_control and showing and not (base[-1].isdigit() and float(base) >= 0.2):
            page.keyboard.press("ArrowRight", delay=500)
        elif in_control:
            page.keyboard.press("k" if showing else "p")
        elif page.locator("#choices .primary:enabled").count():
            page.keyboard.press("Enter")
        elif judging and page.locator("#fail:enabled").count():
            page.keyboard.press("f")
        elif not (showing or judging):
            page.keyboard.press("o")
        page.wait_for_timeout(500)


@pytest.mark.slow
def test_with_one_flag_a_person_at_the_page_shows_the_task_takes_over_and_judges_the_trial(
    tmp_path, visit, background
):
    (tmp_path / "sitecustomize.py").write_text(PATIENT_SERVER)
    command = ROOT / "examples/robot/teach.py", "--by-hand", *BRIEFLY, "runs.improve.train.steps=200"
    with start(tmp_path, *command, PYTHONPATH=str(tmp_path)) as demo:
        try:
            page = visit(said(demo, "console at"), viewport={"width": 640, "height": 400})
            (folder,) = (tmp_path / "results/demo-teach").iterdir()
            person = Person(page, folder / "results")
            output = background(demo.stdout.read)
            while not output.done():
                person.act()
        finally:
            demo.terminate()
    assert demo.returncode == 1, output.result()

    rows = {row["name"]: row for row in load_results(folder / "results").rows}
    assert {row["status"] for row in rows.values()} == {"completed"}, output.result()
    shown = Dataset(folder / "results/runs/demos/seed-1000/dataset")[0]
    assert shown["action"][-1, 0] >= 0.2 and shown["next.success"][-1]
    assert rows["demos"]["control_rate_hz"] < 11
    assert 0 < rows["improve"]["human_steps"] < 200
    for name in ("before", "after"):
        (episode,) = RunFolder.of(folder / "results", name, 0).read_episodes()
        assert episode["end_reason"] == "failure"
