"""JSON messages between two of our processes, one a line.

Unlike with multiprocessing's `Connection`, a message that is cut short neither blocks the reader nor garbles
the next. A run's process can be interrupted, or hang, in the middle of one.
"""

from __future__ import annotations

import contextlib
import json
import select
import socket
from collections.abc import Mapping
from multiprocessing import connection
from typing import Any

from rollwright.experiment.executors.interface import Message


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._unread = b""
        self.ended = False
        """Whether the other end has gone."""

    @classmethod
    def pair(cls) -> tuple[Channel, Channel]:
        one, other = socket.socketpair()
        return cls(one), cls(other)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Mapping[str, Any]) -> None:
        # The leading newline ends a message that a KeyboardInterrupt cut short.
        line = f"\n{json.dumps(message, default=float)}\n".encode()
        with contextlib.suppress(ConnectionError):  # `receive` reports the end
            self._socket.sendall(line)

    def offer(self, message: Mapping[str, Any]) -> None:
        """Send a short message, unless that would mean waiting for the reader."""
        room = select.poll()
        room.register(self, select.POLLOUT)
        if room.poll(0):
            self.send(message)

    def receive(self, wait: bool = False) -> list[Message]:
        """The messages that have arrived. With `wait`, at least one, unless the other end goes."""
        messages: list[Message] = []
        while not self.ended:
            try:
                data = self._socket.recv(1 << 16, 0 if wait and not messages else socket.MSG_DONTWAIT)
            except BlockingIOError:
                break
            except ConnectionError:
                data = b""
            self.ended = not data
            *lines, self._unread = (self._unread + data).split(b"\n")
            for line in filter(None, lines):
                with contextlib.suppress(ValueError):  # cut short, see `send`
                    messages.append(json.loads(line))
        return messages

    def hang_up(self) -> None:
        """Look gone to the other end, but go on listening."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._socket.close()


def wait_for_any(channels: list[Channel], timeout_s: float) -> None:
    connection.wait([channel.fileno() for channel in channels if not channel.ended], timeout_s)
