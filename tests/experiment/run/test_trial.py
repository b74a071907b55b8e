"""Trials through the real command."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from tests.experiment.workspace import TRAINING, WALK, Workspace, wait_until
from tests.robot.servers import serve


def climber(stage, **kwargs):
    return {"policy": {"type": "callable", "target": "duel:Climber", "kwargs": {"stage": stage, **kwargs}}}


def write(here, runs, trials=(), blocks=30, **shared):
    shutil.copy(Path(__file__).with_name("duel.py"), here.path)
    shared = {"env": {"target": "duel:Ladder"}, "evaluate": {"episodes": blocks}, **shared}
    keys = {"shared": shared, "runs": runs, "trials": {"runs": list(runs), **dict(trials)}}
    (here.path / "night.yaml").write_text(json.dumps(keys, indent=1))
    return here


def marks(here, name):
    return (here.marks / name).read_text().splitlines()


def verdict(here, seed=0):
    return json.loads((here.out / f"trials/seed-{seed}/verdict.json").read_text())


@pytest.fixture
def here(tmp_path):
    return Workspace(tmp_path)


def test_a_trial_shares_scenes_in_shuffled_blocks_and_ends_once_it_has_a_winner(here):
    gate = {"lower_thresholds": {"success_rate": 0.5}}
    runs = {"old": climber(1), "new": climber(3, rows=2) | {"env": {"chunk": 2}}}
    done = write(here, runs, gate=gate, video={"episodes": 1}, record={}).run()
    assert "new is better in success rate after 7 blocks, at 95% confidence" in done.stdout, done.stderr
    assert done.stderr.index("20 points in success rate takes up to") < done.stderr.index(
        "\ntrial:seed-0 started"
    )
    assert marks(here, "loads") == ["1 after 0 moves", "3 after 0 moves"]
    old, new = here.episodes("old"), here.episodes("new")
    assert [line["block"] for line in old] == [line["block"] for line in new] == list(range(7))
    assert [line["seed"] for line in old] == [line["seed"] for line in new]
    assert len({line["seed"] for line in old}) == 7
    assert marks(here, "moves")[::2] == ["3" if line["turn"] == 0 else "1" for line in new]
    assert {line["turn"] for line in new} == {0, 1}
    assert [line["dataset_episode"] for line in old] == list(range(7))
    for name, stage, calls in (("old", 1, 28), ("new", 3, 14)):
        result, folder = here.result(name), here.folder(name)
        assert (result["status"], result["steps"], result["stopped_early"]) == ("completed", 28, True)
        assert (folder / "videos/episode-0000.mp4").exists()
        timers = json.loads((folder / "timings.json").read_text())["timers"]
        own = {path: timer["count"] for path, timer in timers.items() if "stage" in path}
        assert own == {f"step/policy_inference/stage_{stage}": calls}
    assert done.returncode == 1
    assert "old:seed-0: success_rate" in done.stdout
    assert verdict(here)["winner"] == "new"


@pytest.mark.slow
def test_a_run_may_be_named_trial(here):
    done = write(here, {"trial": climber(1), "other": climber(3)}, blocks=2).run()
    assert done.returncode == 0, done.stderr
    assert [len(here.episodes(name)) for name in ("trial", "other")] == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_blind_trial_tells_nothing_and_resumes_in_its_order(tmp_path, number):
    def runs():
        return {name: climber(stage, at=4, says=f"I am {name}") for name, stage in (("ant", 1), ("bee", 3))}

    keys = {
        "trials": {"blind": True},
        "blocks": 6,
        "env": {"target": "duel:Ladder", "kwargs": {"hardware": True}},
    }
    here = write(Workspace(tmp_path), runs(), **keys)
    command = here.start("run", "night.yaml")
    here.wait_for("waiting")
    command.send_signal(number)
    said = "".join(command.communicate())
    wait_until(lambda: not here.processes())
    said += here.call("collect", here.out).stdout
    stored = [here.out / name for name in ("report.html", "kpi.json", "trials/seed-0/log.txt")]
    assert "it is blind and has not ended" in said
    for secret in ("I AM", "stage_1"):
        assert secret not in said + "".join(path.read_text() for path in stored)
    before = marks(here, "moves")
    assert len(here.episodes("ant")) + len(here.episodes("bee")) == 3

    done = here.run("--resume")
    moves = marks(here, "moves")
    assert moves[:5] == [*before, before[3]]
    del moves[3]
    assert moves[::2] == ["3" if line["turn"] == 0 else "1" for line in here.episodes("bee")]
    assert [len(here.episodes(name)) for name in runs()] == [6, 6]
    assert verdict(here)["voids"] == {"ant": before[3] == "1", "bee": before[3] == "3"}
    assert "I AM" not in done.stderr
    assert "ant:seed-0: warning: I AM ANT" in done.stdout
    assert "I AM BEE" not in (here.folder("ant") / "log.txt").read_text()


@pytest.mark.slow
def test_a_blind_trial_withholds_a_policys_error_until_it_is_unblinded(here):
    runs = {name: climber(3, at=3, then="raise", says=f"{name} broke") for name in ("ant", "bee")}
    done = write(here, runs, {"blind": True}).run()
    assert done.returncode == 1
    assert "BROKE" not in done.stdout + done.stderr + (here.out / "trials/seed-0/log.txt").read_text()
    assert "BROKE" in (here.out / "trials/seed-0/error.txt").read_text()
    assert "trials.blind: was true, is now false" in here.run("--resume", "trials.blind=false").stderr
    shown = here.call("collect", here.out, "--unblind").stdout
    assert "undecided between ant and bee in success rate after 1 block; it has not ended" in shown
    assert "it was unblinded before its end" in shown
    assert here.run("--resume").returncode == 0
    assert verdict(here)["blind"] is False


@pytest.mark.slow
def test_runs_train_first_and_each_seed_is_a_trial_with_its_share_of_the_risk(here):
    runs = {
        "learner": {"policy": {"type": "mlp"}, "train": TRAINING | {"steps": 256}, "env": {"num_envs": 4}},
        "again": {"policy": {"type": "checkpoint", "run": "learner"}},
    }
    done = write(here, runs, blocks=3, env=WALK["env"], seeds=[0, 1]).run()
    assert done.returncode == 0, done.stderr
    for seed in (0, 1):
        assert here.episodes("learner", seed) != here.episodes("learner", 1 - seed)
        rewards = [[line["reward"] for line in here.episodes(name, seed)] for name in runs]
        assert rewards[0] == rewards[1]
        assert (here.result("learner", seed)["steps"], here.result("learner", seed)["episodes"]) == (256, 3)
        assert verdict(here, seed)["confidence"] == pytest.approx(0.975)


@pytest.mark.slow
def test_a_policy_that_cannot_load_is_named_by_its_line_before_anything_moves(here):
    missing = {"policy": {"type": "callable", "target": "duel:Nobody"}}
    done = write(here, {"old": climber(1), "new": missing}, {"blind": True}).run()
    assert done.returncode == 2
    assert "runs.new.policy.target" in done.stderr
    assert not (here.marks / "moves").exists()
    assert not here.out.exists()


@pytest.mark.slow
def test_one_runs_episodes_are_never_played_anew_on_their_own(here):
    write(here, {"old": climber(1), "new": climber(3)}, blocks=3).run()
    shutil.rmtree(here.folder("old"))
    assert "lacks episodes that the trial has played" in here.run("--resume").stderr
    assert len(marks(here, "moves")) == 6


@pytest.mark.slow
def test_runs_with_different_chunks_share_one_connection_and_a_stop_is_its_own_runs_failure(here):
    robot = {"env": {"target": "duel:Ladder"}}
    runs = {"old": climber(3, at=3, then="stop"), "new": climber(3, rows=2, at=3, then="stop")}
    runs["new"]["env"] = {"chunk": 2}
    write(here, runs)
    with serve(here.path, robot, MARKS=str(here.marks)) as server:
        (here.marks / "address").write_text(server.address)
        done = write(here, runs, blocks=3, env={"remote": server.address}).run()
        assert server.output().count(" connected") == 1
    assert done.returncode == 0, done.stderr
    stopped, other = sorted(runs, key=lambda name: here.episodes(name)[1]["turn"])
    assert [line["success"] for line in here.episodes(stopped)] == [True, False, True]
    assert [line["score"] for line in here.episodes(other)] == [1, 1, 1]
    assert [row["cause"] for row in here.result(stopped)["interruptions"]] == ["stopped"]
    assert here.result(other)["interruptions"] == []
    assert f"{stopped} had 1 episode cut short from outside" in done.stdout
