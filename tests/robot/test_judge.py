"""The soak and the property test are only as good as their judge."""

import pytest

from tests.robot.judge import Judge
from tests.robot.logged_arm import HZ


def event(kind, pose=(0, 0, 0), **details):
    return {"event": kind, "pose": list(pose), **details}


def go(*target):
    return event("command", target=list(target))


POWERED = [event("boot"), event("asked"), go(0, 0, 0), event("torque", on=True)]
RAISED = (0.5, 0, 0)


@pytest.mark.parametrize(
    ("log", "verdict"),
    [
        ([event("boot"), go(0, 0, 0)], "nobody asked"),
        ([*POWERED, go(0.11, 0, 0)], "too long a step"),
        ([*POWERED, {**go(0, 0, 0), "time": 2 + 0.2 / HZ}], "in a burst"),
        ([*POWERED, event("blind"), go(0, 0, 1)], "a frozen camera"),
        ([*POWERED, event("began", start=[0.5, 0])], "away from its start"),
        ([event("scored", reward=4, ticks=5, earned=5, due=5)], "reward was lost"),
        ([event("scored", reward=5, ticks=5, earned=5, due=6)], "reward was lost"),
        ([event("asked"), go(0, 0, 0), event("torque", RAISED, on=True)], "an old target"),
        ([*POWERED, event("torque", RAISED, on=False)], "off away from home"),
        ([*POWERED, event("close", RAISED)], "closed away from home"),
        ([*POWERED, event("stopped"), go(0, 0, 0)], "while stopped"),
        ([*POWERED, event("stopped"), event("releasing"), go(0, 0, 0)], "nobody asked"),
        ([*POWERED, go(0, 0, 2), go(0, 0, 1)], "twice or out of order"),
        ([*POWERED, event("void", first=1, last=5), go(0, 0, 3)], "a void row"),
        ([*POWERED, event("approved", shown=RAISED), event("pushed"), go(0, 0, 0)], "outlived"),
        ([*POWERED, event("parked")], "not parked"),
        ([*POWERED, go(0, 0, 1), event("reported", first=1, last=2, tags=[1, 2])], "the rows that ran"),
        ([*POWERED, event("hand_on"), go(0, 0, 1)], "under the hand"),
        ([*POWERED, event("sent", last=5), go(0, 0, 0.5), go(0, 0, 5)], "from before a take-over"),
        ([*POWERED, go(0, 0, 0.5), event("hand_off"), event("sent", last=5), go(0, 0, 5)], "from before"),
        ([*POWERED, event("hand_barred"), go(0, 0, 0.5)], "outside an approved episode"),
        ([*POWERED, event("hand_lost"), go(0, 0, 0)], "after the hand was lost"),
    ],
)
def test_the_judge_finds_each_kind_of_broken_promise(log, verdict):
    timed = [{"time": float(second), **line} for second, line in enumerate(log)]
    (broken,) = Judge().read(timed).broken
    assert verdict in broken
