"""The cameras as JPEG, made only while a page asks, and once for all pages."""

from __future__ import annotations

import asyncio
import io
import json
import math
import time
from typing import Annotated, NamedTuple

import numpy as np
from PIL import Image
from pydantic import Field, TypeAdapter, ValidationError
from websockets.asyncio.server import ServerConnection
from websockets.frames import CloseCode

from rollwright.robot.operator.interface import Operator

FRAMES_HZ = 18
MAX_SIDE = 800  # pixels
MOST_STRETCH = 1.2  # by which a page may have to enlarge a frame that we have made smaller
QUALITY = 75
_WIDTH: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=0, le=1 << 20)])


class _Picture(NamedTuple):
    taken_at: float  # seconds since the epoch
    reduction: int
    jpeg: bytes


class CameraFeed:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._pictures: dict[str, _Picture] = {}
        self._widths: dict[ServerConnection, int] = {}
        self._due = -math.inf
        self._round: asyncio.Task[None] | None = None

    async def serve(self, socket: ServerConnection) -> None:
        """Answer each message with the frames that are new to this page. So a slow one gets fewer.

        The message is how wide the page shows a frame, in its screen's pixels.
        """
        sent: dict[str, _Picture] = {}
        try:
            async for message in socket:
                self._widths[socket] = _WIDTH.validate_json(message)
                sent = await self._answer(socket, sent)
        except ValidationError:
            await socket.close(CloseCode.INVALID_DATA, "Expected a width in pixels.")
        finally:
            self._widths.pop(socket, None)

    async def _answer(self, socket: ServerConnection, sent: dict[str, _Picture]) -> dict[str, _Picture]:
        asked_at = time.time()
        if self._round is None or self._round.done():
            self._round = asyncio.create_task(self._refresh())
        await asyncio.shield(self._round)
        pictures = self._pictures
        new = {name: picture for name, picture in pictures.items() if picture is not sent.get(name)}
        heading = [
            {"name": name, "bytes": len(picture.jpeg), "taken_s": picture.taken_at - asked_at}
            for name, picture in new.items()
        ]
        await socket.send(json.dumps(heading))
        await socket.send(b"".join(picture.jpeg for picture in new.values()))
        return pictures

    async def _refresh(self) -> None:
        self._due = max(self._due + 1 / FRAMES_HZ, time.monotonic())
        await asyncio.sleep(self._due - time.monotonic())
        widest = max([1, *self._widths.values()])
        self._pictures = await asyncio.to_thread(self._encode, widest)  # or a stop would wait for it

    def _encode(self, shown_width: int) -> dict[str, _Picture]:
        pictures = dict(self._pictures)
        for name, (image, taken_at) in self._operator.frames().items():
            height, width, _ = image.shape
            reduction = max(math.ceil(max(height, width) / MAX_SIDE), int(width * MOST_STRETCH / shown_width))
            if name not in pictures or pictures[name][:2] != (taken_at, reduction):
                pictures[name] = _Picture(taken_at, reduction, _jpeg(image, reduction))
        return pictures


def _jpeg(pixels: np.ndarray, reduction: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).reduce(reduction).save(file, "JPEG", quality=QUALITY)
    return file.getvalue()
