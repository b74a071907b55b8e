"""The messages of v1/robot.proto, and the limits of the link.

Classes are built from protoc's descriptor of that file. Unlike protoc's Python, which refuses any
runtime older than itself, a descriptor loads on every protobuf release that we support.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources
from types import SimpleNamespace
from typing import Any

from rollwright.imports import require
from rollwright.robot.errors import RobotError

grpc = require("grpc", "robot")

SERVICE = "rollwright.robot.v1.Robot"
MAX_REQUEST_BYTES = 16 << 20
MAX_REPLY_BYTES = 256 << 20
MAX_ROWS = 4096
MAX_TEXT = 2000  # characters of a task or a status line
MAX_VALUES = 32  # pushed numbers, each with a name of at most MAX_NAME characters
MAX_NAME = 64


def _load() -> Any:
    stored = resources.files("rollwright.robot").joinpath("v1/robot.binpb").read_bytes()
    files = require("google.protobuf.descriptor_pb2", "robot").FileDescriptorSet.FromString(stored)
    pool = require("google.protobuf.descriptor_pool", "robot").DescriptorPool()
    return pool.AddSerializedFile(files.file[0].SerializeToString())


_FILE = _load()
_class_of = require("google.protobuf.message_factory", "robot").GetMessageClass
pb = SimpleNamespace(**{name: _class_of(message) for name, message in _FILE.message_types_by_name.items()})

CALLS = {
    method.name: (getattr(pb, method.input_type.name), getattr(pb, method.output_type.name))
    for method in _FILE.services_by_name["Robot"].methods
    if method.name != "Session"
}
"""Each unary call's request and reply."""

_BLOB_TAG = 0x0A  # field 1, length-delimited


def _blob_head(size: int) -> bytes:
    head = [_BLOB_TAG]
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size])


def pack_reply(reply: Any, blobs: Sequence[Any] = ()) -> bytes:
    """Serialize a Reply with these blobs. The same bytes as protobuf's, in one copy instead of three.

    With `unpack_reply`, that saves over a millisecond a step for three raw 640x360 cameras.
    """
    parts: list[Any] = []
    for blob in blobs:
        parts += _blob_head(len(blob)), blob
    parts.append(reply.SerializeToString())
    return b"".join(parts)


def unpack_reply(data: bytes) -> tuple[Any, list[Any]]:
    """A Reply, and its blobs as views of `data`."""
    view, blobs, at = memoryview(data), [], 0
    while at < len(data) and data[at] == _BLOB_TAG:
        size = shift = 0
        while True:
            at += 1
            size |= (data[at] & 0x7F) << shift
            shift += 7
            if data[at] < 0x80:
                break
        blobs.append(view[at + 1 : at + 1 + size])
        at += 1 + size
    reply = pb.Reply.FromString(data[at:])
    return reply, [*blobs, *reply.blobs]


def refusal(error: RobotError) -> Any:
    return pb.Refusal(code=error.code, message=str(error).encode(errors="backslashreplace").decode())


def accepted(reply: Any) -> Any:
    """The reply, unless it is a refusal."""
    if reply.HasField("refusal"):
        raise RobotError(reply.refusal.message, reply.refusal.code)
    return reply
