"""Demonstrations that were recorded under one reward, in a run with another."""

import math

import numpy as np
import pytest

from rollwright.learn.sac.places import InProcess
from rollwright.learn.sac.segments import Ending
from tests.classifier.lamp import LAMP, red_detector
from tests.learn.sac.goals import sac
from tests.tasks import run

PROGRESS = {"task": "push", "reward": {"scorer": f"{__name__}:count"}}


def count(frames, instruction):
    return 2.0 * len(frames)


@pytest.mark.parametrize(
    ("recorded", "trained", "rewards"),
    [
        ("env", "env", [-1] * 5),
        ("env", "classifier", [0, 0, 0, 0, 1]),
        ("progress", "progress", [2] * 5),
        ("env", "progress", [math.nan] * 5),
        ("classifier", "env", [math.nan] * 5),
    ],
)
def test_the_critics_get_only_the_runs_own_kind_of_reward(
    tmp_path, monkeypatch, caplog, recorded, trained, rewards
):
    sources = {"env": {}, "progress": PROGRESS, "classifier": {"reward": red_detector(tmp_path / "c")}}
    keys = {"env": LAMP, "policy": {"type": "callable", "target": "tests.classifier.lamp:push"}, "record": {}}
    _, shown = run(tmp_path / "shown", {**keys, "evaluate": {"episodes": 1}, **sources[recorded]})
    load, loaded = InProcess.load, []
    monkeypatch.setattr(
        InProcess, "load", lambda self, given, tell: loaded.extend(given) or load(self, loaded, tell)
    )
    run(
        tmp_path / "run",
        sac(LAMP, data=[{"path": str(shown.path)}], steps=1, pretrain_updates=0) | sources[trained],
    )
    ((segment, _),) = loaded
    np.testing.assert_equal(segment.rewards, rewards)
    assert (segment.ending, segment.success) == (Ending.TERMINATED, True)
    assert ("recorded under another reward" in caplog.text) == math.isnan(rewards[0])


def test_a_recording_with_nothing_to_imitate_is_warned_of(tmp_path, caplog):
    keys = {"env": LAMP, "policy": {"type": "callable", "target": "tests.classifier.lamp:wait"}, "record": {}}
    _, shown = run(tmp_path / "shown", {**keys, "evaluate": {"episodes": 1}})
    run(tmp_path / "run", sac(LAMP, data=[{"path": str(shown.path)}], steps=1, pretrain_updates=0))
    assert "there is nothing to imitate" in caplog.text
