"""What a recording of one env holds: its columns, and how ticks become their rows."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from rollwright.data.space_json import space_to_json
from rollwright.data.trees import Tree
from rollwright.datasets import columns as names
from rollwright.datasets.columns import ActionColumn, ObservationColumns, tick_space
from rollwright.envs.interface import BatchedEnv
from rollwright.envs.ticks import Ticks
from rollwright.recording.rows import Block

_DEFAULT_HZ, _MAX_FPS = 30, 1000
_LATE = 1.5  # periods
_FINAL_VALUES = 1024  # in a leaf of the final observation, which is kept as JSON


def _scalar(dtype: str) -> dict[str, Any]:
    return {"dtype": dtype, "shape": [1]}


class RecordingLayout:
    """`on_robot` says that ticks keep a real clock, so that one can be late."""

    def __init__(self, env: BatchedEnv, chunk: int | None, on_robot: bool) -> None:
        action_space, signature = tick_space(env.action_space, chunk), env.signature
        self.observation, self.action = ObservationColumns(env.observation_space), ActionColumn(action_space)
        self.rate_hz = float(signature.get("control_hz") or env.fps or _DEFAULT_HZ)
        self.fps = min(max(round(self.rate_hz), 1), _MAX_FPS)
        self.cameras = {path: self.observation.names[path] for path in self.observation.cameras}
        self._paced = on_robot and "control_hz" in signature
        joints = signature.get("joint_names") or ()
        observed, action = self.observation.features(joints), self.action.feature(joints)
        flags = (names.DONE, names.TRUNCATED, names.SUCCESS, names.INTERVENTION)
        self.features = {**observed, names.ACTION: action, names.REWARD: _scalar("float32")}
        self.features |= dict.fromkeys(flags, _scalar("bool"))
        proposed = {**action, "dtype": str(np.result_type(self.action.dtype, np.float32))}
        self.extras = {names.PROPOSED: proposed, names.TIME: _scalar("float64")}
        if self._paced:
            self.extras[names.LATE] = _scalar("bool")
            for camera in self.cameras.values():
                self.extras[names.FRAME_TIME + camera] = _scalar("float64")
                self.extras[names.FRAME_LATE + camera] = _scalar("bool")
        self.facts = {
            "observation_space": space_to_json(env.observation_space),
            "action_space": space_to_json(action_space),
            "columns": self.observation.names,
            **{key: signature.get(key) for key in ("joint_names", "units", "control_hz")},
            "rate_hz": self.rate_hz,
            "chunk": chunk,
        }
        layout = self.observation.layout
        self._final = [
            (number, self.observation.names[path])
            for number, (path, leaf) in enumerate(zip(layout.paths, layout.spaces, strict=True))
            if path not in self.cameras and 0 < np.prod(leaf.shape) <= _FINAL_VALUES
        ]

    def block(self, ticks: Ticks, rewards: np.ndarray) -> tuple[Block, Block]:
        """The ticks' rows, and apart from them their frames."""
        observed = self.observation.to_columns(ticks.observations)
        frames = {camera: observed.pop(camera) for camera in self.cameras.values()}
        block = {
            **observed,
            names.ACTION: self.action.to_column(ticks.executed),
            names.PROPOSED: self.action.to_column(ticks.proposed),
            names.INTERVENTION: ticks.intervention,
            names.TIME: ticks.times,
        }
        for path, camera in self.cameras.items() if self._paced else ():
            block[names.FRAME_TIME + camera] = ticks.frame_times.get(path, ticks.times)
        # Copies, since a view would keep all slots' rows, or a whole reply.
        return {name: np.array(rows) for name, rows in block.items()} | {names.REWARD: rewards}, frames

    def final_observation(self, observation: Tree, slot: int) -> dict[str, Any]:
        leaves = self.observation.layout.flatten(observation)
        return {name: leaves[number][slot].tolist() for number, name in self._final}

    def complete(self, columns: Block, truncated: bool, success: bool) -> None:
        """Add to a whole episode's columns those that follow from the rest."""
        times = columns[names.TIME]
        never, last = _flags(len(times))
        columns[names.DONE] = last
        columns[names.TRUNCATED] = last if truncated else never
        columns[names.SUCCESS] = last if success else never
        if self._paced:
            limit_s = _LATE / self.rate_hz
            columns[names.LATE] = np.diff(times, prepend=times[0]) > limit_s
            for camera in self.cameras.values():
                taken = columns[names.FRAME_TIME + camera]
                repeated = np.diff(taken, prepend=-np.inf) <= 0
                columns[names.FRAME_LATE + camera] = repeated | ~(times - taken <= limit_s)

    @staticmethod
    def as_proposed(block: Block) -> Block:
        """Complete the rows of actions that ran as the policy sent them."""
        block[names.PROPOSED] = block[names.ACTION]
        block[names.INTERVENTION], _ = _flags(len(block[names.TIME]))
        return block


@functools.lru_cache(256)
def _flags(ticks: int) -> tuple[np.ndarray, np.ndarray]:
    """Set in no row, and in the last alone."""
    return np.zeros(ticks, bool), np.arange(ticks) == ticks - 1
