"""A run that is stopped or killed, and resumed, ends as an unbroken one does."""

import json
import os
import random
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from rollwright import timing
from rollwright.events import read_scalars
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.perform import Tally, perform
from rollwright.policies.saved import Checkpoint
from rollwright.results.folder import RunFolder
from tests.experiment.workspace import TRAINING, WALK, Workspace, trouble, wait_until

PPO = {"policy": {"type": "mlp"}, "train": TRAINING}
CURVE = list(range(64, 2049, 64))


def attempt(here, keys, *, resume):
    timing.reset()
    config = RunConfig(experiment="night", name="a", seed=0, spec={**WALK, **keys}, source_dir=str(here.path))
    perform(config, RunFolder(here.folder("a")), tally := Tally(), lambda progress: None, resume)
    return tally


def test_an_interrupt_just_after_an_episode_is_stored_still_counts_it(tmp_path):
    class InterruptedFolder(RunFolder):
        def append_episode(self, record):
            super().append_episode(record)
            raise KeyboardInterrupt

    here, tally = Workspace(tmp_path), Tally()
    config = RunConfig(experiment="night", name="a", seed=0, spec=WALK, source_dir=str(here.path))
    with pytest.raises(KeyboardInterrupt):
        perform(config, InterruptedFolder(here.folder("a")), tally, lambda progress: None, False)
    assert (tally.episodes, tally.steps) == (1, here.episodes("a")[0]["length"])


@pytest.mark.slow
def test_a_resume_clears_the_bookmark_that_a_kill_left_beside_a_result(tmp_path):
    here = Workspace(tmp_path).write(a={})
    assert here.run().returncode == 0
    files = here.files("a")
    RunFolder(here.folder("a")).bookmark.write_text('{"format_version": 1}')
    assert here.run("--resume").returncode == 0
    assert here.files("a") == files


def test_an_evaluation_goes_on_from_the_next_episode_with_its_timers_and_speed(tmp_path):
    here, unbroken = Workspace(tmp_path / "broken"), Workspace(tmp_path / "unbroken")
    whole = attempt(unbroken, {}, resume=False)
    first_two = sum(episode["length"] for episode in unbroken.episodes("a")[:2])
    env = {"target": "troubled:Walk", "kwargs": {"troubles": ["raise"], "at": "reset 3"}}
    with pytest.raises(RuntimeError):
        attempt(here, {"env": env}, resume=False)
    assert timing.snapshot()["step"].count == first_two
    for _ in range(2):  # the second time nothing is left to play
        resumed = attempt(here, {}, resume=True)
        assert here.episodes("a") == unbroken.episodes("a")
        assert timing.snapshot()["step"].count == resumed.steps == whole.steps
        assert resumed.metrics["steps_per_second"] > 0


@pytest.mark.slow
def test_a_resume_after_all_the_work_doubles_no_point(tmp_path):
    here = Workspace(tmp_path)
    first, second = (attempt(here, PPO, resume=resume) for resume in (False, True))
    assert second.metrics["reward"] == first.metrics["reward"]
    curves = read_scalars(here.folder("a"))
    assert curves["Evaluation/Reward"].steps.tolist() == [2048]
    assert curves["Steps/Executed"].steps.tolist() == CURVE


@pytest.mark.slow
def test_sigterm_writes_a_checkpoint_and_resume_skips_what_is_completed(tmp_path):
    here = Workspace(tmp_path).write(done={}, ppo={**PPO, **trouble("wait", at=1000, times=1)})
    command = here.start("run", "night.yaml")
    here.wait_for("waiting")
    command.terminate()
    command.communicate()
    assert command.returncode == 130
    assert Checkpoint.read(here.folder("ppo")).progress["standing"]["steps"] >= 960
    done, interrupted = here.result("done"), here.result("ppo")
    assert here.run("--resume").returncode == 0
    assert here.result("done") == done
    assert here.result("ppo")["duration_s"] > interrupted["duration_s"]
    assert read_scalars(here.folder("ppo"))["Steps/Executed"].steps.tolist() == CURVE
    timers = RunFolder(here.folder("ppo")).read_timings()
    assert timers["step"].count == 2048 + sum(episode["length"] for episode in here.episodes("ppo"))
    assert timers["learn"].count == len(CURVE)


def test_a_run_whose_result_was_lost_keeps_its_timers(tmp_path):
    here = Workspace(tmp_path)
    whole, folder = attempt(here, {}, resume=False), RunFolder(here.folder("a"))
    folder.write_timings(timing.snapshot())
    folder.bookmark.unlink()
    attempt(here, {}, resume=True)
    assert timing.snapshot()["step"].count == whole.steps


@pytest.mark.slow
def test_no_earlier_pass_stands_for_a_run_that_is_being_redone(tmp_path):
    here = Workspace(tmp_path).write(a=trouble("wait", at=3))
    (here.marks / "go").touch()
    assert here.run().returncode == 0
    shutil.rmtree(here.folder("a"))
    for mark in ("go", "waiting"):
        (here.marks / mark).unlink()
    command = here.start("run", "night.yaml", "--resume")
    here.wait_for("waiting")
    command.kill()
    command.communicate()
    assert json.loads((here.out / "kpi.json").read_text())["a:seed-0"]["success"] is False
    assert "<failure" in (junit := (here.out / "junit.xml").read_text()) or "<error" in junit
    assert not (here.out / "report.html").exists()


@pytest.mark.slow
def test_resume_refuses_other_weights_and_foreign_work_and_warns_of_changed_code(tmp_path):
    here, other = Workspace(tmp_path / "here"), Workspace(tmp_path / "other")
    attempt(other, {**PPO, "train": {**TRAINING, "steps": 64}}, resume=False)
    shutil.copytree(other.folder("a") / "checkpoint", here.path / "model")
    here.write(a={"policy": {"type": "checkpoint", "path": "model"}})
    assert here.run("--in-process").returncode == 0

    with (here.path / "troubled.py").open("a") as module:
        module.write("# mended\n")
    done = here.run("--resume")
    assert done.returncode == 0 and "troubled.py has changed since a:seed-0" in done.stderr

    shutil.copy(here.path / "model" / "best.safetensors", here.path / "model" / "last.safetensors")
    done = here.run("--resume")
    assert done.returncode == 2 and "model has changed since" in done.stderr

    foreign = json.dumps({**here.result("a"), "seed": 1})
    (here.folder("a") / "result.json").write_text(foreign)
    done = here.run("--resume")
    assert done.returncode == 2 and "comes from another run" in done.stderr
    assert (here.folder("a") / "result.json").read_text() == foreign


@pytest.mark.slow
def test_a_resume_that_dies_at_once_still_counts_what_is_stored_and_earlier_retries(tmp_path):
    here = Workspace(tmp_path).write(a={"env": {"target": "flaky:make"}, "retries": 1})
    source = "import troubled\ndef make():\n    return troubled.Walk(['segfault'], {})\n"
    (here.path / "flaky.py").write_text(
        source.format("'reset 3' if troubled.Walk(['raise'], times=1) else None")
    )
    assert here.run().returncode == 1
    before = here.result("a")
    (here.path / "flaky.py").write_text(source.format("'reset 1'"))
    assert here.run("--resume").returncode == 1
    after = here.result("a")
    assert (after["episodes"], after["steps"]) == (2, sum(e["length"] for e in here.episodes("a")))
    assert after["retried_errors"][0] == before["retried_errors"][0]


def assert_readable(out):
    for path in out.rglob("[!.]*"):
        if path.suffix == ".json":
            assert isinstance(json.loads(path.read_text()), dict)
        elif path.suffix == ".jsonl":
            indices = [episode["index"] for episode in RunFolder(path.parent).read_episodes()]
            assert len(indices) == len(set(indices))
        elif path.suffix == ".safetensors":
            Checkpoint.read(path)
        elif "tfevents" in path.name:
            read_scalars(path)


def assert_as_unbroken(here, unbroken):
    assert here.episodes("alone") == unbroken.episodes("alone")
    assert here.result("alone")["metrics"]["reward"] == unbroken.result("alone")["metrics"]["reward"]
    assert [episode["index"] for episode in here.episodes("ppo")] == list(range(20))
    assert here.result("ppo")["steps"] == 2048
    curves = read_scalars(here.folder("ppo"))
    assert curves["Steps/Executed"].steps.tolist() == CURVE and len(curves["Evaluation/Reward"].steps) == 1
    assert RunFolder(here.folder("ppo")).read_timings()["learn"].count == len(CURVE)
    assert here.files("alone") == unbroken.files("alone")


@pytest.mark.slow
def test_a_hundred_kills_at_random_moments_lose_and_double_nothing(tmp_path):
    """Most take the run with the command, as a pre-emption does; one in eight leaves it to its supervisor."""
    gate = {"lower_thresholds": {"success_rate": 0.9}}
    training = {**TRAINING, "checkpoint_interval_s": 0}
    runs = {
        "ppo": {**PPO, "train": training, "evaluate": {"episodes": 20}, "gate": gate},
        "alone": {"env": {"num_envs": 3}, "evaluate": {"episodes": 400}},
    }
    here, unbroken = (Workspace(tmp_path / name).write(**runs) for name in ("broken", "unbroken"))
    chance, kills, earlier_kills = random.Random(7), 0, 0
    warm = [sys.executable, Path(__file__).with_name("warm_commands.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(warm, env=here.environment, stderr=subprocess.DEVNULL, **pipes) as commands:

        def resume(workspace, kill_after_s=None):
            flags = ["--out", str(workspace.out), "--resume", "--in-process"]
            commands.stdin.write(
                json.dumps(["run", str(workspace.path / "night.yaml"), *flags]).encode() + b"\n"
            )
            pid, start = int(commands.stdout.readline()), time.monotonic()
            if not select.select([commands.stdout], [], [], kill_after_s)[0]:
                os.kill(pid, signal.SIGKILL)
            return int(commands.stdout.readline()), time.monotonic() - start

        def resume_isolated(kill_after_s):
            command = here.start("run", "night.yaml", "--resume", "--jobs", 2)
            wait_until(
                lambda: command.poll() is not None or len(psutil.Process(command.pid).children(True)) > 2
            )
            time.sleep(kill_after_s)
            command.kill()
            command.communicate()
            wait_until(lambda: [process.pid for process in here.processes()] == [commands.pid])
            return command.returncode

        code, whole_s = resume(unbroken)
        assert code == 0
        work_s = sum(unbroken.result(name)["duration_s"] for name in runs)
        while kills < 100:
            # Most fall within the runs' work, so that each run is cut several times; some reach the merge.
            moment_s = chance.uniform(0, whole_s if chance.random() < 0.1 else work_s / 2)
            code = resume_isolated(moment_s) if kills % 8 == 7 else resume(here, moment_s)[0]
            assert_readable(here.out)
            assert code in (0, -signal.SIGKILL)
            kills += code != 0
            if (here.out / "kpi.json").exists():
                assert resume(here)[0] == 0
                assert_as_unbroken(here, unbroken)
                shutil.rmtree(here.out)
                if kills - earlier_kills < 4:  # the machine was busier when the work was timed
                    work_s /= 2
                earlier_kills = kills
        assert resume(here)[0] == 0
    assert_as_unbroken(here, unbroken)
