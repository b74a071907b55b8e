"""The replay on disk: numbered safetensors files, each written whole and never changed.

Each has segments, which are runs of ticks: raw observations, the actions as executed, rewards and who acted.
A reward that never came is NaN. An episode whose label is corrected is stored again.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from rollwright.connectors.connector import join_states, state_under
from rollwright.errors import UsageError
from rollwright.files import FORMAT_VERSION, check_format_version, write_whole, writing
from rollwright.learn.interface import StoredSteps
from rollwright.learn.sac.segments import CORRECTED, Segment

MOST_BYTES_UNWRITTEN = 256 << 20
MOST_SEGMENTS_UNWRITTEN = 500


class ReplayFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = sum(path.stem.isdecimal() for path in folder.glob("*.safetensors"))
        self._unwritten: list[Segment] = []
        self._bytes = 0

    def read(self) -> Iterator[Segment]:
        """All that were written, in their order."""
        for number in range(self._count):
            with self._open(number) as (stored, count):
                arrays = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
                segments = [Segment.from_arrays(state_under(str(n), arrays)) for n in range(count)]
            yield from segments

    def steps(self) -> StoredSteps:
        """The ticks that were written, each counted once. It reads no observation."""
        ticks = human = 0
        for number in range(self._count):
            with self._open(number) as (stored, count):
                for n in range(count):
                    if stored.get_tensor(f"{n}.facts")[0] != CORRECTED:
                        hand = stored.get_tensor(f"{n}.human")
                        ticks, human = ticks + len(hand), human + int(hand.sum())
        return StoredSteps(ticks, human)

    def add(self, segments: Sequence[Segment]) -> None:
        self._unwritten += segments
        self._bytes += sum(leaf.nbytes for segment in segments for leaf in segment.observations)
        if self._bytes > MOST_BYTES_UNWRITTEN or len(self._unwritten) > MOST_SEGMENTS_UNWRITTEN:
            self.write()

    def write(self) -> None:
        if not self._unwritten:
            return
        arrays = join_states(**{str(n): segment.to_arrays() for n, segment in enumerate(self._unwritten)})
        header = json.dumps({"format_version": FORMAT_VERSION, "segments": len(self._unwritten)})
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        packed = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        write_whole(self._path(self._count), safetensors.numpy.save(packed, {"rollwright": header}))
        self._count, self._unwritten, self._bytes = self._count + 1, [], 0

    @contextmanager
    def _open(self, number: int) -> Iterator[tuple[Any, int]]:
        """A file, and the count of its segments."""
        path = self._path(number)
        try:
            with safetensors.safe_open(path, "np") as stored:
                header = json.loads((stored.metadata() or {})["rollwright"])
                check_format_version(header, path)
                yield stored, header["segments"]
        except UsageError:  # a later release's file, which nobody should delete
            raise
        except (SafetensorError, OSError, KeyError, ValueError) as error:
            raise UsageError(
                f"the replay's file {path} is missing or damaged: {error!r:.200}. "
                "Delete it and those after it to go on without their ticks"
            ) from error

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:06}.safetensors"
