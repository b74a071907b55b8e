import re
import time

import numpy as np
import pytest

from rollwright.robot.client.rate import RateMeter, chunk_advice
from rollwright.robot.protocol.v1 import pb, unpack_reply
from tests.robot.logged_arm import LoggedArm, LoggedSim
from tests.robot.rig import SIMULATOR
from tests.robot.servers import wait_until

ONE = np.array([True])


def test_replies_add_up_and_an_older_servers_give_no_number():
    meter = RateMeter(30)
    meter.add(pb.Reply(ticks=10))
    assert meter.whole.metrics() == {
        "clamped_share": 0,
        "control_rate_hz": None,
        "longest_gap_s": None,
        "idle_share": None,
    }
    meter.add(pb.Reply(ticks=10, clamped=6, waiting_ticks=5, clock_s=0.5, longest_gap_s=0.2))
    meter.add(pb.Reply(ticks=10, clock_s=0.5, longest_gap_s=0.1))
    assert list(meter.whole.metrics().values()) == [0.2, 25, 0.2, 0.2]


def test_a_slow_stretch_warns_once_however_long_the_good_one_was(caplog):
    meter = RateMeter(30)
    for _ in range(100):
        meter.add(pb.Reply(ticks=28, clock_s=1))
    assert not caplog.records
    for _ in range(4):
        meter.add(pb.Reply(ticks=26, clock_s=1))
    (warning,) = caplog.messages
    assert "26.0 Hz, not 30" in warning


def test_a_warning_of_waiting_names_its_stretch_and_no_hand_back_causes_one(caplog):
    meter = RateMeter(10)
    meter.advise = str
    for _ in range(5):
        meter.add(pb.Reply(ticks=2, intervention=[True, True], clock_s=0.2))
        meter.add(pb.Reply(ticks=2, waiting_ticks=1, clock_s=0.3))
    assert not caplog.records and meter.whole.metrics()["idle_share"] == 0.2
    meter.add(pb.Reply(ticks=9, waiting_ticks=6, clock_s=1.5))
    assert "30% of its ticks over a stretch of 2.0 s" in caplog.text


def test_an_episode_shorter_than_the_window_is_judged_too(caplog):
    RateMeter(30).add(pb.Reply(ticks=12, clock_s=1, end_reason="time_limit"))
    assert "12.0 Hz" in caplog.text


@pytest.mark.parametrize("delay", [2, 3, 11, 40])
@pytest.mark.parametrize("prefetch_rows", [0, 1])
def test_the_advised_chunk_hides_the_delay_that_was_measured(delay, prefetch_rows):
    waiting_ticks = max(1, delay - 1 - prefetch_rows)
    chunk = int(re.search(r"env.chunk: (\d+)", chunk_advice(False, 1, prefetch_rows, waiting_ticks))[1])
    assert delay <= min(chunk // 2, chunk - delay - 1) and chunk <= 4 * delay + 2
    assert chunk_advice(True, 1, 0, delay).startswith(f"set `env.chunk: {10 * delay}`")


def test_the_advice_names_only_what_must_change():
    assert chunk_advice(False, 16, 0, 3) == "set `env.kwargs.prefetch: true`"
    assert chunk_advice(False, 16, 8, 3) == "set `env.chunk: 30` or more"


def test_a_run_of_slow_single_steps_is_measured_and_told_what_to_set(rig, caplog):
    slot = rig.serve(driver=SIMULATOR).slot()
    slot.reset(ONE)
    deadline = time.monotonic() + 60
    while "env.chunk" not in caplog.text and time.monotonic() < deadline:
        slot.send(rig.rows(1))
        slot.receive()
        used_s = rig.status().used_s
        wait_until(lambda until=used_s + 0.2: rig.status().used_s > until)
    assert "`env.kwargs.prefetch: true`" in caplog.text
    metrics, stats = slot.metrics(), slot.take_stats()
    assert metrics["idle_share"] == stats["Robot/Idle Share"] > 0.3
    assert 0 < metrics["control_rate_hz"] == stats["Robot/Control Rate"] < 60
    assert metrics["longest_gap_s"] == stats["Robot/Longest Gap"] > 0.01
    assert "Robot/Idle Share" not in slot.take_stats()


class DraggingArm(LoggedSim):
    def command(self, target):
        super().command(target)
        time.sleep(0.04)


def test_a_driver_that_drags_the_rate_down_warns_a_script_too(rig, caplog):
    env = rig.serve(driver=f"{__name__}:DraggingArm").running(raised=False, episode_duration_s=3)
    env.step_chunk(rig.rows(500))
    assert float(re.search(r"runs at (\S+) Hz, not 50", caplog.text)[1]) <= 26


class RewardedArm(LoggedArm):
    def outcome(self):
        return 1.0, False


def test_a_server_that_counts_no_waiting_is_named_once(rig, caplog, monkeypatch):
    env = rig.serve(driver=f"{__name__}:RewardedArm").running()
    assert "upgrade" not in caplog.text

    def as_released(data):
        reply, blobs = unpack_reply(data)
        reply.ClearField("clock_s")
        return reply, blobs

    monkeypatch.setattr("rollwright.robot.client.connection.unpack_reply", as_released)
    for _ in range(2):
        env.step_chunk(rig.rows(2))
    assert caplog.text.count("upgrade it") == 1
