import numpy as np
import pytest

from rollwright.events import Series
from rollwright.experiment.trackers.feed import Feed
from rollwright.experiment.trackers.interface import TrackedRun

DONE = {"status": "completed"}


class Recorder:
    reports_at_once = 1

    def __init__(self):
        self.calls, self.runs, self.fails_at = [], 0, None

    def connect(self, run, known_id, last_step):
        self.runs += known_id is None
        self.id = known_id or str(self.runs)
        return self

    def log(self, reports):
        if reports[0].step == self.fails_at:
            raise ConnectionError
        self.calls.append((self.id, reports[0].step))

    def end(self, summary):
        self.calls.append((self.id, summary["status"]))


@pytest.fixture
def tracker():
    return Recorder()


@pytest.fixture
def send(tracker, tmp_path):
    """As a new command does. `points` maps each step to the time when it was written."""

    def call(points, summary=None, started_at="monday"):
        curve = Series(np.array(list(points)), np.zeros(len(points)), np.array(list(points.values()), float))
        tracker.calls.clear()
        feed = Feed(tracker, tmp_path / "sent.json", started_at, lambda: None)
        feed.send(TrackedRun("e", "ppo", 0, {}, tmp_path), {"Reward": curve}, summary)
        return tracker.calls

    return call


def test_a_resume_sends_what_is_new_or_was_written_again_to_the_same_run(send):
    assert send({10: 1, 20: 2, 30: 3}) == [("1", 10), ("1", 20), ("1", 30)]
    assert send({10: 1, 20: 2, 30: 7, 40: 8}, DONE) == [("1", 30), ("1", 40), ("1", "completed")]
    assert send({10: 1, 20: 2, 30: 7, 40: 8}, DONE) == []


def test_a_run_that_was_deleted_and_made_anew_is_another(send):
    send({10: 1}, DONE)
    assert send({10: 5}, DONE, started_at="tuesday") == [("2", 10), ("2", "completed")]


def test_a_clock_that_was_set_back_loses_no_point(send):
    send({10: 100})
    assert send({10: 100, 20: 50}) == [("1", 20)]


def test_after_a_failure_nothing_is_lost_or_sent_twice(send, tracker):
    tracker.fails_at = 20
    with pytest.raises(ConnectionError):
        send({10: 1, 20: 2}, DONE)
    tracker.fails_at = None
    assert send({10: 1, 20: 2}, DONE) == [("1", 20), ("1", "completed")]
