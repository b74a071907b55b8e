"""Learning on the served arm, through the real commands."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pexpect
import pytest
import yaml
from PIL import Image

from rollwright.events import read_scalars
from rollwright.evidence.intervals import mean_interval
from rollwright.policies.saved import Checkpoint
from rollwright.vlm.prompts import CLAIM
from tests.robot.servers import ROOT, environment, serve, wait_until, write_robot_file
from tests.vlm.small_model import SMOL, direct_scorer

pytestmark = pytest.mark.slow
EXAMPLE = ROOT / "examples/vlm"
ROBOT = yaml.safe_load((EXAMPLE / "robot.yaml").read_text()) | {"options": {"image_size": [48, 64]}}
_calls = itertools.count(1)


def fails_now_and_then(frames, instruction):
    from examples.vlm.pixels import score

    return float("nan") if next(_calls) % 97 == 0 else score(frames, instruction)


def hangs_after_a_while(frames, instruction):
    if (call := next(_calls)) == 12:
        Path(os.environ["XDG_STATE_HOME"], "hung").touch()
        threading.Event().wait()
    return call % 3


def counts_down(frames, instruction):
    return -20 + len(frames) / 4


def names_steps(frame, goal):
    return f"step {next(_calls)}"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def last_stats(folder):
    return {tag: scalars.values[-1] for tag, scalars in read_scalars(folder).items()}


def example(address, **learn):
    """The manual's example, with some keys of its training run changed."""
    experiment = yaml.safe_load((EXAMPLE / "train.yaml").read_text())
    experiment["shared"]["env"]["remote"] = address
    run = experiment["runs"]["learn"]
    for key, changes in learn.items():
        run[key] = run.get(key, {}) | changes
    return experiment


def only_learning(experiment):
    return experiment | {"runs": {"learn": experiment["runs"]["learn"]}}


@contextmanager
def running(folder, experiment, *flags):
    (folder / "experiment.yaml").write_text(yaml.safe_dump(experiment))
    command = [sys.executable, "-m", "rollwright", "run", "experiment.yaml", "--out", "out", *flags]
    with (folder / "run.log").open("w") as log:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen(
            command, cwd=folder, env=environment(folder), start_new_session=True, **pipes
        )
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def test_ppo_improves_from_pixels_through_cooldowns_missing_scores_and_a_restart_of_the_server(tmp_path):
    runs = tmp_path / "out/runs"
    with ExitStack() as later:
        with serve(tmp_path, ROBOT) as server:
            experiment = example(server.address, reward={"scorer": f"{__name__}:fails_now_and_then"})
            learn = experiment["runs"]["learn"]
            experiment["runs"]["refine"] = {
                "policy": {"type": "checkpoint", "run": "learn", "initial_std": 0.05},
                "reward": learn["reward"],
                "train": {"steps": 240, "rollout_steps": 48, "learning_rate": 1e-6},
            }
            run = later.enter_context(running(tmp_path, experiment, "--in-process"))
            wait_until(lambda: "episode 30 ended" in server.output() or run.poll() is not None, 400)
        later.enter_context(serve(tmp_path, ROBOT, "--port", str(server.port)))
        assert run.wait() == 0, (tmp_path / "run.log").read_text()

    stats = last_stats(runs / "learn/seed-0")
    assert stats["Robot/Cooldowns"] >= 100
    assert stats["Robot/Reconnects"] == 1
    assert stats["Progress/Scores Failed"] >= 9
    # Only the chunks without a reward are lost, and none is longer than 5 ticks.
    assert 0 < stats["Steps/Masked"] <= 5 * stats["Progress/Rewards Missing"]
    accounted = stats["Steps/Learned"] + stats["Steps/Masked"] + stats["Steps/Waiting"]
    assert accounted == stats["Steps/Executed"] >= 4000
    # A success in mid-chunk can leave a last rollout of under half a minibatch.
    assert stats["Steps/Waiting"] < 5 * 24

    # A run that starts from the checkpoint keeps its skill and its delta actions, and takes the new noise.
    refined, first_reward = (
        last_stats(runs / "refine/seed-0"),
        read_scalars(runs / "learn/seed-0")["Progress/Change"].values[0],
    )
    assert refined["Progress/Change"] > 2 * abs(first_reward)
    assert refined["Policy/Entropy"] == pytest.approx(20 * np.log(0.05 * np.sqrt(2 * np.pi * np.e)), abs=0.01)

    def true_distance(name):
        episodes = lines(runs / name / "seed-0/episodes.jsonl")
        assert len(episodes) == 50
        return mean_interval([-episode["reward"] / episode["length"] for episode in episodes])

    print("mean distance in m:", true_distance("trained"), "untrained:", true_distance("untrained"))
    assert true_distance("trained")[1] < true_distance("untrained")[0]


def test_ctrl_c_during_a_hung_score_parks_the_arm_saves_and_prints_no_traceback(tmp_path):
    reward = {"scorer": f"{__name__}:hangs_after_a_while", "overlap": False, "timeout_s": 3600}
    train = {"rollout_steps": 4, "batch_size": 4, "overlap": False}
    with serve(tmp_path, ROBOT) as server:
        with running(tmp_path, only_learning(example(server.address, reward=reward, train=train))) as run:
            wait_until(lambda: (tmp_path / "state/hung").exists() or run.poll() is not None, 400)
            os.killpg(run.pid, signal.SIGINT)  # as a terminal does
            assert run.wait() == 130
        wait_until(lambda: "left" in server.output())
        powered = server.output().rpartition("torque on")[2]
    assert "parking" in powered.partition("torque off")[0]
    assert "torque off" in powered
    folder = tmp_path / "out/runs/learn/seed-0"
    result = json.loads((folder / "result.json").read_text())
    assert result["status"] == "interrupted"
    assert Checkpoint.read(folder / "checkpoint").progress["standing"]["updates"] == 2
    assert "Traceback" not in (tmp_path / "run.log").read_text() + (folder / "log.txt").read_text()
    assert "top_reward_score=1 top_reward_delta=-- (baseline reset)" in (folder / "log.txt").read_text()


def test_an_operator_sees_steps_and_scores_and_a_rejected_chunk_costs_only_itself(tmp_path):
    robot = write_robot_file(tmp_path, ROBOT | {"save_frames": "seen", "max_chunk_age_s": 600})
    arguments = ["-m", "rollwright", "serve", str(robot), "--port", "0", "--approve", "every"]
    options = {"env": environment(tmp_path), "encoding": "utf-8", "timeout": 300, "dimensions": (50, 200)}
    with pexpect.spawn(sys.executable, arguments, **options) as console:
        console.expect(r"listening on (\S+)\s")
        experiment = example(
            console.match[1],
            reward={"scorer": f"{__name__}:counts_down", "overlap": False, "save": True, "frame_interval": 2},
            planner={"target": f"{__name__}:names_steps"},
            train={"steps": 25, "rollout_steps": 2, "batch_size": 4, "overlap": False},
        )
        shown = []
        with running(tmp_path, only_learning(experiment), "--in-process") as run:
            while console.expect([r"Start\?|home\?", r"Run chunk \d+\?", "left: it closed"]) != 2:
                if "Run chunk" in console.after:
                    shown.append(console.before)
                console.send("x" if len(shown) == 3 and "Run chunk" in console.after else "\r")
            assert run.wait() == 0, (tmp_path / "run.log").read_text()

    for screen, texts in zip(shown, [
        ["task: step 1", "top_reward_score: -19.75", "baseline reset"],
        ["task: step 1", "top_reward_score: -19 ", "top_reward_delta: 0.75"],
        ["task: step 1", "top_reward_score: -18.25"],
        ["task: step 2", "top_reward_score: -19.75", "baseline reset"],
    ], strict=False):  # fmt: skip
        assert all(text in screen for text in texts), screen
    folder = tmp_path / "out/runs/learn/seed-0"
    stats = last_stats(folder)
    assert (len(shown), stats["Steps/Executed"], stats["Steps/Learned"]) == (6, 25, 25)

    # Both ends of the link kept the same first episode.
    ours, theirs = folder / "vlm/episode-0000", min((tmp_path / "seen").iterdir())
    saved, log = lines(ours / "scores.jsonl"), lines(theirs / "log.jsonl")
    clip = [np.asarray(Image.open(ours / name)) for name in saved[-1]["clip"]]
    assert np.array_equal(clip, [np.asarray(Image.open(path)) for path in sorted(theirs.glob("*.png"))])
    pushed = [line for line in log if "values" in line]
    assert [line["values"]["top_reward_score"] for line in pushed] == [line["score"] for line in saved]
    assert (pushed[0]["text"].rpartition("; ")[2], pushed[-1]["text"]) == (
        "prompt: step 1",
        "clip: frames 0-6",
    )


def test_the_real_small_model_plans_and_scores_as_transformers_does(tmp_path):
    run = {
        "env": {"target": "rollwright.robot:SimArmEnv", "chunk": 5},
        "task": "move the red tip to the green ball",
        "policy": {"type": "random"},
        "reward": {"type": "progress", "model": SMOL, "device": "cpu", "save": True, "timeout_s": 500},
        "planner": {"timeout_s": 500},
        "evaluate": {"episodes": 1},
    }
    run["env"]["kwargs"] = {"episode_duration_s": 5 / 30}
    with running(tmp_path, {"name": "smol", "runs": {"smol": run}}, "--in-process") as process:
        assert process.wait() == 0, (tmp_path / "run.log").read_text()
    folder = tmp_path / "out/runs/smol/seed-0"
    (episode,) = lines(folder / "episodes.jsonl")
    saved = folder / episode["saved"]
    (plan,), (baseline, chunk) = lines(saved / "plans.jsonl"), lines(saved / "scores.jsonl")
    step = episode["subtasks"][0]["text"]
    print("the plan:", plan, "the scores:", episode["scores"])
    assert (plan["error"], plan["reply"].strip(), chunk["task"]) == (None, step, step)

    frames = [np.asarray(Image.open(saved / name)) for name in chunk["clip"]]
    text = CLAIM.replace("{task}", step)
    assert chunk["prompt"] == f"<|im_start|>User:<image><image>{text} True"
    assert chunk["score"] == pytest.approx(direct_scorer(SMOL)(frames, text), abs=1e-4)
    assert episode["reward"] == pytest.approx(chunk["score"] - baseline["score"])
