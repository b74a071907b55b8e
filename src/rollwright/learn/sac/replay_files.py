"""The replay on disk: numbered safetensors files, each written whole and never changed."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from rollwright.connectors.connector import join_states, state_under
from rollwright.errors import UsageError
from rollwright.files import FORMAT_VERSION, check_format_version, write_whole, writing
from rollwright.learn.sac.segments import Segment

MOST_BYTES_UNWRITTEN = 256 << 20
MOST_SEGMENTS_UNWRITTEN = 500


class ReplayFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = len(list(folder.glob("*.safetensors")))
        self._unwritten: list[Segment] = []
        self._bytes = 0

    def read(self) -> Iterator[Segment]:
        """All that were written, in their order."""
        for number in range(self._count):
            path = self._path(number)
            try:
                with safetensors.safe_open(path, "np") as stored:
                    header = json.loads((stored.metadata() or {})["rollwright"])
                    check_format_version(header, path)
                    arrays = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
                segments = [
                    Segment.from_arrays(state_under(str(n), arrays)) for n in range(header["segments"])
                ]
            except (SafetensorError, OSError, KeyError, ValueError) as error:
                raise UsageError(
                    f"the replay's file {path} is missing or damaged: {error!r:.200}. "
                    "Delete it and those after it to go on without their ticks"
                ) from error
            yield from segments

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

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:06}.safetensors"
