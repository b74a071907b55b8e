"""Running an experiment from Python."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollwright.errors import UsageError
from rollwright.experiment.executors.interface import Stop
from rollwright.experiment.file.plan import read_experiment_file
from rollwright.experiment.listener import Listener
from rollwright.experiment.output.folder import take_output
from rollwright.experiment.runner import Options, run_experiment
from tests.experiment.workspace import Workspace


@pytest.fixture
def here(tmp_path):
    return Workspace(tmp_path)


def run(plan, options):
    return run_experiment(plan, options, Listener(), Stop())


def test_a_folder_that_holds_anything_is_left_untouched(here):
    plan = read_experiment_file(here.write(a={}).path / "night.yaml")
    here.out.mkdir(parents=True)
    (here.out / "thesis.txt").write_text("mine")
    for flags in ({}, {"resume": True}, {"only": ["a"]}):
        with pytest.raises(UsageError, match="never overwritten"):
            run(plan, Options(here.out, **flags))
    assert [path.name for path in here.out.iterdir()] == ["thesis.txt"]


def test_resume_refuses_a_changed_file_and_shows_the_difference(here):
    file = here.write(a={}, b={}).path / "night.yaml"
    with take_output(here.out, read_experiment_file(file), None, resume=False):
        pass
    with pytest.raises(UsageError, match="add --resume"):
        run(read_experiment_file(file), Options(here.out))
    here.write(a={"evaluate": {"episodes": 4}}, c={})
    with pytest.raises(UsageError) as refusal:
        run(read_experiment_file(file), Options(here.out, resume=True))
    for line in ("runs.a.evaluate.episodes: was 5, is now 4", "runs.b: removed"):
        assert line in str(refusal.value)


def test_an_output_name_that_the_system_refuses_is_a_clear_error(here):
    plan = read_experiment_file(here.write(a={}).path / "night.yaml")
    with pytest.raises(UsageError, match="too long"):
        run(plan, Options(here.path / ("x" * 300)))


def test_a_thread_gets_the_outcome_and_nothing_is_printed(here, capfd):
    here.write(
        good={}, missed={"gate": {"lower_thresholds": {"reward": 501}}}, wrong={"env": {"id": "No-v1"}}
    )
    plan = read_experiment_file(here.path / "night.yaml")
    with ThreadPoolExecutor() as thread:
        outcome = thread.submit(run, plan, Options(here.out)).result()
    assert [run.key for run in outcome.runs if run.completed] == ["good:seed-0", "missed:seed-0"]
    assert set(outcome.failures) == {"missed:seed-0", "wrong:seed-0"}
    assert not outcome.passed and not outcome.interrupted
    (mistake,) = outcome.mistakes
    assert "runs.wrong.env" in str(mistake)
    assert outcome.merged and all((here.out / name).exists() for name in outcome.merged)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("in_process", [False, True])
def test_another_thread_can_stop_it(here, in_process):
    class Watcher(Listener):
        def on_update(self, update):
            if update.done:
                under_way.set()

    long = {"env": {"id": "CartPole-v1"}, "evaluate": {"episodes": 100_000}}
    plan = read_experiment_file(here.write(a=long, later={}).path / "night.yaml")
    under_way, stop = threading.Event(), Stop()
    with ThreadPoolExecutor() as thread:
        running = thread.submit(
            run_experiment, plan, Options(here.out, in_process=in_process), Watcher(), stop
        )
        assert under_way.wait(120)
        stop.ask()
    assert running.result().interrupted
    assert here.result("a")["status"] == "interrupted"
    assert here.result("a")["episodes"] == len(here.episodes("a")) > 0
    assert not here.folder("later").exists()


def test_a_script_without_a_main_guard_runs_once(here):
    script = """
from pathlib import Path
from rollwright.experiment.executors.interface import Stop
from rollwright.experiment.file.plan import read_experiment_file
from rollwright.experiment.listener import Listener
from rollwright.experiment.runner import Options, run_experiment
with open("starts", "a") as starts:
    starts.write("x")
assert run_experiment(read_experiment_file(Path("night.yaml")), Options(), Listener(), Stop()).passed
"""
    (here.write(a={}).path / "script.py").write_text(script)
    subprocess.run([sys.executable, "script.py"], cwd=here.path, check=True)
    assert (here.path / "starts").read_text() == "x"
