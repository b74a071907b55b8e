"""What a console can see and do. Consoles know the robot through this alone."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from rollwright.robot.safety.machine import Machine
from rollwright.robot.safety.snapshot import Snapshot

_WHO = "the operator"


class Loop(Protocol):
    """The server's control loop, which owns the machine."""

    def snapshot(self) -> Snapshot: ...
    def send(self, event: Callable[..., None], *arguments: Any) -> None: ...
    def store_latch(self) -> None: ...


class Operator:
    """Any thread may call these. None of them waits for the driver or the disk."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._disk = ThreadPoolExecutor(1, "latch")

    def snapshot(self) -> Snapshot:
        return self._loop.snapshot()

    def decide(self, number: int, yes: bool) -> None:
        """Answer the prompt with this number, if it is still open."""
        self._loop.send(Machine.decide, number, yes)

    def stop(self) -> None:
        self._loop.send(Machine.stop, _WHO)
        self._disk.submit(self._loop.store_latch)

    def cut_torque(self) -> None:
        """The arm falls, so a console must have this confirmed first."""
        self._loop.send(Machine.cut_torque)
        self._disk.submit(self._loop.store_latch)

    def release(self) -> None:
        self._loop.send(Machine.release, _WHO)
        self._disk.submit(self._loop.store_latch)

    def resume(self) -> None:
        """Let paused runs go on. Like `park`, it does nothing during a halt."""
        self._loop.send(Machine.resume, _WHO)

    def park(self) -> None:
        self._loop.send(Machine.park)
