"""An episode's next row as a command, the policy's or the hand's. Both pass the same checks."""

from __future__ import annotations

import numpy as np

from rollwright.robot.safety.arm import Arm, ArmFault
from rollwright.robot.safety.episode import EpisodeProgress
from rollwright.robot.safety.messages import Command, Log, Reading, Source

MAX_UNREPORTED_ROWS = 16_384  # a hand drives on while its client is away, and each row is kept for it


def policy_row(arm: Arm | None, episode: EpisodeProgress, reading: Reading, note: Log) -> Command:
    _check_cameras(episode, reading, note)
    row = episode.next_row()
    return arm.follow(row, Source.POLICY, row) if arm else Command(row, Source.POLICY)


def hand_row(
    arm: Arm, episode: EpisodeProgress, reading: Reading, note: Log, target: np.ndarray | None
) -> Command:
    """Without a target, the hand holds the arm where it is."""
    if len(episode.report.executed) >= MAX_UNREPORTED_ROWS:
        raise ArmFault(f"the client has not asked for the hand's last {MAX_UNREPORTED_ROWS} ticks")
    _check_cameras(episode, reading, note)
    proposed = episode.skip_row()
    if target is None:
        return arm.hold(Source.OPERATOR, proposed)
    return arm.follow(target, Source.OPERATOR, proposed)


def _check_cameras(episode: EpisodeProgress, reading: Reading, note: Log) -> None:
    if reading.frozen:
        raise ArmFault(reading.frozen)
    episode.warn_of_cameras(reading.doubts, note)
