"""Where the page finds the frames of an episode's cameras."""

from __future__ import annotations

import base64
import io
import math
from fractions import Fraction
from pathlib import Path
from typing import Any

from rollwright.datasets.decoding import av
from rollwright.datasets.features import Feature
from rollwright.datasets.folder import DatasetError
from rollwright.datasets.metadata import EpisodeEntry
from rollwright.datasets.reader import Source
from rollwright.report.links import relative_link

MOST_CAMERAS = 8
PREVIEW_SIDE = 320


def video_fault(source: Source, entry: EpisodeEntry, camera: Feature) -> DatasetError | None:
    """What is wrong with the camera's file, as far as one can tell without decoding it."""
    if camera.name in entry.clips:
        try:
            with source.folder.reading(entry.clips[camera.name].file, missing="missing video"):
                pass
        except DatasetError as fault:
            return fault
    return None


def linked_video(source: Source, entry: EpisodeEntry, camera: Feature, page: Path) -> dict[str, Any]:
    if fault := video_fault(source, entry, camera):
        return {"problem": str(fault)}
    clip, info = entry.clips[camera.name], source.metadata.info
    described = info.features[camera.name]
    told = described.get("info") or described.get("video_info")
    codec, rate = (told.get(f"video.{key}") if isinstance(told, dict) else None for key in ("codec", "fps"))
    return {
        "src": relative_link(source.folder.root / clip.file, page),
        "file": clip.file,
        "codec": str(codec),
        "start": clip.start_s,
        "end": clip.end_s if math.isfinite(clip.end_s) else None,
        "fps": rate if isinstance(rate, int | float) and info.fps < rate < 1e6 else info.fps,
        "reach": 0.5 / info.fps,
    }


def embedded_video(source: Source, entry: EpisodeEntry, camera: Feature) -> dict[str, Any]:
    """A small video of pictures that lie in the dataset's tables, where no browser can reach them."""
    scale = min(PREVIEW_SIDE / max(camera.shape[:2]), 1)
    height, width = (max(round(side * scale / 2), 1) * 2 for side in camera.shape[:2])
    rate, file = Fraction(source.metadata.info.fps).limit_denominator(1001), io.BytesIO()
    converter = av.video.reformatter.VideoReformatter()
    try:
        with av.open(file, "w", format="mp4") as container:
            options = {"crf": "26", "preset": "veryfast", "g": "30", "bf": "0", "colorspace": "smpte170m"}
            stream = container.add_stream("libx264", rate=rate, options=options)
            stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
            for tick, frame in enumerate(source.frames(entry, camera)):
                rgb = converter.reformat(frame, width, height, "rgb24", interpolation="AREA").to_ndarray()
                picture = av.VideoFrame.from_ndarray(rgb, format="rgb24")
                picture.pts = tick
                container.mux(stream.encode(picture))
            container.mux(stream.encode(None))
    except (DatasetError, av.FFmpegError) as fault:
        return {"problem": str(fault)}
    src = "data:video/mp4;base64," + base64.b64encode(file.getvalue()).decode()
    return {"src": src, "codec": "h264", "start": 0, "fps": float(rate), "reach": 0.5 / float(rate)}
