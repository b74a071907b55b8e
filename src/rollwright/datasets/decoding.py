"""A camera's frames, from a video or from pictures in the table."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from rollwright.datasets.features import MAX_SIDE, Feature
from rollwright.datasets.folder import DatasetError, Folder
from rollwright.datasets.metadata import Clip
from rollwright.imports import require

av = require("av", "data")

# FFmpeg goes by a file's content, and a playlist named .mp4 would lead it to other files.
_VIDEOS = {"format_whitelist": "mov,matroska,avi"}
_PICTURES = {"format_whitelist": "png_pipe,jpeg_pipe,tiff_pipe,webp_pipe"}


def video_frames(folder: Folder, clip: Clip, timestamps: np.ndarray, fps: float) -> Iterator[Any]:
    """For each of an episode's timestamps, the PyAV frame nearest to it. None may be half a tick away."""
    times = (clip.start_s + timestamps.astype(np.float64)).tolist()
    if not (np.all((timestamps >= 0) & (timestamps < 1e9)) and np.all(np.diff(timestamps) >= 0)):
        raise DatasetError("wrong column", f"the timestamps for {clip.file} don't rise from zero")
    reach_s = 0.499 / fps
    with (
        folder.reading(clip.file, av.FFmpegError, missing="missing video") as path,
        av.open(str(path), container_options=_VIDEOS, metadata_errors="replace") as container,
    ):
        if not times:
            return
        frames = _frames_from(container, times[0] + reach_s, times[0] - reach_s)
        current: Any = next(frames, None)
        following = next(frames, None)
        for time_s in times:
            while following is not None and abs(following.time - time_s) <= abs(current.time - time_s):
                current, following = following, next(frames, None)
            # Past the clip's end lie the next episode's frames.
            if current is None or abs(current.time - time_s) > reach_s or time_s > clip.end_s - reach_s:
                raise DatasetError(
                    "short video", f"{clip.file} has no frame of the episode at {time_s:.3f} s"
                )
            yield current


def _frames_from(container: Any, latest_s: float, earliest_s: float) -> Iterator[Any]:
    """Decode from a key frame that is shown by `latest_s`."""
    stream = _stream(container)
    # A seek can land late where frames are stored out of order.
    for start_s in (latest_s, earliest_s - 2, 0):
        container.seek(int(max(start_s, 0) / stream.time_base), stream=stream)
        frames = (frame for frame in container.decode(stream) if frame.pts is not None)
        first = next(frames, None)
        if first is not None and first.time <= latest_s:
            return itertools.chain([first], frames)
    return iter(())


def _stream(container: Any) -> Any:
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise ValueError("it holds no pictures that FFmpeg can decode")
    stream = container.streams.video[0]
    stream.codec_context.options = {"max_pixels": str(MAX_SIDE**2)}
    return stream


def picture_frame(folder: Folder, cell: Any, file: str) -> Any:
    """The PyAV frame of a Hugging Face `Image`: its `bytes`, or else its `path`."""
    content, name = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
    if content is None and isinstance(name, str):
        with folder.reading(name) as path:
            content = path.read_bytes()
    try:
        with av.open(io.BytesIO(content or b""), container_options=_PICTURES) as container:
            return next(container.decode(_stream(container)))
    except (av.FFmpegError, OSError, ValueError, TypeError, StopIteration) as error:
        raise DatasetError("unreadable file", f"a picture in {file} can't be decoded: {error}") from error


def check_size(frame: Any, camera: Feature) -> None:
    if (frame.height, frame.width) != camera.shape[:2]:
        raise DatasetError(
            "wrong column",
            f"{camera.name} has frames of {frame.width}x{frame.height}, "
            f"where {camera.shape[1]}x{camera.shape[0]} is declared",
        )


def to_rgb(frames: Iterator[Any], camera: Feature) -> Iterator[np.ndarray]:
    converter = av.video.reformatter.VideoReformatter()  # kept, as setting one up costs more than a frame
    for frame in frames:
        if len(frame.format.components) == 1 and frame.format.components[0].bits > 8:
            raise DatasetError("depth map", f"{camera.name} is no RGB camera, and Rollwright can't decode it")
        yield np.array(converter.reformat(frame, format="rgb24").to_ndarray())
