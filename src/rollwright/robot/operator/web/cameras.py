"""The cameras as JPEG, made only while a page asks, and once for all pages."""

from __future__ import annotations

import asyncio
import io
import json
import math
import time
from typing import NamedTuple

import numpy as np
from PIL import Image
from websockets.asyncio.server import ServerConnection

from rollwright.robot.operator.interface import Operator

FRAMES_HZ = 18
MAX_SIDE = 800  # pixels
QUALITY = 75


class _Picture(NamedTuple):
    taken_at: float  # seconds since the epoch
    jpeg: bytes


class CameraFeed:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._pictures: dict[str, _Picture] = {}
        self._due = -math.inf
        self._round: asyncio.Task[None] | None = None

    async def serve(self, socket: ServerConnection) -> None:
        """Answer each message with the frames that are new to this page. So a slow one gets fewer."""
        sent: dict[str, _Picture] = {}
        async for _ in socket:
            asked_at = time.time()
            if self._round is None or self._round.done():
                self._round = asyncio.create_task(self._refresh())
            await asyncio.shield(self._round)
            pictures = self._pictures
            new = {name: picture for name, picture in pictures.items() if picture is not sent.get(name)}
            heading = [
                {"name": name, "bytes": len(jpeg), "taken_s": taken_at - asked_at}
                for name, (taken_at, jpeg) in new.items()
            ]
            await socket.send(json.dumps(heading))
            await socket.send(b"".join(picture.jpeg for picture in new.values()))
            sent = pictures

    async def _refresh(self) -> None:
        self._due = max(self._due + 1 / FRAMES_HZ, time.monotonic())
        await asyncio.sleep(self._due - time.monotonic())
        self._pictures = await asyncio.to_thread(self._encode)  # or a stop would wait for it

    def _encode(self) -> dict[str, _Picture]:
        pictures = dict(self._pictures)
        for name, frame in self._operator.frames().items():
            if name not in pictures or pictures[name].taken_at != frame.taken_at:
                pictures[name] = _Picture(frame.taken_at, _jpeg(frame.image))
        return pictures


def _jpeg(pixels: np.ndarray) -> bytes:
    file, image = io.BytesIO(), Image.fromarray(pixels)
    image.reduce(math.ceil(max(image.size) / MAX_SIDE)).save(file, "JPEG", quality=QUALITY)
    return file.getvalue()
