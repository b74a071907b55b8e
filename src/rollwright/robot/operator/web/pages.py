"""The open pages: which one is in control, what each may order, and when one counts as lost. No sockets."""

from __future__ import annotations

import itertools
import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rollwright.robot.operator.interface import Operator
from rollwright.robot.operator.jog import Jog
from rollwright.robot.operator.web import view
from rollwright.robot.safety.messages import Halt, Mark, Prompt
from rollwright.robot.safety.snapshot import Snapshot
from rollwright.robot.safety.states import State

BEAT_S = 0.05
SILENT_BEATS = 20  # counted, not timed, so that a pause of this process loses no page
FIRST_BEATS = 200  # for a page that is still loading, and so is no console yet
LOG_LINES = 50  # that a new page is given


class Order(BaseModel):
    """A page's message."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="forbid")

    order: Literal[
        "stop", "beat", "take_control", "take_free_control",
        "decide", "release", "resume", "park", "cut_torque", "take_over", "hand_back", "label",
    ]  # fmt: skip
    seen: float | None = None
    """The time of the newest state that the page had got."""
    axes: list[Annotated[float, Field(ge=-1, le=1)]] | None = None
    """With a beat: each joint's input. None without a device."""
    number: int = 0
    yes: bool = False
    mark: Mark = Mark()
    """With `label`: what is said of the episode with that `number`."""
    writing: bool = False
    """With any order: whether a note or a correction is open on the page."""


@dataclass(eq=False)
class Page:
    name: str
    send: Callable[[str], None]
    """Never waits."""
    close: Callable[[str], None]
    beats: deque[float] = field(default_factory=deque)
    """The times of the last state that it answered, and of those since."""
    prompt: Prompt | None = None
    joined: bool = False
    has_device: bool = False
    writing: bool = False


class Pages:
    """For one thread."""

    def __init__(self, operator: Operator, robot_name: str) -> None:
        self._operator = operator
        self._jog = operator.teleop if isinstance(operator.teleop, Jog) else None
        kind = self._jog.kind if self._jog else None
        self._hello = view.hello(robot_name, operator.snapshot(), operator.cameras, kind)
        self._numbers = itertools.count(1)
        self._pages: list[Page] = []
        self._controller: Page | None = None
        self._halt: Halt | None = None
        self._halt_shown_at = 0.0
        self._log: deque[dict[str, Any]] = deque(maxlen=LOG_LINES)

    def open(self, peer: str, send: Callable[[str], None], close: Callable[[str], None]) -> Page:
        page = Page(f"page {next(self._numbers)} at {peer}", send, close)
        self._pages.append(page)
        send(json.dumps(self._hello))
        send(json.dumps({"type": "log", "lines": list(self._log)}))
        return page

    def lose(self, page: Page, why: str) -> None:
        if page not in self._pages:
            return
        self._pages.remove(page)
        if page is self._controller:
            self._controller = None
            self._lose_hand(f"{page.name} {why}")
        if page.joined:
            self._operator.leave(page.name, f"it {why}")
        page.close(f"It {why}.")

    def log(self, lines: list[dict[str, Any]]) -> None:
        self._log.extend(lines)
        for page in self._pages:
            page.send(json.dumps({"type": "log", "lines": lines}))

    def beat(self) -> None:
        """Tell each page the state. No more than a page may leave unanswered is ever queued for it."""
        for page in list(self._pages):
            if len(page.beats) > (SILENT_BEATS if page.joined else FIRST_BEATS):
                self.lose(page, "fell silent")
        if not self._pages:
            return
        robot = self._operator.snapshot()
        state = view.state(robot)
        if robot.halt is not self._halt:
            self._halt, self._halt_shown_at = robot.halt, robot.now
        for page in self._pages:
            if page.prompt is not robot.prompt:
                page.prompt = robot.prompt
                page.send(json.dumps(view.prompt(robot)))
            page.beats.append(robot.now)
            page.send(json.dumps(state | {"control": self._control_for(page, robot)}))

    def receive(self, page: Page, message: str | bytes) -> None:
        try:
            order = Order.model_validate_json(message)
        except ValidationError:
            self.lose(page, "sent a message that is no order")
            return
        if order.order == "stop":  # however late, and from any page
            self._operator.stop()
        elif page in self._pages and order.seen in page.beats:
            while page.beats[0] != order.seen:
                page.beats.popleft()
            if not page.joined:
                page.joined, page.beats = True, deque([page.beats[0]])  # it has yet to catch up with the rest
                self._operator.join(page.name)
            self._obey(page, order)

    def _obey(self, page: Page, order: Order) -> None:
        operator = self._operator
        if page is not self._controller:
            allowed = {"take_control": ("free", "other"), "take_free_control": ("free",)}.get(order.order)
            if allowed and self._control_for(page, operator.snapshot()) in allowed:
                self._give_control(page)
            return
        self._set_writing(page, page.writing or order.writing)  # before a void, whose reason is to come
        match order.order:
            case "label":
                operator.label(order.number, order.mark)
            case "beat":
                self._take_input(page, order.axes)
            case "decide":
                operator.decide(order.number, order.yes)
            case "release" if self._has_seen_the_halt(page):
                operator.release()
            case "resume" | "park" | "cut_torque" | "take_over" | "hand_back":
                getattr(operator, order.order)()
        self._set_writing(page, order.writing)

    def _has_seen_the_halt(self, page: Page) -> bool:
        """A release that was on its way must not lift a stop that came after it."""
        return self._operator.snapshot().halt is self._halt and page.beats[0] >= self._halt_shown_at

    def _set_writing(self, page: Page, writing: bool) -> None:
        if writing != page.writing:
            page.writing = writing
            self._operator.write(page.name, writing)

    def _control_for(self, page: Page, robot: Snapshot) -> str:
        if self._controller in (page, None):
            return "yours" if self._controller else "free"
        return "locked" if robot.state is State.TAKEN_OVER else "other"

    def _give_control(self, page: Page) -> None:
        if self._controller:
            self._set_writing(self._controller, False)
        self._controller, page.has_device = page, False
        if self._jog:
            self._jog.let_go()
        self._operator.note("control", name=page.name)

    def _take_input(self, page: Page, axes: list[float] | None) -> None:
        if self._jog is None:
            return
        if axes is None:
            if page.has_device:
                self._lose_hand(f"the {self._jog.kind} was unplugged")
        elif len(axes) == len(self._hello["joints"]):
            self._jog.hold(np.array(axes), since=page.beats[0])
        else:
            self.lose(page, "sent input for other joints")
        page.has_device = axes is not None

    def _lose_hand(self, why: str) -> None:
        """Any other teleop does not need the page."""
        if self._jog:
            self._jog.let_go()
            self._operator.lose_hand(why)
