from pathlib import Path

import pytest

from rollwright.compare.runs import Run, Seed
from rollwright.compare.slowdowns import compare_time
from rollwright.timing.summary import TimerStats
from tests.compare.folders import timers

POLICY, ENV, SIM = "step/policy_inference", "step/env_step", "step/env_step/sim_step"
USUAL = {"step": 0.05, POLICY: 3.0, ENV: 0.1, SIM: 5.0, "learn": 2.0}


def run(*seeds, steps=1000, extra=None, **keys):
    """Each seed gives its self times that differ from the usual."""
    made = [timers(USUAL | seed, steps) | (extra or {}) for seed in seeds]
    return Run("a", [Seed("seed", Path(), timers=own, steps=steps) for own in made], **keys)


def scaled(factor):
    return {path: ms * factor for path, ms in USUAL.items()}


def slower(baseline, candidate):
    return [timer.path for timer in compare_time(baseline, candidate).timers if timer.slower]


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize(
    ("change", "blamed"),
    [
        ({}, []),
        ({SIM: 6.0}, [SIM]),
        ({SIM: 5.45}, []),
        ({SIM: 7.5, "learn": 4.0}, [SIM, "learn"]),
        ({SIM: 10.0, POLICY: 6.0}, [SIM, POLICY]),
        ({"step": 0.15}, []),
        ({"step": 1.0}, ["step"]),
        ({SIM: 1.0, POLICY: 1.0}, []),
    ],
)
def test_timers_are_blamed_for_their_own_time_largest_cause_first(seeds, change, blamed):
    assert slower(run(*[{}] * seeds), run(*[change] * seeds)) == blamed


def test_a_slowdown_within_the_spread_of_the_seeds_raises_no_alarm():
    assert slower(run({SIM: 4}, {SIM: 5}, {SIM: 6}), run({SIM: 5}, {SIM: 6}, {SIM: 7})) == []


def test_all_slowing_alike_is_a_warning_with_one_seed_and_an_alarm_with_three():
    time = compare_time(run({}), run(scaled(1.5)))
    assert not any(timer.slower for timer in time.timers)
    assert "busy machine" in time.warnings[0]
    assert slower(run({}, {}, {}), run(*[scaled(1.5)] * 3)) == [SIM, POLICY, "learn"]


def test_a_timer_that_slowed_more_than_a_busy_machine_is_blamed():
    assert slower(run({}), run(scaled(1.5) | {POLICY: 6.0})) == [POLICY]


@pytest.mark.parametrize("steps", [200, 5000])
def test_another_number_of_steps_is_no_slowdown(steps):
    once = {"build": TimerStats.from_seconds([2.0])}
    assert slower(run({}, extra=once), run({}, steps=steps, extra=once)) == []


def test_one_long_call_is_only_a_warning():
    stalled = {"learn": TimerStats.from_seconds([0.002] * 999 + [2.0])}
    time = compare_time(run({}), run({}, extra=stalled))
    assert not any(timer.slower for timer in time.timers)
    assert time.warnings == ["learn lost time in a few long calls, which may be chance"]


def test_adding_or_removing_a_timer_around_old_work_is_no_slowdown():
    split = {SIM: 1.0, f"{SIM}/physics": 4.0}
    assert slower(run({}), run(split)) == []
    assert slower(run(split), run({})) == []


def test_new_work_is_blamed_under_its_own_name():
    assert slower(run({}), run({f"{ENV}/record_camera_frames": 2.0})) == [f"{ENV}/record_camera_frames"]


def test_a_robot_is_not_slower_than_a_simulator():
    time = compare_time(run({}), run({SIM: 33.0}, spec={"env": {"remote": "127.0.0.1:1"}}))
    assert time.timers[0].path == SIM
    assert not time.timers[0].slower
    assert "remote" in time.warnings[0]


def test_lost_timings_are_reported():
    assert compare_time(run({}), Run("a", [Seed("seed", Path())])).warnings == [
        "the candidate has no timings"
    ]


def test_shorter_episodes_do_not_blame_the_resets_or_the_learner():
    def trained(evaluation_steps, resets):
        steps = 1000 + evaluation_steps
        own = (
            timers({"step": 0.1, SIM: 1.0}, steps) | timers({"learn": 100}, 10) | timers({"reset": 9}, resets)
        )
        return Run("a", [Seed("seed", Path(), timers=own, steps=steps, train_steps=1000)] * 3)

    assert slower(trained(2000, 20), trained(200, 90)) == []


def paused(ms, pauses, pause_ms=4.0):
    return TimerStats.from_seconds([ms / 1000] * (1000 - pauses) + [(ms + pause_ms) / 1000] * pauses)


def leaves(seeds, **made):
    return Run("a", [Seed("seed", Path(), timers=made, steps=1000)] * seeds)


@pytest.mark.parametrize("seeds", [1, 3])
def test_pauses_in_all_timers_are_a_busy_machine_and_in_one_a_slowdown(seeds):
    quiet = leaves(seeds, env=paused(0.2, 0), policy=paused(0.1, 0))
    assert slower(quiet, leaves(seeds, env=paused(0.2, 50), policy=paused(0.1, 25))) == []
    assert slower(quiet, leaves(seeds, env=paused(0.2, 50), policy=paused(0.1, 0))) == ["env"]


def test_a_long_first_call_on_both_sides_hides_no_slowdown():
    before, after = (leaves(1, env=paused(1, 0), policy=paused(ms, 1, 500)) for ms in (1.0, 1.3))
    assert slower(before, after) == ["policy"]


def test_a_baseline_from_a_busier_machine_hides_no_slowdown():
    busy = leaves(1, env=paused(0.2, 50), policy=paused(0.1, 25))
    time = compare_time(busy, leaves(1, env=paused(0.2, 0), policy=paused(0.13, 0)))
    assert [timer.path for timer in time.timers if timer.slower] == ["policy"]
    assert time.timers[0].ratio == pytest.approx(1.3, rel=0.02)
    assert "busier" in time.warnings[0]


def on_machine(*paces, facts=None, **change):
    """One seed for each pace, whose work takes that much longer; `change` holds true factors by timer."""
    factors = {SIM: change.get("sim", 1), POLICY: change.get("policy", 1)}
    seeds = []
    for pace in paces:
        own = {path: ms * factors.get(path, change.get("rest", 1)) for path, ms in scaled(pace).items()}
        seeds.append(
            Seed("seed", Path(), timers=timers(own, 1000), steps=1000, pace_us=60 * pace, facts=facts or {})
        )
    return Run("a", seeds)


@pytest.mark.parametrize(
    ("before", "after"),
    [([1.6], [1]), ([1], [1.6]), ([1.6] * 3, [1] * 3), ([1] * 3, [1.6] * 3), ([1, 1.3, 1.8], [1.7, 1, 1.1])],
)
@pytest.mark.parametrize(
    ("change", "blamed"),
    [
        ({}, []),
        ({"sim": 1.2}, [SIM]),
        ({"policy": 1.2}, [POLICY]),
        ({"sim": 1.05}, []),
        ({"policy": 0.5}, []),
        ({"sim": 0.5}, []),
        ({"sim": 1.5, "rest": 1.5}, [SIM, "learn"]),
    ],
)
def test_a_machine_that_changed_speed_neither_hides_a_slowdown_nor_makes_one(before, after, change, blamed):
    assert slower(on_machine(*before), on_machine(*after, **change)) == blamed


def test_a_faster_simulator_on_a_faster_machine_does_not_blame_the_rest():
    time = compare_time(on_machine(1.5), on_machine(1, sim=0.5))
    assert not any(timer.slower for timer in time.timers)
    assert time.timers[-1].ratio == pytest.approx(0.5)
    assert "-33%" in time.warnings[0]


def test_all_slowing_beyond_the_machine_is_a_warning_with_one_seed_and_an_alarm_with_three():
    alike = {"sim": 1.5, "policy": 1.5, "rest": 1.5}
    time = compare_time(on_machine(1), on_machine(1.2, **alike))
    assert not any(timer.slower for timer in time.timers)
    assert "slowed alike" in time.warnings[0]
    assert slower(on_machine(1, 1, 1), on_machine(1.2, 1.2, 1.2, **alike)) == [SIM, POLICY, "learn"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"versions": {"numpy": "9"}}),
        ({}, {"hardware": {"cpu": "x"}}),
        [{"hardware": {"gpus": ["x"]}}] * 2,
    ],
)
def test_times_are_not_scaled_where_the_fixed_work_says_little(before, after):
    time = compare_time(on_machine(2, facts=before), on_machine(1, facts=after))
    assert [timer.ratio for timer in time.timers] == pytest.approx([0.5] * 3)
