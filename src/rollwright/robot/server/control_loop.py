"""The state machine, shared between threads, and the control thread that carries out its orders."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from rollwright.errors import RollwrightError
from rollwright.robot.errors import RobotError
from rollwright.robot.safety.machine import Machine
from rollwright.robot.safety.messages import Answer, FrameDue, Note, Order, Report
from rollwright.robot.server.backends import Capture, DriverBody, EnvBody, explain
from rollwright.robot.server.state_folder import Latch

WATCH_S = 0.05  # how often `supervise` is called
HUNG_S = 2.0
HUNG_TORQUE_S = 10.0  # turning torque on may first configure each motor
CONFIRM_S = 3.0

Delivery = tuple[Any, Capture | None, list[Capture | None]]
"""An answer, its observation, and the frames before it."""


@dataclass(slots=True)
class Mailbox:
    """Where one session's answers arrive."""

    answers: SimpleQueue[Delivery] = field(default_factory=SimpleQueue)
    frames: list[Capture | None] = field(default_factory=list)
    """None where the camera was too far behind."""


class Station:
    """`with station as machine:` holds the lock. No I/O happens under it, so no tick waits for any."""

    def __init__(
        self,
        machine: Machine,
        body: DriverBody | EnvBody,
        latch: Latch,
        log: Callable[[Note], None],
        control: ThreadPoolExecutor,
    ) -> None:
        self.body = body
        self.control = control
        """The one thread that touches the motors, or steps the env."""
        self._control_thread = control.submit(threading.get_ident).result()
        self.rules = machine.rules
        self.mailboxes: dict[str, Mailbox] = {}
        self.task = ""
        self.values: dict[str, tuple[float, float]] = {}
        """What the client pushed, and when. Replaced whole, never changed, as is `text`."""
        self.text: tuple[str, float] | None = None
        self._machine = machine
        self._latch = latch
        self._log = log
        self._lock = threading.Lock()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._ending = False
        self._ticks = 0
        self._watched = (0, 0)  # a tick, and how many times running `supervise` has seen it

    def __enter__(self) -> Machine:
        self._lock.acquire()
        return self._machine

    def __exit__(self, *_: object) -> None:
        try:
            outbox = self._machine.outbox
            while outbox:
                self._deliver(outbox.pop(0))
        finally:
            self._lock.release()

    def wake(self) -> None:
        """There may be work for a control thread that is not paced."""
        if not self.rules.paced:
            self._wakeups.put(None)

    def note(self, event: str, **details: Any) -> None:
        self._log(Note(event, details))

    def stop(self, who: str) -> None:
        """Halt now. `confirm_stop` is the slow half."""
        with self as machine:
            machine.stop(time.monotonic(), who)
        self.wake()

    def confirm_stop(self) -> None:
        """Return once the stop is on disk and the control thread has seen it."""
        self.store_latch()
        deadline = time.monotonic() + CONFIRM_S
        machine = self._machine
        while not (machine.halt_confirmed or (machine.arm is None and machine.under_way is None)):
            if time.monotonic() > deadline:
                message = "the stop is latched but NOT confirmed: the driver does not answer"
                raise RobotError(message + "; use the emergency stop", "unconfirmed")
            time.sleep(0.002)

    def release(self, who: str, resume: bool) -> None:
        with self as machine:
            machine.release(time.monotonic(), who)
            if resume:
                machine.resume(who)
        self.store_latch()

    def store_latch(self) -> None:
        try:
            self._latch.store(lambda: self._machine.stopped)
        except RollwrightError as error:
            self.note("warning", message=str(error))
            raise RobotError(
                f"done, but a restart of the server would undo it: {error}", "unconfirmed"
            ) from None

    def supervise(self) -> None:
        """Keep the lease and the clock running, and notice a hung driver. Counting calls, not seconds,
        means that a pause of the whole process is not taken for a hang."""
        tick, seen = self._watched
        with self as machine:
            now = time.monotonic()
            machine.poll(now)
            order = machine.under_way or Order()
            patient = order.scene is not None and not machine.closing  # setting a scene may take any time
            timed = machine.arm is not None and not patient and tick == self._ticks
            self._watched = (tick, seen + 1) if timed else (self._ticks, 0)
            limit_s = HUNG_S if order.torque is None else HUNG_TORQUE_S
            if self._watched[1] * WATCH_S > limit_s:
                machine.report_fault(now, f"the driver has not returned from a call for {limit_s:g} s")

    def end(self) -> None:
        self._ending = True
        self.wake()

    def start(self) -> None:
        """An arm needs every tick. A served env has work only while its client waits: see `answer`."""
        if self.rules.limits is not None:
            self.control.submit(self._keep_time if self.rules.paced else self._hurry, lambda: self._ending)

    def answer(self, mailbox: Mailbox) -> Delivery:
        """Wait for the answer to the request that the machine has just taken."""
        if self.rules.limits is not None:
            self.wake()
        elif threading.get_ident() == self._control_thread:
            self._hurry(mailbox.answers.qsize)
        else:
            self.control.submit(self._hurry, mailbox.answers.qsize)
        return mailbox.answers.get()

    def _keep_time(self, over: Callable[[], object]) -> None:
        dt, due = 1 / self.rules.control_hz, time.monotonic()
        while not over():
            self._guarded_tick()
            now = time.monotonic()
            due = max(due + dt, now)
            time.sleep(due - now)
            if (now := time.monotonic()) > due + dt / 4:
                due = now  # a late tick is not made up for: that would exceed max_speed

    def _hurry(self, over: Callable[[], object]) -> None:
        while not over():
            if not self._guarded_tick() and not over():
                with contextlib.suppress(Empty):
                    self._wakeups.get(timeout=WATCH_S)

    def _guarded_tick(self) -> bool:
        self._ticks += 1
        try:
            return self._tick()
        except BaseException as error:  # even SystemExit from a driver must not end this thread
            with self as machine:
                what = "driver" if machine.arm else "env"
                machine.failed(time.monotonic(), f"the {what} raised {explain(error)}")
            return False

    def _tick(self) -> bool:
        """Whether another tick may have work at once."""
        body, paced = self.body, self.rules.paced
        arm, position, held, unreadable = self._machine.arm, None, None, ""
        if arm and not paced and body.backlog() and not self._machine.halted:
            return False  # simulated time stands still for the camera, so that runs repeat exactly
        try:
            if arm is not None and arm.torque is None:  # only this thread changes that
                held = body.held_target()
            position = body.position()
        except Exception as error:
            unreadable = explain(error)
        with self as machine:
            if self._ending:
                return False
            order = machine.tick(time.monotonic(), position, held, unreadable)
        if order is None:
            episode = machine.episode
            unbegun = episode is not None and not (episode.started or episode.over)
            if paced and body.simulated and not unbegun and not body.backlog():
                body.perform(Order())
            return False
        outcome = body.perform(order)
        with self as machine:
            machine.done(time.monotonic(), outcome)
            return machine.phase != "running" or bool(machine.episode and machine.episode.rows)

    def _deliver(self, item: Answer | FrameDue | Note) -> None:
        if isinstance(item, Note):
            self._log(item)
        elif (mailbox := self.mailboxes.get(item.lease)) is None:
            return
        elif isinstance(item, FrameDue):
            mailbox.frames.append(self.body.capture(self.wake) if self.body.backlog() < 2 else None)
        else:
            frames, mailbox.frames = mailbox.frames, []
            capture = self.body.capture() if isinstance(item.content, Report) else None
            mailbox.answers.put((item.content, capture, frames))
