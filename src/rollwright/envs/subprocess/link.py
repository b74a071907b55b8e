"""The socket between a run and a process that works for it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rollwright.data.arrays import is_tensor
from rollwright.errors import UsageError

_LENGTHS = struct.Struct("<QQ")
_ARRAY = "__array__"
_SIGNALS = [bytes([number]) for number in range(256)]


class Link:
    """JSON messages, with the bytes of their numpy arrays behind them. Other objects arrive as their repr.

    Between messages there may be signals: numbers from 1 to 255, one byte each. Whoever gets one also sees
    all that its sender wrote to shared memory before, on any CPU, since both pass the socket's lock.
    """

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def send(self, message: Mapping[str, Any]) -> None:
        blob = bytearray()

        def encode(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
                place = len(blob)
                blob.extend(value.tobytes())
                return {_ARRAY: [value.dtype.str, value.shape, place, value.size]}
            if isinstance(value, np.ndarray) or is_tensor(value):
                return value.tolist()
            return dict(value) if isinstance(value, Mapping) else repr(value)

        text = json.dumps(message, default=encode, skipkeys=True).encode()
        self.socket.sendall(_SIGNALS[0] + _LENGTHS.pack(len(text), len(blob)) + text + blob)

    def signal(self, number: int) -> None:
        os.write(self.socket.fileno(), _SIGNALS[number])  # the socket's own methods would poll first

    def take(self) -> int | dict[str, Any]:
        """The signal or message that has begun to arrive."""
        if not (first := os.read(self.socket.fileno(), 1)):
            raise EOFError
        return first[0] or self._message()

    def receive(self) -> dict[str, Any]:
        """The next message. Raises EOFError when the other end is gone, or the socket's TimeoutError."""
        while self._read(1)[0]:
            pass
        return self._message()

    def _message(self) -> dict[str, Any]:
        text_length, blob_length = _LENGTHS.unpack(self._read(_LENGTHS.size))
        data = self._read(text_length + blob_length)

        def decode(value: dict[str, Any]) -> Any:
            if _ARRAY not in value:
                return value
            dtype, shape, place, size = value[_ARRAY]
            return np.frombuffer(data, dtype, size, text_length + place).reshape(shape)

        text = data[:text_length].decode()
        return json.loads(text, object_hook=decode if _ARRAY in text else None)

    def _read(self, count: int) -> bytearray:
        data = bytearray(count)
        left = memoryview(data)
        while left:
            if not (received := self.socket.recv_into(left)):
                raise EOFError
            left = left[received:]
        return data


def serve_parent(serve: Callable[[Link], None]) -> None:
    """A child's `main`, with its socket as the first argument. It tells the run of any failure."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run decides what Ctrl+C means
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    link = Link(socket.socket(fileno=int(sys.argv[1])))
    link.socket.set_inheritable(False)  # held by a child of its own, it would hide this process's death
    link.socket.setblocking(True)  # it is not, if the run has called `socket.setdefaulttimeout`
    try:
        serve(link)
        return
    except UsageError as error:
        failure = {"fault": str(error), "keys": error.keys}
    except Exception as error:
        traceback.print_exc()
        failure = {"error": f"{type(error).__name__}: {error}"}
    with contextlib.suppress(EOFError, ConnectionError):
        link.send(failure)
        link.receive()


def _exit_with_parent() -> None:
    """Standard input is a pipe that only the run holds open. This ends even a child that hangs."""
    os.read(0, 1)
    os._exit(1)
