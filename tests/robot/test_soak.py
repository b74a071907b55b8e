import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.robot.resources import Resources, assert_flat
from tests.robot.rig import Rig
from tests.robot.soak import RESTARTING, Lane, every_fault, plan

FAULTS = 1000
LASTING = 300  # of them on one server that is never restarted
WARM_UP = 50  # of those, before its resources are first measured
LANES = 7  # most of a fault's time is waiting, so several arms are soaked at once


def test_the_lasting_server_meets_every_fault_that_needs_no_restart_and_none_is_left_out():
    lanes, faults = plan(0, LASTING, LANES), every_fault(0)
    assert Counter(fault for lane in lanes for fault in lane) == Counter(faults)
    assert (len(faults), len(lanes[0])) == (FAULTS, LASTING)
    assert set(lanes[0]) == {fault for fault in faults if fault[0] not in RESTARTING}


def deal_to_one_server(lane, faults):
    server = lane.rig.server
    lane.deal(faults[:WARM_UP])
    lane.forget()
    before = Resources.of(server)
    lane.deal(faults[WARM_UP:])
    lane.forget()
    assert lane.rig.server is server
    assert_flat(server, before)
    print(f"one server: {before} after {WARM_UP} faults, {Resources.of(server)} after {len(faults)}")


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.filterwarnings("ignore:the arm")
def test_a_thousand_faults_break_no_promise_and_use_nothing_up(forkserver, tmp_path):
    def soak(number, faults):
        (folder := tmp_path / f"lane-{number}").mkdir()
        rig, began = Rig(forkserver, folder), time.monotonic()
        try:
            lane = Lane(rig, seed=number)
            (Lane.deal if number else deal_to_one_server)(lane, faults)
        finally:
            judge = rig.close()
        lane.pool.shutdown()
        print(f"lane {number}: {len(faults)} faults in {time.monotonic() - began:.0f} s")
        assert judge.broken == [], folder
        return lane.dealt.total(), judge.commands

    with ThreadPoolExecutor(LANES) as pool:
        dealt, commands = zip(*pool.map(soak, range(LANES), plan(0, LASTING, LANES)), strict=True)
    assert sum(dealt) == FAULTS and sum(commands) > 5 * FAULTS
