"""Each source of a reward, and each correction, on its way through a real server to SAC's replay."""

import re
import signal

import numpy as np
import pytest

from rollwright.learn.sac.replay import Replay
from rollwright.learn.sac.segments import CORRECTED, Ending
from tests.classifier.lamp import red_detector
from tests.learn.sac.goals import replay_of
from tests.robot.logged_arm import LoggedArm
from tests.robot.servers import wait_until
from tests.robot.test_labelled_runs import Lab
from tests.tasks import run

pytestmark = pytest.mark.slow

# The correction's noise leaves the tags alone, and nothing is learned in so few ticks.
TRAIN = {
    "algorithm": "sac",
    "max_correction": [0.01, 0.01, 1e-9],
    "updates_per_step": 1e-6,
    "own_process": False,
}


class Unjudged(LoggedArm):
    """A simulator that gives no reward and no verdict."""

    def advance(self, dt):
        pass


def tag_score(frames, instruction):
    return len(frames) / 4


def rewards_of(folder):
    return np.concatenate([segment.rewards for segment in replay_of(folder)])


def endings(folder):
    ended = [segment for segment in replay_of(folder) if segment.ending]
    return [(one.slot == CORRECTED, one.ending, one.success, one.rewards[-1]) for one in ended]


def rewards_drawn(folder):
    """The sum of all that a replay filled from the files can draw, and the ticks that it would imitate."""
    replay = Replay(3, 3, 1, 0.9)
    for segment in replay_of(folder):
        replay.add(segment, False)
    return replay.outcome(replay.online.rows, 1).reward.sum(), len(replay.successful.rows)


def nudge(observation):
    return [0.1, 0.1, int(observation["joints"][2]) + 1]


def train(rig, **keys):
    env = {
        "remote": rig.address,
        "kwargs": {"token": rig.variables["ROLLWRIGHT_TOKEN"], "episode_duration_s": 0.4},
    }
    policy = {"type": "callable", "target": f"{__name__}:nudge"}
    rig.arm.log("asked")
    return run(rig.folder / "run", {"env": env, "policy": policy, "train": {**TRAIN, "steps": 30}, **keys})


def test_the_drivers_reward(rig):
    tally, folder = train(rig.serve(driver="tests.robot.logged_arm:LoggedSim", realtime=False))
    assert rewards_of(folder).tolist() == [1] * tally.steps


@pytest.mark.parametrize("overlap", [False, True])
def test_the_progress_reward(rig, overlap):
    reward = {"scorer": f"{__name__}:tag_score", "frame_interval": 1, "overlap": overlap}
    _, folder = train(
        rig.serve(driver="tests.robot.logged_arm:LoggedSim", realtime=False), task="go", reward=reward
    )
    assert rewards_of(folder)[:25].tolist() == [0.25] * 25


def test_the_classifiers_which_the_operator_can_take_back(rig):
    lab = Lab(rig, driver=f"{__name__}:Unjudged")
    reward = red_detector(rig.folder / "success.safetensors", (16, 24, 3)) | {"hold_s": 0.1}
    lab.run(train={**TRAIN, "steps": 100_000}, reward=reward)
    for _ in range(2):
        lab.approve("start")
        lab.approve("chunk")
    lab.asked("start")
    assert rig.is_parked()
    lab.say("last", success=False)
    lab.child.signal(signal.SIGINT)
    assert lab.child.wait() == 130, lab.child.output()
    lab.tab.close()
    paid = (False, Ending.TERMINATED, True, 1)
    assert endings(lab.folder) == [paid, paid, (True, Ending.TERMINATED, False, 0)]
    assert rewards_drawn(lab.folder)[0] == 1
    assert [line["reason"] for line in rig.audit("episode_end")] == ["judged"] * 2
    assert lab.folder.read_result()["metrics"]["false_successes"] == 1


def test_the_success_key_with_corrections_through_a_kill_and_the_effort_on_console_and_report(rig):
    lab = Lab(rig, reward="operator")
    keys = {"train": {**TRAIN, "steps": 100_000}}
    lab.run(**keys)
    lab.play(success=True)
    lab.asked("start")
    lab.say("last", success=False)
    lab.play(success=True)
    lab.play(success=True)
    lab.asked("start")
    assert rewards_drawn(lab.folder)[0] == 2
    lab.child.signal(signal.SIGKILL)
    lab.child.wait()
    lab.say("last", void=True, reason="no cube")
    lab._answered = rig.audit("prompt")[-1]["number"]
    lab.run("--resume", **keys)
    lab.play(success=False)
    lab.asked("start")
    lab.tab.settle()
    shown = {value["name"]: value["value"] for value in wait_until(lambda: lab.tab.state["values"])}
    lab.child.signal(signal.SIGINT)
    assert lab.child.wait() == 130, lab.child.output()
    lab.tab.close()

    won, lost = (Ending.TERMINATED, True, 1), (Ending.TERMINATED, False, 0)
    played = [(False, *won), (False, *won), (True, *lost), (False, *won)]
    assert endings(lab.folder) == [*played, (True, Ending.VOID, False, 1), (False, *lost)]
    reward, imitated = rewards_drawn(lab.folder)
    assert reward == 1 and imitated > 0
    assert "after the learner had taken" not in lab.child.output()
    result = lab.folder.read_result()
    effort = {
        "unaided_success": 1 / 3,
        "human_share": 0,
        "robot_minutes": result["steps"] / 3000,
        "human_minutes": 0,
    }
    assert shown == pytest.approx(effort) == {name: result["metrics"][name] for name in effort}
    assert rig.run("report", lab.out)[0] == 0
    table = re.search(r'<section id="robot">.*?</table>', (lab.out / "report.html").read_text(), re.S)[0]
    assert all(
        text in table for text in ("Unaided success", "33%", "Human ticks", "Robot time", "Human time")
    )
