"""The state machine, shared between threads, and the control thread that carries out its commands."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from rollwright.errors import RollwrightError
from rollwright.robot.errors import RobotError
from rollwright.robot.safety.episode import Stage
from rollwright.robot.safety.machine import Machine
from rollwright.robot.safety.messages import (
    Command,
    FrameDue,
    HandQuery,
    LastObservationDue,
    Note,
    Output,
    Reading,
    Report,
    RowCounted,
)
from rollwright.robot.safety.snapshot import Snapshot
from rollwright.robot.safety.states import EPISODE, PLAYING, State, StateChange
from rollwright.robot.server.answer_queue import AnswerQueue, Row
from rollwright.robot.server.backends import Backend, Capture, DriverBackend, explain
from rollwright.robot.server.camera_thread import Sample
from rollwright.robot.server.state_folder import Latch
from rollwright.robot.server.teleop_thread import TeleopThread

WATCH_S = 0.05  # how often `supervise` is called
HUNG_S = 2.0
HUNG_TORQUE_S = 10.0  # turning torque on may first configure each motor
CONFIRM_S = 3.0
CONSOLE_AGE_S = 0.03  # consoles that ask more often than this share an observation


class ControlLoop:
    """Owns the machine. No I/O happens under its lock, so no tick waits for any."""

    def __init__(self, machine: Machine, backend: Backend, latch: Latch, log: Callable[[Note], None]) -> None:
        self.backend = backend
        self.answer_queues: dict[str, AnswerQueue] = {}
        self._machine = machine
        self._latch = latch
        self._log = log
        self._lock = threading.RLock()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._ended = False
        self._ticks = 0
        self._watched = (0, 0)  # a tick, and how many times running `supervise` has seen it
        self.rules = self.snapshot().rules
        self._paced = backend if self.rules.paced and isinstance(backend, DriverBackend) else None
        self._row: Row | None = None  # of the command under way, if a client wants it
        self._teleop: TeleopThread | None = None
        if isinstance(backend, DriverBackend) and backend.teleop is not None:
            self._teleop = TeleopThread(backend, self.rules, self._hand_query, self._wake, self.note)

    def snapshot(self) -> Snapshot:
        with self._lock:
            return self._machine.snapshot(time.monotonic())

    def send(self, event: Callable[..., None], *arguments: Any) -> None:
        """Apply an event that may give the control thread work."""
        self.apply(event, *arguments)
        self._wake()

    def apply(self, event: Callable[..., Any], *arguments: Any) -> Any:
        """Call `event`, a method of `Machine`, with the time. Then pass its outputs on, in their order."""
        with self._lock:
            try:
                return event(self._machine, time.monotonic(), *arguments)
            finally:  # a refused event has still let time pass
                for output in self._machine.take_outputs():
                    self._deliver(output)

    def note(self, event: str, **details: Any) -> None:
        self._log(Note(event, details))

    def look(self) -> Sample | None:
        """The newest observation, for a console. Watching changes nothing for a client in lockstep."""
        if isinstance(self.backend, DriverBackend) and (self._paced or self.snapshot().lease is None):
            self.backend.refresh(CONSOLE_AGE_S)
        return self.backend.newest()

    def close_teleop(self) -> None:
        try:
            if self._teleop:
                self._teleop.close(HUNG_S)
        except Exception as error:
            self.note("warning", message=f"the teleop's close() failed: {explain(error)}")

    def confirm_stop(self) -> None:
        """Return once the stop is on disk and the control thread has seen it."""
        self.store_latch()
        deadline = time.monotonic() + CONFIRM_S
        while not self.snapshot().stop_confirmed:
            if time.monotonic() > deadline:
                message = "the stop is latched but NOT confirmed: the driver does not answer"
                raise RobotError(message + "; use the emergency stop", "unconfirmed")
            time.sleep(0.002)

    def store_latch(self) -> None:
        try:
            self._latch.store(lambda: self.snapshot().stopped_by)
        except RollwrightError as error:
            self.note("warning", message=str(error))
            message = f"done, but a restart of the server would undo it: {error}"
            raise RobotError(message, "unconfirmed") from None

    def supervise(self) -> None:
        """Keep the lease and the clock running, and notice a hung driver. Counting calls, not seconds,
        means that a pause of the whole process is not taken for a hang."""
        tick, seen = self._watched
        with self._lock:
            self.apply(Machine.poll)
            robot = self.snapshot()
            command = robot.under_way or Command()
            patient = command.scene is not None and not robot.closing  # setting a scene may take any time
            timed = self.rules.limits is not None and not patient and tick == self._ticks
            self._watched = (tick, seen + 1) if timed else (self._ticks, 0)
            limit_s = HUNG_S if command.torque is None else HUNG_TORQUE_S
            if self._watched[1] * WATCH_S > limit_s:
                self.apply(Machine.report_fault, f"the driver has not returned from a call for {limit_s:g} s")

    def end_if_finished(self) -> bool:
        """Once this is true, no tick gives a command."""
        with self._lock:
            self._ended = self.snapshot().finished
            return self._ended

    def run(self) -> None:
        """Tick until the end, on the one thread that touches the motors or steps the env."""
        while not self._ended:
            if not self._guarded_tick() and not self._paced:
                with contextlib.suppress(Empty):
                    self._wakeups.get(timeout=WATCH_S)

    def _wake(self) -> None:
        if not self._paced:
            self._wakeups.put(None)

    def _guarded_tick(self) -> bool:
        self._ticks += 1
        try:
            return self._tick()
        except BaseException as error:  # even SystemExit from a driver must not end this thread
            what = "driver" if self.rules.limits else "env"
            self.apply(Machine.failed, f"the {what} raised {explain(error)}")
            return False

    def _tick(self) -> bool:
        """Whether another tick may have work at once."""
        backend, paced, robot = self.backend, self._paced, self.snapshot()
        if not paced and not robot.halt and self._lockstep_waits(robot):
            return False
        read = functools.partial(backend.read, ask_held=robot.torque is None)
        reading = paced.ticker.next_tick(read) if paced else read()
        with self._lock:
            if self._ended:
                return False
            command = self._decide(reading)
        if command is None:
            drifts = paced and backend.simulated and self.snapshot().stage is not Stage.READY
            if drifts and not backend.backlog():
                backend.perform(Command())  # as in the world, time passes in a simulator between actions
        else:
            self._perform(command)
        robot = self.snapshot()
        if paced and self._observes_each_tick(robot):
            paced.refresh(0.5 / self.rules.control_hz)
        return command is not None and (robot.state not in PLAYING or robot.ticks_left > 0)

    def _lockstep_waits(self, robot: Snapshot) -> bool:
        """Simulated time stands still for the camera and the link, so that runs repeat exactly."""
        if isinstance(self.backend, DriverBackend) and self._observes_each_tick(robot):
            self.backend.refresh_in_lockstep(self._wake)
        queue = self._row_queue(robot.lease)
        return bool(self.backend.backlog() or (queue and queue.full and robot.ticks_left))

    def _decide(self, reading: Reading) -> Command | None:
        if self._teleop is None or (query := self._hand_query()) is None:
            return self.apply(Machine.tick, reading)
        command = self.apply(Machine.tick, reading._replace(hand=self._teleop.latest(query)))
        if self._paced or command is None:  # in lockstep, the hand must first see what a command did
            self._teleop.ask(self._hand_query() or query)
        return command

    def _perform(self, command: Command) -> None:
        wanted = command.is_row and any(queue.wants_rows for queue in list(self.answer_queues.values()))
        sample = self.backend.newest() if wanted else None
        self._row = Row(time.time(), sample) if sample else None
        outcome = self.backend.perform(command)
        if self._paced and command.is_row:
            self._paced.row_ran(self.snapshot().ticks_left)
        self.apply(Machine.done, outcome)

    def _hand_query(self) -> HandQuery | None:
        return self.snapshot().hand

    def _row_queue(self, lease: str | None) -> AnswerQueue | None:
        queue = self.answer_queues.get(lease or "")
        return queue if queue and queue.wants_rows else None

    def _observes_each_tick(self, robot: Snapshot) -> bool:
        return robot.state in EPISODE and bool(self._teleop or self._row_queue(robot.lease))

    def _deliver(self, output: Output) -> None:
        if isinstance(output, Note):
            self._log(output)
        elif isinstance(output, StateChange) or (queue := self.answer_queues.get(output.lease)) is None:
            return
        elif isinstance(output, RowCounted):
            if self._row and queue.wants_rows:
                queue.put_row(self._row)
        elif isinstance(output, FrameDue):
            no_room = queue.full_of_frames and self.snapshot().state is State.TAKEN_OVER
            skipped = no_room or self.backend.backlog() >= 2
            queue.frames.append(None if skipped else self.backend.capture(self._wake))
        elif isinstance(output, LastObservationDue):
            queue.last_observation = self.backend.capture()
        elif isinstance(output.content, Report):
            queue.put_answer(output.content, self._capture(output.content, queue.last_observation))
        else:
            queue.put_answer(output.content, None)

    def _capture(self, report: Report, last: Capture | None) -> Capture:
        """Only an arm that would stand still for it gets an observation that was begun ahead."""
        if report.end_reason:
            return last or self.backend.capture()
        if not (self._paced and report.executed) or any(report.intervention) or self.snapshot().rows_left:
            return self.backend.capture()
        capture, report.observation_age_s = self._paced.capture_ready()
        return capture
