"""All that can be known of the state machine from outside, at one moment."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from rollwright.robot.safety.episode import EpisodeProgress, Stage
from rollwright.robot.safety.messages import (
    ClientSettings,
    Command,
    Halt,
    HandQuery,
    Label,
    Prompt,
    Reading,
    SafetyRules,
    SharedScene,
)
from rollwright.robot.safety.states import HALTS, PARKS, State

if TYPE_CHECKING:
    import numpy as np

    from rollwright.robot.safety.labels import Labels
    from rollwright.robot.safety.lease import Lease


class Snapshot(NamedTuple):
    now: float
    rules: SafetyRules
    state: State
    halt: Halt | None
    runs_paused: bool
    closing: bool
    torque: bool | None  # None while unknown
    target: np.ndarray | None  # the last command, while torque is on
    reading: Reading
    under_way: Command | None
    prompt: Prompt | None
    lease: str | None  # the id with which its holder calls, so not for showing
    client_name: str | None
    request: str | None  # the one that has not been answered yet
    client: ClientSettings
    duration_s: float | None
    cooldown_s: float
    cooldown_left_s: float
    episodes: int  # how many have ended after at least one action
    episode_name: str  # this and the rest are of the latest episode, or of the one that a reset asks for
    stage: Stage | None
    used_s: float
    chunks: int
    rows_left: int  # of the policy's, that may still run
    ticks_left: int  # of the chunk, whoever acts in them
    hand_alone: bool
    hand: HandQuery | None  # None without a teleop
    shared_scene: SharedScene | None
    running_label: Label | None
    last_label: Label | None
    corrected: dict[str, Label]  # by key
    label_revision: int
    writing: bool  # a note or a correction, at some console

    @property
    def at_rest(self) -> bool:
        """Whether nothing moves, nor will for a client's reset while a note is being written."""
        return self.state in (State.IDLE, State.ASKING_RESET, *HALTS)

    @property
    def hand_engaged(self) -> bool:
        """Whether the take-over key's latch is set."""
        return self.hand is not None and self.hand.engaged

    @property
    def stopped_by(self) -> str | None:
        return self.halt.stopped_by if self.halt else None

    @property
    def fault(self) -> str | None:
        return self.halt.fault if self.halt else None

    @property
    def stop_confirmed(self) -> bool:
        return self.state is State.STOPPED or (self.rules.limits is None and self.under_way is None)

    @property
    def finished(self) -> bool:
        """Whether a server that is shutting down has nothing left to wait for."""
        busy = self.state in (*PARKS, State.CUTTING_TORQUE) or (self.rules.limits and self.under_way)
        return self.closing and (self.fault is not None or not busy)

    @property
    def may_close(self) -> bool:
        """Whether `driver.close()`, which may cut torque, is safe."""
        limits, position = self.rules.limits, self.reading.position
        if limits is None:
            return self.under_way is None
        if self.fault is not None or position is None or self.torque or self.under_way:
            return False
        return self.torque is False or (not self.halt and limits.at_home(position))


def describe(lease: Lease | None, episode: EpisodeProgress | None, labels: Labels) -> dict[str, Any]:
    """The fields of a snapshot that these parts of the machine decide."""
    return {
        "lease": lease.id if lease else None,
        "client_name": lease.client if lease else None,
        "request": lease.request if lease else None,
        "client": lease.settings if lease else ClientSettings(),
        "hand_alone": lease.scene.hand_alone if lease else False,
        "shared_scene": lease.scene.shared if lease else None,
        "stage": episode.stage if episode else None,
        "used_s": episode.used_s if episode else 0.0,
        "chunks": episode.chunks if episode else 0,
        "rows_left": len(episode.rows) if episode else 0,
        "ticks_left": episode.ticks_left if episode else 0,
        "running_label": labels.running,
        "last_label": labels.last,
        "corrected": labels.corrected,
        "label_revision": labels.revision,
        "writing": bool(labels.writers),
    }
