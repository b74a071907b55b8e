"""Any order of events, including events in the middle of a tick, keeps every promise."""

import copy
from collections import deque

from hypothesis import settings

from rollwright.robot.safety.machine import Machine
from rollwright.robot.safety.messages import Mark, Reading, SafetyRules, Scene
from rollwright.robot.safety.states import TRANSITIONS, State, StateChange
from tests.robot.safety.promises import INVARIANTS, Promises

TestPromises = Promises.TestCase
TestPromises.settings = settings(max_examples=120, stateful_step_count=40)

MOVES = [
    ("a_tick_begins",), ("time_passes", 30, False), ("a_client_connects", 100, 0, False), ("it_resets",),
    ("it_acts", 20, (0.8, 0.8), 0), ("it_goes", "dies"), ("the_driver_hangs",),
    ("the_operator_answers", True, False), *(("the_operator_presses", key) for key in "srht"),
    *(("a_hand_moves_the_arm", when) for when in ("asked", "approved", "a tick later")),
    ("the_teleop_gives", (0.5, 0.5), 2), ("the_teleop_gives", None, 2),
    ("the_operator_labels", Mark(success=True), True), ("the_operator_labels", Mark(void=True), True),
]  # fmt: skip


def transitions_of_an_arm():
    """Breadth first, making each move in each new situation, so that no row is left to luck."""
    first = Promises()
    first.begin("every", {"teleop": True})
    waiting, situations, taken = deque([first]), set(), set()
    while waiting:
        before = waiting.popleft()
        for name, *arguments in MOVES:
            if name in ("the_operator_answers", "a_hand_moves_the_arm") and not before.h.snapshot.prompt:
                continue
            after = copy.copy(before)
            after.h, after.sent = copy.deepcopy(before.h), []
            getattr(after, name)(*arguments)
            for check in INVARIANTS:
                getattr(after, check)()
            taken |= after.h.transitions
            robot = after.h.snapshot
            client = bool(robot.lease), robot.request, name == "the_operator_answers", bool(robot.prompt)
            situation = robot.state, client, robot.torque, after.h.pose[:2].any(), bool(robot.rows_left)
            situation += (robot.state is State.ASKING_CHUNK and robot.stage,)
            if situation not in situations:
                situations.add(situation)
                waiting.append(after)
    return taken


def transitions_of_a_served_env():
    machine = Machine(SafetyRules(limits=None), "boot")
    machine.connect(0, "a", "a")
    machine.reset(0, "a", 1, Scene())
    machine.tick(0, Reading())
    machine.done(0)
    machine.tick(0, Reading())
    return {output for output in machine.take_outputs() if isinstance(output, StateChange)}


def test_every_row_of_the_table_is_reached_with_every_promise_kept():
    assert "no_promise_is_broken" in INVARIANTS
    rows = {StateChange(state, event, after) for (state, event), after in TRANSITIONS.items()}
    assert transitions_of_an_arm() | transitions_of_a_served_env() == rows
