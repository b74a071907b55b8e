"""Each tick's data, from a real server."""

import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rollwright.errors import UsageError
from rollwright.robot.client.client import Client
from rollwright.robot.protocol.codec import ObservationCodec
from rollwright.robot.server.answer_queue import MAX_WAITING_BYTES, AnswerQueue, Row
from rollwright.robot.server.camera_thread import Sample
from tests.robot.logged_arm import LoggedArm, LoggedSim, picture
from tests.robot.rig import SIMULATOR, TOKEN

ON = np.array([True])


class Telling(LoggedSim):
    def info(self):
        return {"tag": float(self.arm.target[2])}


class SlowCamera(LoggedArm):
    def observe(self):
        observation = super().observe()
        time.sleep(0.07)
        return observation


def test_each_row_has_the_observation_before_it_and_what_was_proposed_and_executed(rig):
    env = rig.serve(driver=f"{__name__}:Telling", realtime=False).env()
    env.request_ticks()
    rig.arm.log("asked")
    began, (observation, info) = time.time(), env.reset()
    assert "ticks" not in info
    for chunk in (rig.rows(6), rig.rows(1), rig.rows(2)):
        before = observation["joints"]
        observation, reward, _, _, info = env.step_chunk(chunk)
        ticks = info["ticks"]
        assert np.array_equal(ticks.proposed, chunk) and np.array_equal(ticks.executed, info["executed"])
        assert np.array_equal(ticks.observations["joints"], [before, *ticks.executed[:-1]])
        assert np.array_equal(ticks.observations["image"], [picture(tag - 1) for tag in chunk[:, 2]])
        assert ticks.rewards.tolist() == [1] * len(chunk) == [reward / len(chunk)] * len(ticks)
        assert (began < ticks.frame_times["image"]).all() and (ticks.frame_times["image"] < ticks.times).all()
        assert ticks.times[-1] < time.time() and not ticks.intervention.any()
        assert info["tag"] == chunk[-1, 2] and "intervention" not in info


def test_under_prefetch_the_rows_are_the_drivers_and_their_rewards_include_waiting(rig):
    slot = rig.serve(driver=SIMULATOR).slot(chunk=6, prefetch=True, episode_duration_s=0.7, jpeg_quality=90)
    slot.request_ticks()
    slot.reset(ON)
    homing, steps = len(rig.arm.events("command")), []
    while not (steps and steps[-1].truncated[0]):
        slot.send(rig.rows(6)[None])
        steps.append(slot.receive())
        time.sleep(0.15 if len(steps) == 1 else 0)  # the arm runs out of rows, and waits
    ticks = [step.infos[0]["ticks"] for step in steps]
    executed = np.concatenate([one.executed for one in ticks]).tolist()
    assert executed == [event["target"] for event in rig.arm.events("command")[homing:]][: len(executed)]
    assert executed[-1][2] == rig.tags()[-1]
    for step, one in zip(steps, ticks, strict=True):
        assert len(one) == step.ticks[0] == len(one.observations["image"])
        assert one.rewards.sum() == step.reward[0] or not len(one)
        assert (one.observations["joints"][:, 2] < one.executed[:, 2]).all()
    assert sum(step.reward[0] for step in steps) > len(executed)


def test_a_slow_camera_holds_up_no_row_and_its_repeats_show(rig, caplog):
    env = rig.serve(driver=f"{__name__}:SlowCamera").running(raised=False, jpeg_quality=0)
    env.request_ticks()
    ticks = env.step_chunk(rig.rows(20))[4]["ticks"]
    repeats = np.diff(ticks.frame_times["image"]) == 0
    same = (ticks.observations["image"][1:] == ticks.observations["image"][:-1]).all(axis=(1, 2, 3))
    assert repeats.any() and same[repeats].all() and np.isnan(ticks.rewards).all()
    assert "repeat the observation before" in caplog.text


def test_a_served_envs_rows_are_those_of_a_local_one(rig):
    env, local = rig.serve(env={"id": "CartPole-v1"}).env(), gymnasium.make("CartPole-v1")
    env.request_ticks()
    env.reset(seed=3)
    seen = [local.reset(seed=3)[0], local.step(1)[0], local.step(0)[0]]
    ticks = env.step_chunk([1, 0, 1])[4]["ticks"]
    assert np.array_equal(ticks.observations, seen)
    assert ticks.proposed.tolist() == ticks.executed.tolist() == [1, 0, 1] and ticks.rewards.sum() == 3


def test_a_server_that_does_not_offer_ticks_is_refused_before_any_motion(rig):
    client = Client(rig.serve().address, token=TOKEN)
    client.description.ClearField("ticks")
    with pytest.raises(UsageError, match="too old"):
        client.request_ticks()
    assert not rig.audit("connect")


def test_rows_that_pile_up_keep_their_state_and_repeat_their_frames():
    camera = spaces.Box(0, 255, (1024, 1024, 3), np.uint8)
    queue = AnswerQueue(ObservationCodec(spaces.Tuple([camera, spaces.Box(0, 1, (1,))])))
    for tick in range(200):
        queue.put_row(Row(tick, Sample([f"frame {tick}", tick], [tick, tick])))
    samples = [queue.take().sample for _ in range(200)]
    kept = MAX_WAITING_BYTES // (3 << 20)
    assert [sample.leaves[1] for sample in samples] == list(range(200))
    assert len({sample.leaves[0] for sample in samples}) == kept
    assert samples[-1].taken_at == [kept - 1, 199] and not queue.full
