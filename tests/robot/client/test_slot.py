import json
import signal

import numpy as np
import pytest
import yaml

from rollwright import timing
from rollwright.errors import UsageError
from rollwright.robot import RobotError
from rollwright.robot.client.slot import RemoteSlot
from tests.robot.rig import SIMULATOR
from tests.robot.servers import wait_until

ONE = np.array([True])


def step(slot, rows):
    slot.send(rows[None])
    return slot.receive()


def test_a_slot_describes_the_robot_without_taking_it(rig):
    slot = rig.serve().slot(chunk=4)
    rig.env().close()
    assert slot.signature == {
        "joint_names": ["shoulder", "elbow", "tag"],
        "units": ["rad"] * 3,
        "control_hz": 50,
    }
    assert (slot.hardware, slot.seedable, slot.action_space.shape) == (True, False, (4, 3))
    assert slot.metrics() == dict.fromkeys(
        ["clamped_share", "control_rate_hz", "longest_gap_s", "idle_share"]
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"chunk": 8, "training": True, "prefetch": True}, "evaluation only"),
        ({"prefetch": True}, "needs `env.chunk`"),
        ({"chunk": 8, "prefetch": 8}, "fewer rows"),
        ({"episode_duration": 5}, "did you mean 'episode_duration_s'"),
        ({"jpeg_quality": 101}, "1 to 100"),
    ],
)
def test_wrong_arguments_are_refused_before_connecting(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        RemoteSlot("127.0.0.1:1", **arguments)


def test_training_goes_on_through_a_cooldown_and_a_restart_with_its_settings(rig):
    slot = rig.serve(driver=SIMULATOR, realtime=False).slot(
        chunk=4, training=True, episode_duration_s=0.12, episode_cooldown_s=0.05
    )
    slot.request_frames("image", 2)
    slot.set_task(0, "fold")
    slot.reset(ONE)
    whole, cut, idle = [step(slot, rig.rows(4)) for _ in range(3)]
    assert [(s.ticks[0], s.reward[0], s.truncated[0]) for s in (whole, cut, idle)] == [
        (4, 4, 0),
        (2, 2, 1),
        (0, 0, 0),
    ]
    assert slot.take_stats() == {"Robot/Cooldowns": 1, "Robot/Reconnects": 0, "Robot/Clamped Share": 4 / 6}

    last = slot.reset(ONE)
    rig.server.signal(signal.SIGKILL)
    rig.server.wait()
    lost = step(slot, rig.rows(4))
    assert (lost.ticks[0], lost.truncated[0], lost.missing[0]) == (0, True, True)
    assert np.array_equal(lost.observation["image"], last["image"])
    slot.set_task(0, "unfold")
    rig.restart().arm.log("asked")
    slot.reset(ONE)
    assert len(step(slot, rig.rows(4)).infos[0]["frames"]["image"]) == 2
    assert slot.take_stats()["Robot/Reconnects"] == 1 and rig.status().duration_s == 0.12
    wait_until(lambda: [line["task"] for line in rig.audit("task")] == ["fold", "unfold"])


def test_evaluation_fails_on_a_lost_link_and_a_changed_robot_is_refused(rig):
    slot = rig.serve().slot(chunk=2)
    slot.reset(ONE)
    rig.server.signal(signal.SIGKILL)
    rig.server.wait()
    with pytest.raises(RobotError, match="robot at"):
        step(slot, rig.rows(2))
    rig.write(control_hz=60)
    rig.restart()
    with pytest.raises(RobotError, match="control_hz changed"):
        slot.reset(ONE)


def test_a_safety_stop_is_a_failed_episode_and_the_next_waits_for_the_release(rig, background):
    slot = rig.serve(driver=SIMULATOR).slot(chunk=2)
    slot.reset(ONE)
    rig.stop()
    info = step(slot, rig.rows(2)).infos[0]
    assert (info["end_reason"], info["is_success"]) == ("stopped", False)
    with pytest.raises(RobotError, match="busy"):
        rig.env()
    reset = background(slot.reset, ONE)
    wait_until(lambda: "halted" in [line["code"] for line in rig.audit("refusal")])
    rig.arm.log("releasing")
    rig.arm.log("asked")
    rig.call("Release")
    assert reset.result()["joints"].shape == (1, 3)


def test_on_hardware_a_release_does_not_let_a_waiting_run_go_on(rig, background, caplog):
    slot = rig.serve().slot(chunk=2)
    slot.reset(ONE)
    step(slot, rig.rows(2))
    rig.stop()
    step(slot, rig.rows(2))
    reset = background(slot.reset, ONE)
    wait_until(lambda: "was stopped by" in caplog.text)
    rig.release()
    wait_until(lambda: "runs are paused" in caplog.text)
    assert not reset.done()
    rig.arm.log("asked")
    assert rig.run("release", rig.address, "--let-runs-move")[0] == 0
    reset.result()
    wait_until(lambda: rig.audit("resume"))
    assert len(rig.audit("refusal")) == 2


def test_a_fault_that_also_breaks_the_observation_is_still_a_failed_episode(rig):
    slot = rig.serve().slot(chunk=2)
    slot.reset(ONE)
    rig.arm.trouble = "bus is down"
    last = step(slot, rig.rows(2))
    assert (last.truncated[0], last.missing[0], last.infos[0]["is_success"]) == (True, True, False)
    assert last.infos[0]["end_reason"] == "fault" and "the bus is down" in last.infos[0]["fault"]


def test_a_stale_chunk_runs_no_row_and_three_in_a_row_are_an_error(rig):
    slot = rig.serve(max_chunk_age_s=1e-6).slot(chunk=2)
    slot.reset(ONE)
    for _ in range(2):
        stale = step(slot, rig.rows(2))
        assert (stale.ticks[0], stale.ended, stale.missing) == (0, None, None)
    with pytest.raises(RobotError, match="3 chunks in a row"):
        step(slot, rig.rows(2))
    assert rig.tags() == []


@pytest.mark.slow
def test_a_prefetch_key_that_is_left_empty_runs_whole_chunks(rig):
    slot = rig.serve(driver=SIMULATOR, realtime=False).slot(chunk=4, prefetch=None)
    slot.reset(ONE)
    assert step(slot, rig.rows(4)).ticks[0] == 4


def test_prefetch_returns_early_counts_every_tick_and_times_its_parts(rig):
    slot = rig.serve(driver=SIMULATOR).slot(chunk=10, prefetch=True)
    slot.reset(ONE)
    timing.reset()
    first = step(slot, rig.rows(10))
    # The policy thinks for longer than the rest takes, so the arm waits for some ticks, which earn 1 each.
    wait_until(lambda: rig.arm.target[2] == 10 and rig.status().used_s > 0.3)
    second = step(slot, rig.rows(10))
    assert (first.ticks[0], first.reward[0], second.ticks[0]) == (5, 5, 6)
    earned = first.reward[0] + second.reward[0]
    assert earned * (1 - slot.metrics()["idle_share"]) == pytest.approx(5 + 6)
    assert second.infos[0]["executed"][:, 2].tolist() == [6, 7, 8, 9, 10, 16]
    assert {"sim_step/network", "sim_step/motion"} <= set(timing.snapshot())


@pytest.mark.slow
def test_an_experiment_evaluates_on_hardware_only_with_one_env_and_an_opt_in(rig):
    rig.serve(max_episode_duration_s=0.2)
    env = {"remote": rig.address, "chunk": 4, "kwargs": {"episode_cooldown_s": 0}}
    run = {"env": env, "policy": {"type": "callable", "target": "steps:act"}, "evaluate": {"episodes": 2}}
    (rig.folder / "steps.py").write_text("def act(observation):\n    return [[0.5, 0.2, 0]] * 4\n")

    def perform(name, **changes):
        (path := rig.folder / "experiment.yaml").write_text(
            yaml.safe_dump({"name": "x", "runs": {"a": run | changes}})
        )
        return rig.run("run", path, "--out", rig.folder / name)

    for cause, changes in [
        ("num_envs", {"env": env | {"num_envs": 2}}),
        ("allow_untrained", {"policy": {"type": "random"}}),
    ]:
        code, output = perform(cause, **changes)
        assert code != 0 and cause in output
    rig.arm.log("asked")
    code, output = perform("out")
    assert code == 0 and rig.is_parked(), output
    folder = rig.folder / "out/runs/a/seed-0"
    episodes = [json.loads(line) for line in (folder / "episodes.jsonl").read_text().splitlines()]
    assert [(e["reward"], e["seed"], e["end_reason"]) for e in episodes] == [(None, None, "time_limit")] * 2
    assert json.loads((folder / "result.json").read_text())["metrics"]["clamped_share"] > 0
