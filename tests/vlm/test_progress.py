import itertools
import logging
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollwright.envs.interface import EnvWrapper
from rollwright.errors import RollwrightError
from rollwright.vlm.backend import FunctionBackend
from tests.vlm.scenes import dimmers, move, note, reward_of, rewarded, shade, start

both_paths = pytest.mark.parametrize("overlap", [False, True], ids=["in step", "beside the motion"])


class Spy:
    def __init__(self):
        self.clips, self.tasks = [], []

    def __call__(self, frames, instruction):
        self.clips.append([shade(frame) for frame in frames])
        self.tasks.append(instruction)
        return shade(frames[-1]) - 20


@both_paths
def test_a_reward_is_the_change_in_score_from_a_baseline_of_the_first_frame(overlap):
    with closing(rewarded(dimmers(start=7, length=3), Spy(), overlap=overlap)) as env:
        for _ in range(2):
            start(env)
            steps = [move(env, amount) for amount in (2, -1, 0)]
            assert [reward_of(step) for step in steps] == [2, -1, 0]
            assert not any(step.infos[0]["reward_missing"] for step in steps)
            assert [tuple(point.values()) for point in note(steps[-1], "scores")] == [
                (0, -13, None, True), (1, -11, 2, False), (2, -12, -1, False), (3, -12, 0, False),
            ]  # fmt: skip


def test_the_clip_holds_every_fifth_frame_and_each_chunks_last():
    spy = Spy()
    with closing(rewarded(dimmers(chunk=12, length=19), spy)) as env:
        start(env)
        move(env)
        move(env)
    assert spy.clips == [[0], [0, 5, 10, 12], [0, 5, 10, 12, 17, 19]]


def test_a_video_of_the_same_camera_does_not_change_the_frames_that_are_scored():
    spy = Spy()
    with closing(rewarded(dimmers(chunk=6), spy)) as env:
        env.request_frames("image", 1)
        start(env)
        move(env)
    assert spy.clips[-1] == [0, 5, 6]


def test_a_full_clip_drops_every_other_frame():
    spy, console = Spy(), dimmers()
    with closing(rewarded(console, spy, max_frames=4)) as env:
        start(env)
        for _ in range(6):
            move(env)
    assert spy.clips[3:8] == [[0, 1, 2, 3], [0, 2, 3], [0, 2, 3, 4], [0, 3, 4], [0, 3, 4, 5]]
    assert [text for _, text in console.statuses[3:6]] == [
        "clip: frames 0-3",
        "baseline reset; clip: frames 0-2 by 2, 3; prompt: brighten",
        "first change since the baseline reset; clip: frames 0-2 by 2, 3-4",
    ]


@both_paths
def test_dropping_frames_neither_rewards_nor_punishes_the_chunk_that_filled_the_clip(overlap):
    def score(frames, instruction):
        return shade(frames[-1]) - 10 * len(frames)

    with closing(rewarded(dimmers(chunk=2), score, max_frames=8, frame_interval=1, overlap=overlap)) as env:
        start(env)
        assert [reward_of(move(env)) for _ in range(12)] == [2 - 10 * 2] * 12
        assert env.metrics() == {"scores_failed": 0, "rewards_missing": 0}


def test_a_thinned_clip_without_a_score_gives_its_chunk_no_reward():
    def score(frames, instruction):
        return np.nan if list(map(shade, frames)) == [0, 2, 3] else shade(frames[-1])

    with closing(rewarded(dimmers(), score, max_frames=4)) as env:
        start(env)
        assert [reward_of(move(env)) for _ in range(5)] == [1, 1, 1, None, 1]
        assert env.metrics() == {"scores_failed": 1, "rewards_missing": 1}


def test_a_video_of_another_camera_leaves_the_reward_its_frames_on_a_link_that_carries_one():
    class OneCamera(EnvWrapper):
        def request_frames(self, camera, interval):
            self.carried = camera, interval

    link = OneCamera(dimmers(chunk=6))
    with closing(rewarded(link)) as env:
        env.request_frames("wrist", 1)
    assert link.carried == ("image", 5)


def test_an_envs_own_count_of_frames_is_not_taken_for_pictures():
    class Counting(EnvWrapper):
        def receive(self):
            return replace(self.env.receive(), infos=[{"frames": 4}])

    with closing(rewarded(Counting(dimmers()))) as env:
        start(env)
        assert reward_of(move(env)) == 1


def test_an_episodes_last_scores_reach_the_console_before_the_next_reset():
    class Noting(EnvWrapper):
        def reset(self, slots, seeds=None):
            self.pushed = len(self.env.statuses)
            return self.env.reset(slots, seeds)

    def score(frames, instruction):
        gate.wait()
        return 0

    gate, link = threading.Event(), Noting(dimmers(length=20))
    with closing(rewarded(link, score, overlap=True, queue=30)) as env:
        start(env)
        for _ in range(20):
            move(env)
        gate.set()
        start(env)
    assert link.pushed == 21


@given(limit=st.integers(2, 9), capacity=st.integers(2, 9), chunk=st.integers(1, 12))
def test_a_clip_fits_the_limit_and_the_context_and_keeps_its_first_and_newest_frames(limit, capacity, chunk):
    spy = Spy()
    backend = FunctionBackend(spy)
    backend.capacity = lambda text: capacity
    with closing(rewarded(dimmers(chunk=chunk), backend, max_frames=limit, frame_interval=1)) as env:
        start(env)
        for done in range(1, 5):
            assert reward_of(move(env)) == chunk
            clip = spy.clips[-1]
            assert len(clip) <= min(limit, capacity)
            assert (clip[0], clip[-1], clip) == (0, done * chunk, sorted(set(clip)))


def test_the_baseline_frame_is_repeated_only_while_the_model_needs_two():
    spy = Spy()
    backend = FunctionBackend(spy)
    backend.min_frames = 2
    with closing(rewarded(dimmers(), backend)) as env:
        start(env)
        move(env)
    assert spy.clips == [[0, 0], [0, 1]]


def test_a_new_instruction_starts_a_new_clip_from_the_current_frame():
    spy = Spy()
    with closing(rewarded(dimmers(), spy)) as env:
        start(env)
        move(env, 3)
        env.set_task(0, "brighten")
        move(env, 1)
        env.set_task(0, "go on")
        assert reward_of(move(env, 2)) == 2
    assert spy.clips == [[0], [0, 3], [0, 3, 4], [4], [4, 6]]
    assert spy.tasks[2:] == ["brighten", "go on", "go on"]


@given(
    moves=st.lists(st.integers(-3, 9), min_size=1, max_size=9),
    failing=st.sets(st.integers(0, 25), max_size=4),
)
def test_scoring_in_step_and_beside_the_motion_give_the_same_rewards_and_statuses(moves, failing):
    def run(overlap):
        calls = itertools.count()

        def score(frames, instruction):
            return np.nan if next(calls) in failing else sum(map(shade, frames)) ** 0.5

        console = dimmers(num_envs=2, chunk=3, length=7)
        with closing(rewarded(console, score, overlap=overlap, queue=2, frame_interval=2)) as env:
            start(env)
            steps = []
            for amount in moves:
                steps.append(move(env, amount))
                if steps[-1].ended is not None:
                    start(env)
            return [[reward_of(step, slot) for slot in (0, 1)] for step in steps], console.statuses

    assert run(False) == run(True)


def fail(frames):
    raise RuntimeError("out of memory")


@both_paths
@pytest.mark.parametrize(
    "fault",
    [fail, lambda f: np.nan, lambda f: -np.inf, lambda f: None, lambda f: "1", lambda f: np.ones(2),
     lambda f: exit(3), lambda f: f[0].fill(0)],
    ids=["raises", "nan", "infinite", "none", "text", "array", "exits", "writes to a frame"],
)  # fmt: skip
def test_a_failed_score_leaves_out_both_chunks_that_needed_it(overlap, fault):
    def score(frames, instruction):
        return fault(frames) if shade(frames[-1]) == 2 else shade(frames[-1])

    with closing(rewarded(dimmers(), score, overlap=overlap)) as env:
        start(env)
        assert [reward_of(move(env)) for _ in range(4)] == [1, None, None, 1]
        assert env.metrics() == {"scores_failed": 1, "rewards_missing": 2}
        assert env.take_stats() == {
            "Progress/Score": 2, "Progress/Change": 1,
            "Progress/Scores Failed": 1, "Progress/Rewards Missing": 2,
        }  # fmt: skip


def test_without_a_baseline_the_first_reward_is_missing():
    with closing(rewarded(dimmers(), lambda frames, _: 1 / shade(frames[-1]))) as env:
        start(env)
        assert [reward_of(move(env)) for _ in range(2)] == [None, -0.5]


def test_a_score_that_hangs_is_missing_and_its_late_value_is_never_used():
    release = threading.Event()

    def score(frames, instruction):
        if shade(frames[-1]) == 1:
            release.wait()
            return 999
        if shade(frames[-1]) == 2:
            release.set()
        return shade(frames[-1])

    console = dimmers()
    with closing(rewarded(console, score, timeout_s=1)) as env:
        start(env)
        assert [reward_of(move(env)) for _ in range(3)] == [None, None, 1]
    assert console.statuses[1] == ({}, "score missing: no reply within 1 s (timeout_s); clip: frames 0-1")


@both_paths
def test_a_run_of_failures_ends_the_run_and_names_the_cause(overlap):
    console = dimmers()
    with closing(rewarded(console, lambda frames, _: fail(frames), overlap=overlap, max_failures=3)) as env:
        start(env)
        with pytest.raises(
            RollwrightError,
            match=r"3 score\(s\) in a row failed.*RuntimeError: out of memory \(at test_progress.py:",
        ):
            for _ in range(2):
                reward_of(move(env))
        for act in (move, start):
            with pytest.raises(RollwrightError):
                act(env)
    assert len(console.instructions) == 2


def test_baselines_do_not_hide_a_scorer_that_fails_on_every_chunk():
    with closing(rewarded(dimmers(length=1), lambda frames, _: 1 / (2 - len(frames)), max_failures=3)) as env:
        start(env)
        move(env)
        start(env)
        move(env)
        start(env)
        with pytest.raises(RollwrightError, match="in a row failed"):
            move(env)


def test_failures_with_a_success_between_them_do_not_end_the_run():
    with closing(rewarded(dimmers(), lambda frames, _: 1 / (shade(frames[-1]) % 2), max_failures=2)) as env:
        start(env)
        assert [reward_of(move(env)) for _ in range(6)] == [None] * 6


def test_the_env_runs_ahead_of_the_scorer_only_as_far_as_the_queue():
    gate, ahead = threading.Event(), []
    console = dimmers()

    def score(frames, instruction):
        gate.wait()
        ahead.append(len(console.instructions) - shade(frames[-1]))
        return shade(frames[-1])

    with closing(rewarded(console, score, overlap=True, queue=3)) as env:
        start(env)
        steps = [move(env), move(env)]
        assert not any(step.late[0].done() for step in steps)
        gate.set()
        steps += [move(env) for _ in range(50)]
        assert [reward_of(step) for step in steps] == [1] * 52
    assert max(ahead) <= 3


def test_closing_does_not_wait_for_a_hung_scorer():
    never, console = threading.Event(), dimmers()
    env = rewarded(console, lambda frames, _: never.wait(), overlap=True, timeout_s=3600)
    start(env)
    step = move(env)
    env.close()
    env.close()
    never.set()
    assert console.closed
    assert step.late[0].result() is None


@both_paths
def test_score_and_change_are_logged_and_pushed_with_the_baseline_marked(overlap, caplog):
    console = dimmers()
    with caplog.at_level(logging.INFO), closing(rewarded(console, Spy(), overlap=overlap)) as env:
        start(env)
        move(env, 2)
        reward_of(move(env, 3))
    assert console.statuses == [
        ({"top_reward_score": -20}, "baseline reset; clip: frames 0; prompt: brighten"),
        (
            {"top_reward_score": -18, "top_reward_delta": 2},
            "first change since the baseline reset; clip: frames 0-1",
        ),
        ({"top_reward_score": -15, "top_reward_delta": 3}, "clip: frames 0-2"),
    ]
    assert caplog.messages[0] == "env 0 chunk 0: top_reward_score=-20 top_reward_delta=-- (baseline reset)"
    assert caplog.messages[2] == "env 0 chunk 2: top_reward_score=-15 top_reward_delta=3"


def test_slots_keep_their_own_clips_and_idle_ones_are_not_scored():
    spy = Spy()
    with closing(rewarded(dimmers(num_envs=2), spy)) as env:
        env.reset(np.array([True, False]))
        assert move(env, 4).reward.tolist() == [4, 0]
        env.reset(np.array([False, True]))
        assert move(env, 1).reward.tolist() == [1, 1]
    assert spy.clips == [[0], [0, 4], [0], [0, 4, 5], [0, 1]]


def test_a_chunk_that_never_ran_is_not_scored():
    class Rejecting(EnvWrapper):
        def receive(self):
            ended = np.ones(1, bool)
            return replace(self.env.receive(), ticks=np.zeros(1, int), truncated=ended, ended=ended)

    spy = Spy()
    with closing(rewarded(Rejecting(dimmers()), spy)) as env:
        start(env)
        assert len(note(move(env), "scores")) == 1
    assert spy.clips == [[0]]


def test_a_last_picture_that_belongs_to_the_next_episode_gives_no_reward():
    inner = dimmers(length=2)
    inner.has_final_observations = False
    with closing(rewarded(inner)) as env:
        start(env)
        assert [reward_of(move(env)) for _ in range(2)] == [1, None]
        assert env.metrics() == {"scores_failed": 0, "rewards_missing": 1}


def test_an_env_that_resets_a_step_late_gets_its_baseline_from_the_new_episode():
    class Late(EnvWrapper):
        waiting = False

        def reset(self, slots, seeds=None):
            self.waiting, self.first = True, self.env.reset(slots)
            return {"image": self.first["image"] + 99}

        def receive(self):
            step, waiting, self.waiting = self.env.receive(), self.waiting, False
            return replace(step, ticks=np.zeros(1, int)) if waiting else step

    spy, inner = Spy(), dimmers()
    inner.late_starts = True
    with closing(rewarded(Late(inner), spy)) as env:
        start(env)
        move(env, 0)
        assert reward_of(move(env, 2)) == 2
    assert spy.clips == [[0], [0, 2]]
