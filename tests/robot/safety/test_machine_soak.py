"""Ten thousand seeded faults, each dealt to a robot at work. None is dealt again, and no error hidden."""

import random
from collections import Counter

import pytest

from rollwright.robot.safety.states import HALTS, PLAYING, State
from tests.robot.safety.promises import INVARIANTS, Promises

FAULTS = 10_000
PER_ROBOT = 250
FLAGS = ["wait_for_scene", "ask_success", "park_on_disconnect"]


class Soak:
    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self.robot = robot = Promises()
        flags = {"paced": seed % 5 > 0, "teleop": seed % 2 == 1, **{flag: self.coin() for flag in FLAGS}}
        robot.begin(["never", "first", "every"][seed % 3], flags, draw.choice([None, [0.3, -0.2, None]]))
        self.h = robot.h
        self.faults = {
            "stop": lambda: robot.the_operator_presses("s"),
            "cut torque": lambda: robot.the_operator_presses("t"),
            "park": lambda: robot.the_operator_presses("h"),
            "client closes": lambda: robot.it_goes("closes"),
            "client dies": lambda: robot.it_goes("dies"),
            "client freezes": lambda: robot.it_goes("freezes"),
            "client is interrupted": robot.it_is_interrupted,
            "driver hangs": robot.the_driver_hangs,
            "joint jams": lambda: robot.the_arm_changes(blocked=True, unreadable=False),
            "pose is invalid": lambda: robot.the_arm_changes(blocked=False, unreadable=True),
            "camera freezes": lambda: robot.the_camera_changes(frozen=True),
            "server is killed": lambda: robot.the_server_restarts(killed=True),
            "server quits": lambda: robot.the_server_restarts(killed=False),
            "driver raises": lambda: robot.the_driver_raises(took_effect=self.coin()),
            "message is repeated": lambda: robot.a_message_is_repeated(draw.randrange(4)),
            "rejection": lambda: robot.the_operator_answers(yes=False, late=False),
            "hand": lambda: robot.a_hand_moves_the_arm(draw.choice(["asked", "approved", "a tick later"])),
            "take-over": lambda: robot.the_teleop_gives(self.goal(), 3),
            "hand lets go": lambda: robot.the_teleop_gives(None, 3),
            "take-over key": lambda: robot.the_operator_engages(self.coin()),
            "hand is lost": lambda: robot.the_teleop_gives("lost", 20),
        }

    def coin(self):
        return self.draw.random() < 0.5

    def goal(self):
        return self.draw.uniform(-1.1, 1.1), self.draw.uniform(-1.1, 1.1)

    def check(self):
        for name in INVARIANTS:
            getattr(self.robot, name)()

    def recover(self):
        """What a person would do. It must always lead to an episode: the machine is never left stuck."""
        robot, h = self.robot, self.h
        robot.the_arm_changes(blocked=False, unreadable=False)
        robot.the_camera_changes(frozen=False)
        robot.it_goes("dies")
        h.hand = None
        for key in "rg":
            robot.the_operator_presses(key)
        robot.a_client_connects(self.draw.choice([0.3, 1, 100]), self.draw.choice([0, 0.1]), run=self.coin())
        robot.the_operator_presses("g")
        robot.it_resets(hand_alone=h.rules.teleop and self.draw.random() < 0.1)
        assert h.snapshot.request == "reset"

    def work(self):
        """Play on to a moment of chance: anywhere on the way to an episode, or some ticks into one."""
        robot, h, draw = self.robot, self.h, self.draw
        ticks, early = draw.randrange(1, 25), draw.random() < 0.3
        for _ in range(1000):
            now = h.snapshot
            assert not now.halt
            ticks -= early or now.request != "reset"
            if ticks < 0 or (now.prompt and draw.random() < 0.15):
                return
            if now.prompt:
                h.decide(True)
            elif not now.request and now.state not in PLAYING:
                robot.it_resets()
            elif not now.request and draw.random() < 0.4:  # else the policy thinks
                robot.it_acts(draw.randint(1, 12), self.goal(), draw.choice([0, 3]))
            if h.rules.teleop and draw.random() < 0.15:
                h.hand = None if h.hand else self.goal()
            h.tick()
        raise AssertionError("no episode began")

    def deal(self):
        """Returns the fault, and the state that it met."""
        robot = self.robot
        self.recover()
        self.work()
        if self.coin():
            robot.a_tick_begins()
        self.check()
        now = self.h.snapshot
        needs = {"driver raises": robot.command, "message is repeated": robot.sent}
        needs |= dict.fromkeys(["rejection", "hand"], now.prompt)
        needs |= dict.fromkeys(
            ["take-over", "hand lets go", "take-over key", "hand is lost"], now.rules.teleop
        )
        fault = self.draw.choice([name for name in self.faults if needs.get(name, True)])
        self.faults[fault]()
        self.check()
        robot.time_passes(self.draw.choice([1, 7, 60]), approve=self.coin())
        robot.it_asks(("observe",))  # for the last report of an episode that the fault has ended
        self.check()
        return fault, now.state


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_ten_thousand_faults_break_no_promise():
    faults, states, judged = Counter(), Counter(), Counter()
    for seed in range(FAULTS // PER_ROBOT):
        soak = Soak(seed)
        for _ in range(PER_ROBOT):
            fault, state = soak.deal()
            faults[fault] += 1
            states[state] += 1
        judged += soak.h.judge.seen
    print(dict(faults), {state.name: count for state, count in states.items()}, dict(judged))
    assert faults.total() == FAULTS and min(faults[name] for name in soak.faults) > 50
    assert set(states) >= set(State) - {*HALTS, State.POWERING_TO_PARK}
    marks = "began", "scored", "pushed", "blind", "stopped", "cut", "hand's target", "hand_lost"
    assert min(judged[mark] for mark in marks) > 50
