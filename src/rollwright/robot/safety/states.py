"""The robot's states, and the one table of the ways between them. docs/reference/robot.md draws it."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple


class State(Enum):
    IDLE = auto()  # the arm holds or lies limp; a reset may be waiting for the cooldown
    ASKING_RESET = auto()  # the operator is asked about a reset's next move
    POWERING = auto()  # the driver sets the scene, and then torque comes on
    HOMING = auto()  # on the way to an episode's first pose
    RUNNING = auto()  # the only state in which a policy's rows run
    ASKING_CHUNK = auto()  # the operator is asked about a chunk
    TAKEN_OVER = auto()  # the only state in which a hand's targets run
    POWERING_TO_PARK = auto()  # torque comes on, since the operator parks an arm that lies away from home
    PARKING = auto()  # on the way home, where torque goes off
    FAULT = auto()
    STOPPING = auto()  # stopped, but a command from before may still be under way
    STOPPED = auto()
    CUTTING_TORQUE = auto()  # stopped, and the next tick turns torque off


class Event(Enum):
    ASK = auto()
    APPROVE = auto()
    MOVED = auto()  # the arm has left the pose that the operator was shown, before its first target
    SET_SCENE = auto()
    POWER = auto()
    NO_ARM = auto()  # a served env has nothing to power or home
    ARRIVE = auto()  # the arm is measured at the end of its way
    TAKE_OVER = auto()
    HAND_BACK = auto()
    LABEL = auto()  # the operator ends the episode as a success or a failure
    VOID = auto()  # or as one that is not to count
    END = auto()  # the episode, or the way to one, is over or given up
    PARK = auto()
    PARK_LIMP = auto()
    FAULT = auto()
    STOP = auto()
    CONFIRM = auto()  # a tick has begun, so no older command is under way
    CUT_TORQUE = auto()
    RELEASE = auto()


PLAYING = (State.RUNNING, State.TAKEN_OVER)
EPISODE = (*PLAYING, State.ASKING_CHUNK)
PARKS = (State.POWERING_TO_PARK, State.PARKING)
HALTS = (State.FAULT, State.STOPPING, State.STOPPED, State.CUTTING_TORQUE)
ACTIVE = tuple(state for state in State if state not in HALTS)

TRANSITIONS: dict[tuple[State, Event], State] = {
    (State.IDLE, Event.ASK): State.ASKING_RESET,
    (State.ASKING_RESET, Event.APPROVE): State.IDLE,
    (State.IDLE, Event.SET_SCENE): State.POWERING,
    (State.POWERING, Event.POWER): State.HOMING,
    (State.POWERING, Event.NO_ARM): State.RUNNING,
    (State.HOMING, Event.ARRIVE): State.RUNNING,
    (State.RUNNING, Event.ASK): State.ASKING_CHUNK,
    (State.ASKING_CHUNK, Event.APPROVE): State.RUNNING,
    (State.RUNNING, Event.TAKE_OVER): State.TAKEN_OVER,
    (State.TAKEN_OVER, Event.HAND_BACK): State.RUNNING,
    **{
        (state, Event.MOVED): State.ASKING_RESET for state in (State.ASKING_RESET, State.IDLE, State.POWERING)
    },
    **{(state, Event.MOVED): State.ASKING_CHUNK for state in (State.RUNNING, State.ASKING_CHUNK)},
    **{(state, event): State.IDLE for state in EPISODE for event in (Event.LABEL, Event.VOID)},
    **{(state, Event.END): State.IDLE for state in ACTIVE if state not in PARKS},
    # Only a halt cuts parking short.
    (State.IDLE, Event.PARK): State.PARKING,
    (State.IDLE, Event.PARK_LIMP): State.POWERING_TO_PARK,
    (State.POWERING_TO_PARK, Event.POWER): State.PARKING,
    (State.PARKING, Event.ARRIVE): State.IDLE,
    # Every state takes a fault and a stop, and only a release leads back from one.
    **{(state, Event.FAULT): State.FAULT for state in ACTIVE},
    **{(state, Event.STOP): State.STOPPING for state in State if state is not State.CUTTING_TORQUE},
    **{(state, event): state for state in HALTS for event in (Event.END, Event.FAULT)},
    **{(state, Event.RELEASE): State.IDLE for state in HALTS},
    (State.STOPPING, Event.CONFIRM): State.STOPPED,
    (State.STOPPING, Event.CUT_TORQUE): State.CUTTING_TORQUE,
    (State.CUTTING_TORQUE, Event.STOP): State.CUTTING_TORQUE,
    (State.CUTTING_TORQUE, Event.CUT_TORQUE): State.CUTTING_TORQUE,
    (State.CUTTING_TORQUE, Event.CONFIRM): State.STOPPED,
}

PHASES = dict.fromkeys(State, "idle") | {
    State.POWERING: "powering",
    State.HOMING: "homing",
    **dict.fromkeys(EPISODE, "running"),
    **dict.fromkeys(PARKS, "parking"),
}
"""What the audit log and the protocol call each state."""


class StateChange(NamedTuple):
    before: State
    event: Event
    after: State


def transition(state: State, event: Event) -> StateChange:
    if (state, event) not in TRANSITIONS:
        raise RuntimeError(f"the robot's state {state.name} does not take the event {event.name}")
    return StateChange(state, event, TRANSITIONS[state, event])
