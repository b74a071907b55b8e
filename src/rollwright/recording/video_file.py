"""An H.264 file that is encoded frame by frame, and appears whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.errors import RollwrightError, UsageError
from rollwright.files import WriteError
from rollwright.imports import require

DRAFT_SUFFIX = ".part"
_X264_OPTIONS = {
    "crf": "20",
    "preset": "veryfast",
    "tune": "zerolatency",  # no queue of frames, which each of many open files would keep
    "threads": "1",
    # What FFmpeg converts RGB to. Left unsaid, players assume BT.709 for large frames and shift the colours.
    "colorspace": "smpte170m",
    "color_range": "tv",
}


def side_by_side(pictures: Sequence[Any]) -> np.ndarray:
    """A new RGB frame from grey, RGB or RGBA pictures. Of a stack (K, H, W, C), the newest is shown."""
    parts = []
    for picture in pictures:
        array = np.asarray(picture.cpu() if hasattr(picture, "cpu") else picture)
        if array.dtype != np.uint8 or array.ndim not in (3, 4) or array.shape[-1] not in (1, 3, 4):
            raise UsageError(f"a video needs uint8 (H, W, 3) frames, got {array.dtype}{array.shape}")
        parts.append((array[-1] if array.ndim == 4 else array)[..., :3])
    edges = np.cumsum([0, *(part.shape[1] for part in parts)])
    frame = np.zeros((max(map(len, parts)), edges[-1], 3), np.uint8)
    for part, left, right in zip(parts, edges, edges[1:], strict=False):
        frame[: len(part), left:right] = part
    return frame


class VideoFile:
    """Takes frames of one `shape`, (H, W, 3). Ends with `finish` or `discard`."""

    def __init__(self, path: Path, shape: tuple[int, ...], fps: float) -> None:
        self.path = path
        self._av = require("av", "video")
        self._draft = path.with_name(f".{path.name}{DRAFT_SUFFIX}")
        self._shape = shape
        self._padding = ((0, shape[0] % 2), (0, shape[1] % 2), (0, 0))  # 4:2:0 needs even sides
        rate = Fraction(fps).limit_denominator(1001)
        self._tick_s = 1 / rate
        with self._writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._container = self._av.open(
                str(self._draft.absolute()), "w", format="mp4", container_options={"movflags": "+faststart"}
            )
            self._stream = self._container.add_stream("libx264", rate=rate, options=dict(_X264_OPTIONS))
        self._stream.height, self._stream.width = (side + side % 2 for side in shape[:2])
        self._stream.pix_fmt = "yuv420p"

    def add(self, frame: np.ndarray, tick: int) -> None:
        """Show `frame` from `tick / fps` seconds on. Ticks must rise."""
        if frame.shape != self._shape:
            raise RollwrightError(f"{self.path}: frames changed shape from {self._shape} to {frame.shape}")
        if any(after for _, after in self._padding):
            frame = np.pad(frame, self._padding, mode="edge")
        picture = self._av.VideoFrame.from_ndarray(frame, format="rgb24")
        picture.pts, picture.time_base = tick, self._tick_s
        with self._writing():
            self._container.mux(self._stream.encode(picture))

    def finish(self) -> None:
        with self._writing():
            self._container.mux(self._stream.encode(None))
            self._container.close()
            with self._draft.open("rb+") as file:
                os.fsync(file.fileno())
            self._draft.replace(self.path)

    def discard(self) -> None:
        with suppress(OSError, self._av.FFmpegError):  # a draft need not end well to be thrown away
            self._container.close()
        self._draft.unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WriteError(self.path, error) from error
        except self._av.FFmpegError as error:
            raise RollwrightError(f"cannot encode {self.path} from {self._shape} frames: {error}") from error
