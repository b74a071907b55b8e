import itertools
import logging
import threading
from contextlib import closing

import pytest

from rollwright.errors import RollwrightError
from rollwright.vlm.curve import ScorePoint
from rollwright.vlm.replies import Reply, read_reply
from rollwright.vlm.spec import PlannerSpec
from rollwright.vlm.triggers import ScoreScale, Triggers
from tests.vlm.scenes import dimmers, move, note, planned, reward_of, rewarded, shade, start


def from_picture(frame, goal):
    return f"{goal} from {shade(frame)}"


def replying(*replies):
    remaining = iter(replies)
    return lambda frame, goal: next(remaining)


def test_each_episode_is_planned_before_its_first_chunk_and_again_at_the_interval():
    console = dimmers(length=4)
    with closing(planned(console, from_picture, interval=3)) as env:
        for _ in range(2):
            start(env)
            last = [move(env) for _ in range(4)][-1]
    assert console.instructions == (["brighten from 0"] * 3 + ["brighten from 3"]) * 2
    assert note(last, "subtasks") == [
        {"tick": 0, "text": "brighten from 0", "goal": "brighten", "reason": "episode start"},
        {"tick": 3, "text": "brighten from 3", "goal": "brighten", "reason": "interval: 3 of 3 chunks"},
    ]


def test_the_scorer_gets_each_step_with_a_new_baseline_and_never_the_goal():
    seen = []

    def score(frames, instruction):
        seen.append((instruction, [shade(frame) for frame in frames]))
        return shade(frames[-1]) + 100 * len(instruction)

    with closing(planned(rewarded(dimmers(), score), replying("a", "bb"), interval=2)) as env:
        start(env)
        assert [reward_of(move(env)) for _ in range(3)] == [1, 1, 1]
    assert seen == [("a", [0]), ("a", [0, 1]), ("a", [0, 1, 2]), ("bb", [2]), ("bb", [2, 3])]


def test_the_goal_never_overwrites_a_planned_step():
    console = dimmers()
    with closing(planned(console, from_picture)) as env:
        start(env)
        env.set_task(0, "brighten")
        move(env)
        env.set_task(0, "dim")
        move(env)
        move(env)
    assert console.instructions == ["brighten from 0", "brighten from 0", "dim from 2"]


@pytest.mark.parametrize("reply", ["", " \n", "...", '""', "x" * 201, "go" + "\0" * 99, None])
def test_an_unusable_reply_keeps_the_current_step(reply):
    with closing(planned(dimmers(), replying("lift", reply), interval=2)) as env:
        start(env)
        move(env)
        move(env)
        assert env.tasks == ["lift"]
        assert env.metrics() == {"plans": 1, "plans_dropped": 1}


@pytest.mark.parametrize(
    "reply",
    ["NEW TASK: dim", "**NEW TASK**: dim", "__New task:__ dim", "### NEW_TASK : dim", '"NEW TASK: dim"'],
)
def test_a_new_task_is_known_in_any_dress_and_needs_the_files_leave(reply):
    assert read_reply(reply, PlannerSpec(new_tasks=True)) == Reply("dim", new_goal=True)
    assert "new_tasks is off" in read_reply(reply, PlannerSpec()).refusal


@pytest.mark.parametrize("allowed", [False, True])
def test_a_new_task_in_the_middle_of_a_reply_never_reaches_the_policy(allowed):
    assert "new task" in read_reply("Done.\nNEW TASK: dim", PlannerSpec(new_tasks=allowed)).refusal


def test_dropping_frames_does_not_hide_a_plateau():
    def score(frames, instruction):
        return -len(frames)  # each change is -1, and a thinned clip's baseline is higher

    scored = rewarded(dimmers(length=9), score, max_frames=4)
    with closing(planned(scored, from_picture, plateau_chunks=6, plateau_threshold=1.5)) as env:
        start(env)
        last = [move(env) for _ in range(9)][-1]
    assert [subtask["tick"] for subtask in note(last, "subtasks")] == [0, 6]


def test_an_episode_without_a_usable_plan_follows_the_goal_and_not_the_last_episodes_step():
    with closing(planned(dimmers(), replying("let go", ""))) as env:
        start(env)
        start(env)
        assert env.tasks == ["brighten"]


def test_a_new_task_rotates_the_goal_without_a_reset_until_the_episode_ends():
    goals, replies = [], iter(["lift", "**new task:** dim", "lower", "lift"])

    def plan(frame, goal):
        goals.append((goal, shade(frame)))
        return next(replies)

    console = dimmers()
    with closing(planned(console, plan, interval=2, new_tasks=True)) as env:
        start(env)
        for _ in range(4):
            move(env)
        start(env)
    assert console.instructions == ["lift", "lift", "dim", "lower"]
    assert goals == [("brighten", 0), ("brighten", 2), ("dim", 3), ("brighten", 0)]


def test_a_reply_that_comes_after_its_timeout_is_dropped():
    release, calls = threading.Event(), itertools.count()

    def plan(frame, goal):
        call = next(calls)
        if call == 1:
            release.wait()
        elif call == 2:
            release.set()
        return f"step {call}"

    console = dimmers()
    with closing(planned(console, plan, interval=2, timeout_s=1, max_failures=1)) as env:
        start(env)
        for _ in range(5):
            move(env)
    assert console.instructions == ["step 0"] * 4 + ["step 2"]


def test_one_request_is_in_flight_and_its_reply_does_not_reach_the_next_episode(caplog):
    asked, release, shades = threading.Event(), threading.Event(), []

    def plan(frame, goal):
        shades.append(shade(frame))
        if shade(frame):
            asked.set()
            release.wait()
        return from_picture(frame, goal)

    console = dimmers(length=7)
    with caplog.at_level(logging.INFO), closing(planned(console, plan, interval=2, overlap=True)) as env:
        start(env)
        move(env)
        move(env)
        asked.wait()
        for _ in range(5):
            move(env)
        release.set()
        start(env)
        move(env)
    assert shades == [0, 2, 0]
    assert set(console.instructions) == {"brighten from 0"}
    assert "env 0: not planning: a request is in flight" in caplog.messages
    assert "env 0: dropping the plan in flight: the episode ended" in caplog.messages


def test_a_plan_made_beside_the_motion_takes_effect_between_chunks():
    with closing(planned(dimmers(length=10**9), from_picture, interval=2, overlap=True)) as env:
        start(env)
        while env.tasks == ["brighten from 0"]:
            move(env)
        assert env.tasks == ["brighten from 2"]


def test_a_planner_that_keeps_failing_ends_the_run():
    with closing(planned(dimmers(), lambda frame, goal: 1 / 0, max_failures=2)) as env:
        start(env)
        with pytest.raises(RollwrightError, match=r"2 plan\(s\) in a row failed.*ZeroDivisionError"):
            start(env)


@pytest.mark.parametrize(("factor", "offset"), [(1, -20), (0.01, -0.3)])
def test_the_default_triggers_fire_at_the_same_chunks_whatever_the_models_scale(factor, offset, caplog):
    def score(frames, instruction):
        return offset + factor * shade(frames[-1])

    with (
        caplog.at_level(logging.INFO),
        closing(planned(rewarded(dimmers(length=12), score), from_picture)) as env,
    ):
        start(env)
        last = [move(env, amount) for amount in (9, 9, 9, 0, 0, 0, 5, 9, 9, 2, 1, 1)][-1]
    assert [(subtask["tick"], subtask["reason"].split(":")[0]) for subtask in note(last, "subtasks")] == [
        (0, "episode start"), (6, "plateau"), (10, "score"),
    ]  # fmt: skip
    assert sum("not planning" in message for message in caplog.messages) == 9


def decisions(scores, **keys):
    triggers, made = Triggers(PlannerSpec(interval=None, **keys), ScoreScale()), []
    for before, score in itertools.pairwise(scores):
        triggers.add_chunk([ScorePoint(score, None if None in (before, score) else score - before, False)])
        made.append(triggers.decide()[0])
    return made


def test_a_given_score_threshold_waits_for_the_least_number_of_chunks():
    assert decisions([-9, -1, -6, -5, -4], score_threshold=-5) == [False, False, False, True]


def test_a_given_plateau_threshold_counts_changes_of_either_sign():
    assert decisions([9, 5, 5.5, 5, 5.5], plateau_threshold=1) == [False, False, False, True]
    assert decisions([1, 1, 1, 1], plateau_threshold=0) == [False] * 3


def test_missing_scores_are_no_plateau():
    assert decisions([1, 1, 1, None, 1, 1, 1, 1]) == [False] * 6 + [True]


@pytest.mark.parametrize(
    ("reply", "step"),
    [(' "Grasp the\n cup."\n', "Grasp the cup."), ('"a" onto "b"', '"a" onto "b"'),
     ("go\x1b[2J", r"go\x1b[2J"), ("把杯子拿起来", "把杯子拿起来")],
)  # fmt: skip
def test_a_reply_becomes_one_printable_line(reply, step):
    assert read_reply(reply, PlannerSpec()).text == step
