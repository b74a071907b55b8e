"""A policy that changes its episodes is not slower for it, and a slower program still is."""

from pathlib import Path

import numpy as np
import pytest

from rollwright.compare.runs import Run, Seed
from rollwright.compare.slowdowns import compare_time
from rollwright.timing.summary import TimerStats

ENV, SIM, POLICY = "step/env_step", "step/env_step/sim_step", "step/policy_inference"


def run(calls_ms, steps, episodes, seeds, spec=None, **keys):
    """`calls_ms` has the self time of each call. A child with fewer calls runs in its parent's first ones."""
    timers = {}
    for path, own in calls_ms.items():
        total = np.array(own, float)
        for inner, ms in calls_ms.items():
            if inner.startswith(f"{path}/"):
                total[: len(ms)] += ms
        timers[path] = TimerStats.from_seconds((total / 1000).tolist())
        timers[path].self_ms = float(np.sum(own))
    seed = Seed("seed", Path(), episodes=[{}] * episodes, timers=timers, steps=steps, **keys)
    return Run("a", [seed] * seeds, spec=spec or {})


def loop(calls, sim=1.0):
    return {"step": [0.05] * calls, ENV: [0.05] * calls, SIM: [sim] * calls, POLICY: [1.0] * calls}


def slower(baseline, candidate):
    return [timer.path for timer in compare_time(baseline, candidate).timers if timer.slower]


@pytest.fixture(params=[1, 3])
def seeds(request):
    return request.param


@pytest.mark.parametrize(
    "path", [f"{ENV}/finalize_video", f"{ENV}/wait_for_plan", f"{SIM}/save_scene", "score"]
)
@pytest.mark.parametrize("times", [3, 20, 40])
def test_a_timer_that_runs_by_the_episode_is_compared_by_the_episode(seeds, path, times):
    def played(length, ms=100):
        return run(loop(20 * length) | {path: [ms] * times}, 20 * length, 20, seeds)

    assert slower(played(200), played(20)) == slower(played(20), played(200)) == []
    assert slower(played(200), played(20, ms=200)) == [path]


@pytest.mark.parametrize("path", [SIM, POLICY, ENV])
def test_work_for_an_episode_inside_a_step_is_no_slowdown(seeds, path):
    def played(length, sim=1.0):
        calls = loop(50 * length, sim)
        calls[path] = [ms + 30 * (k < 50) for k, ms in enumerate(calls[path])]
        return run(calls, 50 * length, 50, seeds)

    assert slower(played(200), played(20)) == slower(played(20), played(200)) == []
    assert slower(played(200), played(20, sim=1.3)) == [SIM]


def test_idle_slots_are_no_slowdown_but_a_smaller_chunk_is():
    def played(calls, **env):
        return run(loop(calls), 4000, 8, 3, {"env": env})

    assert slower(played(500, num_envs=8), played(900, num_envs=8)) == []
    assert POLICY in slower(played(500, chunk=8), played(1000, chunk=4))


def test_slots_that_end_together_do_not_make_a_reset_slower(seeds):
    def played(resets):
        return run(loop(500) | {"reset": [800 / resets] * resets}, 4000, 80, seeds)

    assert slower(played(80), played(10)) == slower(played(10), played(80)) == []


def test_a_longer_evaluation_does_not_make_its_video_slower(seeds):
    def played(ticks):
        calls = loop(5000 + ticks) | {f"{ENV}/record_camera_frames": [3.0] * ticks}
        return run(calls, 5000 + ticks, 10, seeds, train_steps=5000)

    assert slower(played(200), played(5000)) == []


def test_planning_more_often_in_equal_episodes_is_slower(seeds):
    def played(plans):
        return run(loop(2000) | {f"{ENV}/plan": [20] * plans}, 2000, 10, seeds)

    assert slower(played(50), played(150)) == [f"{ENV}/plan"]


def test_resets_in_every_step_are_a_warning_as_far_as_they_could_explain_it():
    def played(episodes, sim):
        return run(loop(500, sim), 2_000_000, 0, 3, train_episodes=episodes)

    time = compare_time(played(5000, 5), played(10_000, 6))
    assert not any(timer.slower for timer in time.timers)
    assert "episodes end 2.0 times as often" in time.warnings[0]
    assert slower(played(5000, 5), played(10_000, 15)) == slower(played(5000, 5), played(5000, 6)) == [SIM]


def test_a_trainers_speed_may_fall_with_its_episodes_length():
    def logged(speed, episodes):
        return Run("a", [Seed("seed", Path(), steps=1000, speed=speed, train_episodes=episodes)] * 3)

    assert slower(logged(1000, 10), logged(700, 50)) == []
    assert slower(logged(1000, 10), logged(700, 10)) == ["step"]


def test_a_slow_operator_is_not_a_slow_program(seeds):
    before, after = (run(loop(500) | {f"{SIM}/approval": [ms] * 10}, 500, 10, seeds) for ms in (500, 4000))
    assert slower(before, after) == []
    assert "operator" in compare_time(before, after).warnings[0]


def test_the_loops_own_work_for_an_episode_is_not_judged_beside_a_long_child():
    def played(length, own):
        return run(loop(50 * length) | {ENV: [own] * (50 * length)}, 50 * length, 50, 3)

    assert slower(played(200, 0.1), played(20, 0.3)) == []
    assert slower(played(200, 0.1), played(200, 0.3)) == [ENV]
