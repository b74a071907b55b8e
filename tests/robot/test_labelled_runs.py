"""What a scripted operator says at the page of a real server, as a run's files then have it."""

import json
import signal

import pytest

from rollwright.datasets import Dataset
from rollwright.events import read_scalars
from rollwright.learn.data.source import DataSource
from rollwright.learn.data.spec import DataSpec
from rollwright.results.folder import RunFolder
from tests.recording.walks import faults
from tests.robot.logged_hand import teleop
from tests.robot.operator.web.served import Tab, serve_console
from tests.robot.rig import SIMULATOR
from tests.robot.servers import wait_until

pytestmark = pytest.mark.slow


# Each row has a tag that no earlier one had, as the rig's judge expects.
NUDGE = "def act(observation): return [0.1, 0.1, int(observation['joints'][2]) + 1]"


class Lab:
    def __init__(self, rig, **settings):
        settings = {"driver": SIMULATOR, "between_episodes": "wait", **settings}
        self.rig, self.tab = rig, Tab(serve_console(rig, "--approve", "first", **settings)).take_control()
        (rig.folder / "nudge.py").write_text(NUDGE)
        self.out = rig.folder / "out"
        self.folder, self._answered = RunFolder.of(self.out, "a", 0), 0

    def run(self, *flags, **keys):
        run = {
            "env": {"remote": self.rig.address},
            "policy": {"type": "callable", "target": "nudge:act"},
            **keys,
        }
        (file := self.rig.folder / "e.yaml").write_text(json.dumps({"name": "e", "runs": {"a": run}}))
        self.child = self.rig.spawn("run", file, "--out", self.out, *flags)

    def asked(self, *kinds):
        def is_new():
            prompt = self.tab.prompt
            return (
                prompt if prompt and prompt["kind"] in kinds and prompt["number"] > self._answered else None
            )

        prompt = wait_until(lambda: is_new() or self.child.ended())
        assert not self.child.ended(), self.child.output()
        return prompt

    def approve(self, *kinds):
        prompt = self.asked(*kinds)
        self._answered = prompt["number"]
        self.rig.arm.log("asked")
        self.tab.order("decide", number=prompt["number"], yes=True)
        return prompt["kind"]

    def begin(self, asks_chunk=True):
        self.approve("start")
        if asks_chunk:
            self.approve("chunk")
        wait_until(lambda: self.tab.state["started"] and self.tab.state["running"])

    def say(self, which, **mark):
        self.tab.order("label", number=self.tab.state[which]["number"], mark=mark)
        self.tab.settle()

    def play(self, **mark):
        self.begin()
        self.say("running", **mark)

    def finish(self):
        self.approve("review")
        code = self.child.wait()
        self.tab.close()
        return code, self.child.output()


def test_voids_and_corrections_reach_every_file_through_a_resume(rig):
    lab = Lab(rig, rubric=["grasped", "lifted", "placed"])
    gate = {
        "lower_thresholds": {"score": {"value": 0.01, "confidence": 0.6}},
        "upper_thresholds": {"voids": 1},
    }
    keys = {"evaluate": {"episodes": 2}, "record": {}, "video": {"camera": "image"}, "gate": gate}
    lab.run(**keys)
    lab.play(void=True, reason="no cube")
    lab.play(success=True)
    lab.asked("start")
    lab.child.signal(signal.SIGINT)
    assert lab.child.wait() == 130
    lab.say("last", stages=1, note="it fell")
    lab._answered = rig.audit("prompt")[-1]["number"]
    lab.run("--resume", **keys)
    lab.play(success=True)
    lab.asked("review")
    lab.say("last", void=True, reason="a hand in view")
    lab.play(stages=2)
    lab.asked("review")
    lab.say("last", success=True)
    code, output = lab.finish()

    lines = lab.folder.read_lines()
    told = [(line["index"], line["success"], line.get("score"), line.get("void_reason")) for line in lines]
    assert told == [
        (0, None, None, "no cube"),
        (0, False, 1 / 3, None),
        (1, None, None, "a hand in view"),
        (1, True, 1, None),
    ]
    assert lines[0]["seed"] == lines[1]["seed"] != lines[2]["seed"] == lines[3]["seed"]
    assert lines[1]["note"] == "it fell"
    assert lines[1]["corrections"] == [{"success": True, "score": 1, "stage": "placed"}]
    assert len({line["video"] for line in lines if (lab.folder.path / line["video"]).exists()}) == 4
    dataset = Dataset(lab.folder.dataset)
    assert [line.pop("dataset_episode") for line in lines] == [0, 1, 2, 3]
    assert [episode.facts["line"] for episode in dataset] == lines
    assert [episode["next.success"].sum() for episode in dataset] == [0, 0, 0, 1]
    assert faults(lab.folder.dataset) == {}
    for wanted in ("all", 2):
        source = DataSource(DataSpec(run="a", episodes=wanted), lab.folder.path)
        assert [episode.index for episode in source.episodes()] == [1, 3]
    result = lab.folder.read_result()
    assert [result["metrics"][name] for name in ("score", "success_rate", "voids")] == [2 / 3, 0.5, 2]
    assert (code, result["episodes"], len(rig.audit("correction"))) == (1, 2, 2)
    assert "score [95%]" in output and "score is" not in output and "voids" in output
    for shown in (output, (lab.out / "report.html").read_text(), (lab.out / "kpi.json").read_text()):
        assert "no cube" in shown and "a hand in view" in shown


def test_demonstrations_end_by_key_and_only_those_that_stay_successes_are_imitated(rig):
    lab = Lab(rig, reward="operator", teleop=teleop(rig.folder))
    lab.run(policy={"type": "operator"}, evaluate={"episodes": 2}, record={"episodes": "successful"})
    for success in (True, False):
        lab.begin(asks_chunk=False)
        lab.say("running", success=success)
        lab.asked("start", "review")
        lab.say("last", success=not success)
    assert lab.finish()[0] == 0
    assert [(line["success"], line["reward"]) for line in lab.folder.read_episodes()] == [
        (False, 0),
        (True, 1),
    ]
    failed, kept = Dataset(lab.folder.dataset)
    assert not failed["next.reward"].any() and kept["next.reward"].tolist() == [0] * (len(kept) - 1) + [1]
    assert [episode.index for episode in DataSource(DataSpec(run="a"), lab.folder.path).episodes()] == [1]


def test_a_training_learns_from_the_success_key_and_not_from_a_void(rig):
    options = {"image_size": [16, 16]}
    arm = {
        "driver": "sim-arm",
        "options": options,
        "max_speed": 2.0,
        "park_speed": 2.0,
        "home": [0, 0, 0, None],
    }
    lab = Lab(rig, **arm, reward="operator")
    lab.run(policy={"type": "mlp"}, train={"steps": 150}, record={"training": True})
    lab.play(void=True, reason="no ball")
    lab.play(success=True)
    lab.begin()
    assert lab.child.wait() == 0, lab.child.output()
    void, success, *_ = Dataset(lab.folder.dataset)
    assert (
        success["next.reward"].tolist() == [0] * (len(success) - 1) + [1]
        and not success["next.truncated"].any()
    )
    assert read_scalars(lab.folder.path, ["Steps/Masked"])["Steps/Masked"].values[-1] == len(void)
    assert "voided 1 episode of the training: no ball" in lab.child.output()
