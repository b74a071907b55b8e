"""Frames to and from files."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.errors import UsageError
from rollwright.imports import require
from rollwright.vlm.camera import as_frame

CLIP_FPS = 2  # nominal, as in TOPReward: a clip's frames are not evenly spaced in time


def lossless_video(frames: Sequence[np.ndarray]) -> bytes:
    av, file = require("av", "vlm"), io.BytesIO()
    with av.open(file, "w", format="matroska") as container:
        stream = container.add_stream("ffv1", rate=CLIP_FPS)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "bgr0"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.array(frame), format="rgb24")))
        container.mux(stream.encode(None))
    return file.getvalue()


def sample_video(path: Path, count: int) -> dict[int, np.ndarray]:
    """At most `count` evenly spaced frames by number, the first and the last among them.

    The file is decoded twice: its header's count can't be trusted, and it may not fit in memory.
    """
    total = sum(1 for _ in _decode(path))
    if total < 2:
        raise UsageError(f"{path} has {total} frame(s); a progress curve needs at least 2")
    wanted = set(np.linspace(0, total - 1, min(count, total)).round().astype(int).tolist())
    return {n: _upright(frame) for n, frame in enumerate(_decode(path)) if n in wanted}


def _upright(frame: Any) -> np.ndarray:
    """Phones store a picture as the sensor lay, with the angle to show it at. An old PyAV doesn't tell it."""
    turns = round(getattr(frame, "rotation", 0) / 90)
    return as_frame(np.rot90(frame.to_ndarray(format="rgb24"), turns))


def _decode(path: Path) -> Iterator[Any]:
    av = require("av", "video")
    if not path.is_file():
        raise UsageError(f"{path} is not a file")
    try:
        # A playlist that poses as a video must not make FFmpeg open addresses.
        with av.open(str(path.absolute()), options={"protocol_whitelist": "file"}) as container:
            if not container.streams.video:
                raise UsageError(f"{path} holds no video")
            yield from container.decode(video=0)
    except (OSError, av.FFmpegError) as error:
        raise UsageError(f"cannot read {path} as a video: {error.strerror}") from error
