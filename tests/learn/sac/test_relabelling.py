"""A label that changes after the replay has taken its episode."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from rollwright.learn.sac.relabelling import Relabelling
from rollwright.learn.sac.replay_files import ReplayFiles
from rollwright.learn.sac.segments import Ending
from tests.learn.sac.test_replay import filled, segment

VOID = {"void": True, "void_reason": "no cube"}
UNDER_WAY = segment([0], first=50)


def episode(success):
    """Three ticks in two segments. A hand has the second."""
    ending = Ending.TERMINATED if success else Ending.TRUNCATED
    end = segment([float(success)], ending, starts=False, first=2, success=success)
    return [segment([0, 0], human=[1]), replace(end, key="a")]


def corrections(segments, **labels):
    env = SimpleNamespace(has_operator=True, corrections=lambda keys, ask: {k: labels[k] for k in keys})
    relabelling = Relabelling(env)
    relabelling.note(segments)
    taken = relabelling.take(ask=True)
    assert relabelling.take(ask=True) == []
    return taken


def drawn(replay):
    """The ticks in each pool, and the return that follows each of the first buffer."""
    pools = [
        replay.actions(pool.rows).ravel().tolist()
        for pool in (replay.online, replay.taught, replay.successful)
    ]
    return *pools, replay.outcome(replay.online.rows, 3).reward.tolist()


@pytest.mark.parametrize(
    ("success", "label", "pools"),
    [
        (True, VOID, ([50], [], [], [0])),
        (True, {"success": False, "reward": 0.0}, ([50, 0, 1, 2], [1], [], [0, 0, 0, 0])),
        (False, {"success": True, "reward": 1.0}, ([50, 0, 1, 2], [1], [2], [0, 0.25, 0.5, 1])),
        (False, {"success": True}, ([50, 0, 1, 2], [1], [2], [0, 0, 0, 0])),
    ],
)
def test_a_corrected_episode_teaches_as_its_new_label_says_also_from_the_files(
    tmp_path, success, label, pools
):
    played = [*episode(success), UNDER_WAY]
    files = ReplayFiles(tmp_path)
    files.add(segments := [*played, *corrections(played, a=label)])
    files.write()
    stored = list(ReplayFiles(tmp_path).read())
    for replay in (filled(*segments), filled(*stored)):
        assert drawn(replay) == pools
        assert replay.ticks == 4
    assert ReplayFiles(tmp_path).steps() == (4, 1)
    assert corrections(stored, a=label) == []


def test_a_drivers_prize_for_a_success_that_is_taken_back_is_missing():
    (corrected,) = corrections(episode(True), a={"success": False})
    np.testing.assert_equal(corrected.rewards, [0, 0, math.nan])
    assert not corrected.success


def test_a_correction_that_is_taken_back_restores_the_episode_and_a_note_changes_nothing():
    played = episode(True)
    assert corrections(played, a={"note": "slow"}) == corrections(played, a={"success": True}) == []
    played += corrections(played, a={"success": False})
    played += corrections(played, a={"success": True})
    assert drawn(filled(*played)) == drawn(filled(*episode(True)))


def test_the_episode_under_way_goes_on_behind_a_correction():
    played = [*episode(True), UNDER_WAY]
    replay = filled(*played, *corrections(played, a=VOID), segment([8], Ending.TERMINATED, starts=False))
    assert replay.outcome(replay.online.rows, 3).reward.tolist() == [4, 8]
