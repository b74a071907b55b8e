"""What a console can see and do. Consoles know the robot through this alone."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from rollwright.robot.safety.machine import Machine
from rollwright.robot.safety.messages import Mark
from rollwright.robot.safety.snapshot import Snapshot

if TYPE_CHECKING:
    import numpy as np

    from rollwright.envs.teleop import Teleop

_WHO = "the operator"
_VIEW = "scene"  # the name of a simulator's picture that no policy sees


class Frame(NamedTuple):
    image: np.ndarray
    """uint8 (H, W, 3), which nobody changes."""
    taken_at: float
    """In seconds since the epoch. It stays the same while the camera hangs, fails or is frozen."""


class Loop(Protocol):
    """The server's control loop, which owns the machine."""

    @property
    def backend(self) -> Any: ...
    def look(self) -> Any: ...
    def note(self, event: str, **details: Any) -> None: ...
    def snapshot(self) -> Snapshot: ...
    def send(self, event: Callable[..., None], *arguments: Any) -> None: ...
    def store_latch(self) -> None: ...


class Operator:
    """Any thread may call these. None of them waits for a device or the disk."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._disk = ThreadPoolExecutor(1, "latch")

    def snapshot(self) -> Snapshot:
        """Without the lease: whoever knows that can call as the client."""
        return self._loop.snapshot()._replace(lease=None)

    @property
    def teleop(self) -> Teleop | None:
        """The robot file's device, for a console that feeds it."""
        return self._loop.backend.teleop

    @property
    def cameras(self) -> list[str]:
        if self._loop.backend.view:
            return [_VIEW]
        codec = self._loop.backend.codec
        return [codec.layout.paths[index] for index in codec.cameras]

    def frames(self) -> dict[str, Frame]:
        """Each camera's newest frame, or none yet. A newer one is then on its way, so ask again."""
        if view := self._loop.backend.view:
            return {_VIEW: Frame(view(), time.time())}
        codec, sample = self._loop.backend.codec, self._loop.look()
        cameras = codec.cameras if sample else ()
        return {codec.layout.paths[at]: Frame(sample.leaves[at], sample.taken_at[at]) for at in cameras}

    def note(self, event: str, **details: Any) -> None:
        """Add a line to the audit log."""
        self._loop.note(event, **details)

    def join(self, name: str) -> None:
        """A console from which the arm can be stopped has come. Its name is unique, and is logged."""
        self._loop.send(Machine.add_console, name)

    def leave(self, name: str, why: str) -> None:
        """If it was the only one, an arm that is in use holds, with a fault."""
        self._loop.send(Machine.lose_console, name, why)

    def decide(self, number: int, yes: bool) -> None:
        """Answer the prompt with this number, if it is still open."""
        self._loop.send(Machine.decide, number, yes)

    def label(self, episode: int, mark: Mark) -> None:
        """`episode` is that of the `running_label`, which a verdict ends, or of the `last_label`."""
        self._loop.send(Machine.label, episode, mark)

    def write(self, console: str, writing: bool) -> None:
        """Say that a note or a correction is being written at this console. No episode starts meanwhile."""
        self._loop.send(Machine.write, console, writing)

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

    def take_over(self) -> None:
        """Give the hand the arm until `hand_back` or the episode's end. Nothing outside an episode."""
        self._loop.send(Machine.engage, True)

    def hand_back(self) -> None:
        self._loop.send(Machine.engage, False)

    def lose_hand(self, why: str) -> None:
        """The console that feeds the teleop is gone. A fault, if the hand is engaged."""
        self._loop.send(Machine.lose_hand, why)
