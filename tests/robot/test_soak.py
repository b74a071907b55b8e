from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.robot.rig import Rig
from tests.robot.soak import Lane, plan

FAULTS = 1000
LANES = 10  # most of a fault's time is waiting, so several arms are soaked at once


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.filterwarnings("ignore:the arm")
def test_a_thousand_faults_break_no_promise(forkserver, tmp_path):
    faults = plan(seed=0)

    def soak(number):
        (folder := tmp_path / f"lane-{number}").mkdir()
        rig = Rig(forkserver, folder)
        try:
            lane = Lane(rig, seed=number)
            lane.deal(faults[number::LANES])
        finally:
            judge = rig.close()
        assert judge.broken == [], folder
        return lane, judge

    with ThreadPoolExecutor(LANES) as pool:
        lanes, judges = zip(*pool.map(soak, range(LANES)), strict=True)
    dealt = sum((lane.dealt for lane in lanes), Counter())
    commands = sum(judge.commands for judge in judges)
    spoilt = [fault for lane in lanes for fault in lane.spoilt]
    print(f"{dict(dealt)}; {commands} commands judged; dealt again: {spoilt}")
    assert dealt.total() == FAULTS and commands > 5 * FAULTS
