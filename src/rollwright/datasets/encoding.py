"""One episode's video of one camera, encoded on a thread of its own as the frames come."""

from __future__ import annotations

import os
import queue
import threading
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.datasets.features import Feature
from rollwright.datasets.statistics import pixel_counts
from rollwright.errors import RollwrightError
from rollwright.files import WriteError
from rollwright.imports import require

av = require("av", "data")

CODECS = {
    # zerolatency: no queue of frames, which each of many open episodes would keep
    "h264": ("libx264", {"crf": "23", "preset": "veryfast", "tune": "zerolatency", "threads": "1"}),
    "av1": ("libsvtav1", {"crf": "30", "preset": "12"}),  # LeRobot's default
}
# A key frame every two, since training reads single frames. The colours are those of FFmpeg's conversion.
STREAM_OPTIONS = {"g": "2", "colorspace": "smpte170m", "color_range": "tv"}
_QUEUE_BYTES, _QUEUE_FRAMES = 32 << 20, 64


def pixel_format(camera: Feature) -> str:
    """4:2:0 needs even sides, and padding would change the shape that LeRobot reads."""
    return "yuv444p" if camera.shape[0] % 2 or camera.shape[1] % 2 else "yuv420p"


def video_info(camera: Feature, fps: int, codec: str) -> dict[str, Any]:
    """What info.json says of a camera's videos."""
    height, width, channels = camera.shape
    video = {"height": height, "width": width, "codec": codec, "pix_fmt": pixel_format(camera), "fps": fps}
    described = {f"video.{key}": value for key, value in {**video, "channels": channels}.items()}
    return {**described, "has_audio": False, "is_depth_map": False}


def _picture(frame: np.ndarray) -> Any:
    """A copy that FFmpeg can take."""
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")


class Encoder:
    """Writes `path`. Ends with `end` and then `wait`, or with `discard`.

    Its queue has room for two lots of `burst` frames, however large they are.
    """

    def __init__(self, path: Path, camera: Feature, fps: int, codec: str, burst: int = 1) -> None:
        self.path = path
        self.pixel_counts = np.zeros((3, 256), np.int64)
        self._camera, self._fps, self._codec = camera, fps, codec
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._room = threading.Semaphore(max(min(_QUEUE_BYTES // camera.size, _QUEUE_FRAMES), 2 * burst))
        self._error: Exception | None = None
        self._discarded = False
        self._thread = threading.Thread(target=self._run, name=f"encode {camera.name}", daemon=True)
        self._thread.start()

    def add(self, frame: np.ndarray, *, copy: bool = False) -> None:
        """Without `copy` it must not change later. Waits only while the queue is full, so none is dropped."""
        self._raise_failure()
        self._room.acquire()
        self._queue.put(_picture(frame) if copy else frame)

    def end(self) -> None:
        self._queue.put(None)

    def wait(self) -> None:
        """Return once the file is whole and on disk."""
        self._thread.join()
        self._raise_failure()

    def discard(self) -> None:
        self._discarded = True
        self.end()
        self._thread.join()
        self.path.unlink(missing_ok=True)

    def _raise_failure(self) -> None:
        if isinstance(self._error, OSError):
            raise WriteError(self.path, self._error) from self._error
        if self._error is not None:
            raise RollwrightError(f"cannot encode {self._camera.name}: {self._error}") from self._error

    def _run(self) -> None:
        try:
            self._encode()
        except Exception as error:
            self._error = error
            self._room.release()  # for an `add` that is waiting

    def _encode(self) -> None:
        os.environ.setdefault("SVT_LOG", "1")  # else AV1's encoder prints a page for each episode
        encoder, options = CODECS[self._codec]
        with av.open(str(self.path), "w", format="mp4") as container:
            stream = container.add_stream(encoder, rate=self._fps, options=options | STREAM_OPTIONS)
            stream.height, stream.width = self._camera.shape[:2]
            stream.pix_fmt = pixel_format(self._camera)
            tick = 0
            while (frame := self._queue.get()) is not None and not self._discarded:
                self._room.release()
                picture = _picture(frame) if isinstance(frame, np.ndarray) else frame
                picture.pts, tick = tick, tick + 1
                container.mux(stream.encode(picture))
                self.pixel_counts += pixel_counts(picture.to_ndarray())
            if tick:
                container.mux(stream.encode(None))
        if not self._discarded:
            with self.path.open("rb+") as file:
                os.fsync(file.fileno())
