"""What the table that ends a run tells."""

import json
import shutil
from pathlib import Path

import pytest

from tests.experiment.workspace import Workspace, wait_until

ROOT = Path(__file__).parents[2]
TASKS = "tests.rollout.test_scores"


@pytest.fixture
def here(tmp_path):
    here = Workspace(tmp_path)
    here.environment["PYTHONPATH"] = str(ROOT)
    return here


def run_of(target, episodes=4, **keys):
    env = {"target": f"{TASKS}:{target}", **keys.pop("env", {})}
    return {"env": env, "policy": {"type": "random"}, "evaluate": {"episodes": episodes}, **keys}


def table(done):
    return done.stdout[done.stdout.rindex("status") :]


def test_a_run_without_a_gate_is_not_called_passed(here):
    done = here.write({}, hopeless=run_of("Task")).run()
    assert done.returncode == 0
    assert "0.0%" in table(done) and "no gate" in table(done) and "passed" not in table(done)
    shutil.rmtree(here.out)
    done = here.write({}, a=run_of("Task"), b=run_of("Task", gate={"lower_thresholds": {"reward": 1}})).run()
    assert "passed: 2 of 2, but 1 had no gate" in done.stdout


@pytest.mark.parametrize("flags", [(), ("--in-process",)])
def test_each_tasks_score_the_interruptions_and_the_warnings_reach_the_table_and_the_result(here, flags):
    early = run_of("Task", env={"kwargs": {"flagged": [3]}})
    done = here.write({}, tasks=run_of("two_tasks"), rig=run_of("Rig"), early=early).run(*flags)
    assert "tasks:seed-0: env 0: 2 episodes, reward 2, success 100.0%" in table(done)
    assert "rig:seed-0: warning: interrupted 1 time by fault: servo 3" in table(done)
    assert "early:seed-0: warning: an episode showed a success" in table(done)
    assert "early:seed-0 warning: an episode showed a success" in done.stderr
    assert [row["success_rate"] for row in here.result("tasks")["slots"]] == [1, 0]
    assert here.result("rig")["interruptions"] == [{"cause": "fault", "text": "servo 3", "count": 1}]
    assert len(here.result("early")["warnings"]) == 1
    assert "servo 3" in (here.out / "kpi.json").read_text()
    assert "servo 3" in (here.out / "report.html").read_text()


@pytest.mark.parametrize(("env", "copies"), [({}, True), ({"seed_kwarg": "seed"}, False)])
def test_seeds_that_are_copies_are_named(here, env, copies):
    done = here.write({}, pool=run_of("SeededOnce", 12, env=env, seeds=[1, 2, 3])).run()
    assert ("pool: warning:" in table(done), "seed_kwarg" in table(done)) == (copies, copies)


def test_the_time_before_a_crash_counts_although_no_result_held_it(here):
    here.write({}, a=run_of("Task")).run()
    folder = here.folder("a")
    (folder / "result.json").unlink()
    (folder / "resume.json").write_text(json.dumps({"format_version": 1, "ticks": 32, "duration_s": 900}))
    assert here.run("--resume").returncode == 0
    assert 900 < here.result("a")["duration_s"] < 1100


def test_a_run_in_process_leaves_an_interim_result_too(here):
    command = here.write({}, a=run_of("Task", 10**7)).start("run", "night.yaml", "--in-process")
    wait_until((here.folder("a") / "result.json").exists)
    command.kill()
    command.communicate()
    assert (here.result("a")["status"], here.result("a")["duration_s"] >= 1) == ("interrupted", True)


def test_training_time_since_the_last_checkpoint_counts_after_a_crash(here):
    here.write({}, a={"env": {"target": f"{TASKS}:Task"}, "train": {"steps": 40, "rollout_steps": 20}}).run()
    interim = here.result("a") | {"status": "interrupted", "duration_s": 905, "train_duration_s": 900}
    (here.folder("a") / "result.json").write_text(json.dumps(interim))
    assert here.run("--resume").returncode == 0
    assert 900 <= here.result("a")["train_duration_s"] < 905 < here.result("a")["duration_s"]


def test_several_runs_print_one_tree_and_each_warning_once_unless_verbose(here):
    idle = {"connectors": {"observation": [{"type": "normalize"}]}, "seeds": [1, 2, 3]}
    here.write(a=idle, b=idle, c=idle)
    quiet, loud = here.run("--in-process"), here.run("--in-process", "--verbose", "--out", "loud")
    assert quiet.stdout.count("policy_inference") == 1
    assert len((quiet.stdout + quiet.stderr).splitlines()) < 30
    steps = json.loads((here.out / "timings.json").read_text())["totals"]["step"]["count"]
    assert f"step {steps:,} " in " ".join(quiet.stdout.split())
    assert "a:seed-1 and 8 more: warning: the normalize connector" in quiet.stdout
    assert quiet.stderr.count("the normalize connector") == 1
    assert "policy_inference" in (here.folder("c", 3) / "log.txt").read_text()
    assert loud.stdout.count("policy_inference") == 10
    assert loud.stdout.count("the normalize connector") == loud.stderr.count(" started") == 9
