import itertools
import re

import pytest

from rollwright.robot.safety.states import HALTS, TRANSITIONS, Event, State, transition
from tests.robot.servers import ROOT


def drawn_rows():
    """An arrow from a box of states stands for one from each state in the box."""
    (drawing,) = re.findall(
        r"```mermaid\nstateDiagram-v2\n(.*?)```", (ROOT / "docs/reference/robot.md").read_text(), re.S
    )
    members, open_boxes, arrows = {}, [], []
    for line in map(str.strip, drawing.splitlines()):
        if box := re.fullmatch(r"state (\w+) {", line):
            open_boxes.append(members.setdefault(box[1], []))
        elif line == "}":
            open_boxes.pop()
        elif arrow := re.fullmatch(r"(\w+) --> (\w+): (.+)", line):
            arrows.append(arrow.groups())
        else:
            for states in open_boxes:
                states.append(State[line])
    return [
        ((state, Event[event.upper()]), State[after])
        for before, after, events in arrows
        for state in members.get(before) or [State[before]]
        for event in events.split(", ")
    ]


def test_the_manual_draws_each_row_of_the_table_once_and_no_other():
    rows = drawn_rows()
    assert dict(rows) == TRANSITIONS and len(rows) == len(TRANSITIONS)


def test_an_event_that_the_table_lacks_is_refused():
    for state, event in set(itertools.product(State, Event)) - set(TRANSITIONS):
        with pytest.raises(RuntimeError, match=f"{state.name} does not take the event {event.name}"):
            transition(state, event)


@pytest.mark.parametrize("event", [Event.STOP, Event.FAULT])
def test_every_state_takes_a_halt(event):
    assert {transition(state, event).after for state in State} <= set(HALTS)


def test_only_a_release_leaves_a_halt_and_it_leads_to_idle():
    rows = TRANSITIONS.items()
    ways_out = {(event, after) for (state, event), after in rows if state in HALTS and after not in HALTS}
    assert ways_out == {(Event.RELEASE, State.IDLE)}
