import json
import subprocess
import sys

import av
import psutil
import pytest

from rollwright.results.folder import RunFolder
from tests.robot.servers import ROOT, environment, rollwright

pytestmark = pytest.mark.slow


def start_demo(tmp_path):
    command = [sys.executable, ROOT / "examples/robot/demo.py", "my results"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=tmp_path, env=environment(tmp_path), **pipes)


def still_running(tmp_path):
    """Whatever the demo starts works in its folder."""
    return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(tmp_path)]


def test_a_policy_trained_in_the_simulator_passes_its_gate_through_the_server(tmp_path):
    with start_demo(tmp_path) as demo:
        output = demo.stdout.read()
    assert demo.returncode == 0, output
    assert still_running(tmp_path) == []

    (out,) = (tmp_path / "my results").iterdir()
    run = RunFolder(out / "robot/runs/reach/seed-0")
    episodes = run.read_episodes()
    assert len(episodes) == 100
    assert sum(episode["success"] for episode in episodes) >= 80
    with av.open(str(run.path / episodes[0]["video"])) as video:
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode(video=0)]
    assert len(frames) == episodes[0]["length"] + 1
    assert (frames[0][..., 1] - frames[0][..., 0] > 150).any()  # the green ball

    assert "robot against simulator" in (out / "comparison.html").read_text()
    rollwright(tmp_path, "compare", out / "simulator", out / "robot", "--json", tmp_path / "verdict.json")
    assert json.loads((tmp_path / "verdict.json").read_text())["verdict"] == "same"


def test_a_demo_ended_while_it_drives_the_robot_leaves_nothing_running(tmp_path):
    with start_demo(tmp_path) as demo:
        next(line for line in demo.stdout if "evaluate.yaml" in line)
        assert len(still_running(tmp_path)) >= 2
        demo.terminate()
        demo.stdout.read()
    assert (demo.returncode, still_running(tmp_path)) == (130, [])
