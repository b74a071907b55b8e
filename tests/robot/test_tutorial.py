"""The tutorial and the checklist's first move, with their own files, code and keys. Only the port differs."""

import json
import re

import numpy as np
import pexpect
import pytest

from tests.release.test_manual import BLOCK, ENVIRONMENT, ROOT
from tests.robot.rig import TOKEN

PAGE = (ROOT / "docs/tutorials/drive-a-robot.md").read_text()


def block(start):
    (text,) = [text for _, text in BLOCK.findall(PAGE) if text.startswith(start)]
    return text


def see(terminal, *texts):
    for text in texts:
        assert text in PAGE
        terminal.expect_exact(text)


@pytest.mark.slow
def test_a_reader_serves_drives_stops_and_parks_the_arm(tmp_path):
    def start(command):
        env = {**ENVIRONMENT, "XDG_STATE_HOME": str(tmp_path / "state")}
        return pexpect.spawn(command, cwd=tmp_path, env=env, encoding="utf-8", timeout=120)

    def approve_episode():
        see(console, "Turn torque on and move home?")
        console.sendline()
        see(console, "furthest", "Run chunk 1? Enter approves, x rejects, a shows all actions")
        console.sendline()
        console.expect_exact("approved")

    (tmp_path / "robot.yaml").write_text(block("# file: robot.yaml"))
    with start(block("rollwright serve").strip() + " --port 0") as console:
        console.expect(r"listening on (127\.0\.0\.1:\d+)\s")
        experiment, count = re.subn(r"127\.0\.0\.1:50051", console.match[1], block("# file: first.yaml"))
        assert count == 1
        (tmp_path / "first.yaml").write_text(experiment)
        with start(block("rollwright run").strip()) as run:
            approve_episode()
            approve_episode()
            console.send("s")
            see(console, "STOPPED")
            run.expect(pexpect.EOF)
        console.send("r")
        console.expect_exact("released by")
        console.sendintr()
        console.expect_exact("torque off")
        console.expect(pexpect.EOF)

    assert (run.exitstatus, console.exitstatus) == (0, 130)
    (episodes,) = tmp_path.glob("results/**/episodes.jsonl")
    endings = [json.loads(line)["end_reason"] for line in episodes.read_text().splitlines()]
    assert endings in (["success", "stopped"], ["time_limit", "stopped"])


@pytest.mark.parametrize("arms", [1, 2])
def test_the_checklists_first_chunk_moves_one_joint_a_little_on_any_arm(rig, arms, monkeypatch):
    (script,) = [
        text for kind, text in BLOCK.findall((ROOT / "docs/reference/robot.md").read_text()) if kind == "py"
    ]
    rig.serve(
        driver="sim-arm",
        options={"arms": arms, "camera": False},
        realtime=False,
        control_hz=30,
        home=[0, 0, 0, None] * arms,
        max_speed=0.5,
        park_speed=0.5,
    )
    monkeypatch.setenv("ROLLWRIGHT_TOKEN", TOKEN)
    exec(script.replace("127.0.0.1:50051", rig.address), names := {})

    executed = names["info"]["executed"]
    assert len(executed) == 90  # time enough to press stop
    np.testing.assert_allclose(executed[-1] - executed[0], [0.072] + [0] * (4 * arms - 1), atol=1e-3)
