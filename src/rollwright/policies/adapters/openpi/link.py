"""The WebSocket to an openpi server: one request at a time, with a deadline and reconnects."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import ssl
import threading
import time
from typing import Any
from urllib.parse import urlsplit

from rollwright.errors import RollwrightError, UsageError
from rollwright.imports import require
from rollwright.policies.adapters.openpi.codec import decode
from rollwright.policies.adapters.openpi.spec import KEY_VARIABLE

MAX_REPLY_BYTES = 64 << 20
_CONNECT_S = 10.0
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 2.0

_log = logging.getLogger(__name__)


class ServerError(RollwrightError):
    """The server's policy raised an exception."""


class OpenPiLink:
    """Inference moves nothing, so a request whose connection broke is simply sent again."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._client = require("websockets.sync.client", "openpi")
        self._errors = require("websockets.exceptions", "openpi")
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise UsageError(f"{KEY_VARIABLE} holds characters that no API key has")
        self._headers = {"Authorization": f"Api-Key {key}"} if key else {}
        self._open = contextlib.ExitStack()
        self._connection: Any = None

    def ask(self, request: bytes, timeout_s: float) -> tuple[dict[str, Any], float]:
        """Return the reply, and the seconds from sending the request to receiving it."""
        deadline = time.monotonic() + timeout_s
        pause, trouble = _FIRST_PAUSE_S, ""
        while time.monotonic() < deadline:
            try:
                return self._exchange(request, deadline)
            except BaseException as error:
                if self._connection is not None:
                    _cut(self._connection.socket)  # without waiting for a goodbye
                self.close()  # or a late reply would be taken for the next request's
                if not self._may_pass(error):
                    raise
                if time.monotonic() < deadline:
                    if not trouble:
                        _log.warning(
                            "openpi server %s: %s; trying for up to %g s", self.url, error, timeout_s
                        )
                    trouble = f": {error}"
            time.sleep(max(0.0, min(pause, deadline - time.monotonic())))
            pause = min(2 * pause, _LONGEST_PAUSE_S)
        raise RollwrightError(f"the openpi server {self.url} gave no reply within {timeout_s:g} s{trouble}")

    def close(self) -> None:
        self._connection = None
        self._open.close()

    def _exchange(self, request: bytes, deadline: float) -> tuple[dict[str, Any], float]:
        if self._connection is None:
            self._connection = self._connect(deadline)
            self._read(self._connection.recv(deadline - time.monotonic()))  # the server's metadata
        # `send` has no timeout, and blocks for good when a hung server stops reading.
        watchdog = threading.Timer(deadline - time.monotonic(), _cut, [self._connection.socket])
        watchdog.daemon = True
        watchdog.start()
        try:
            start = time.perf_counter()
            self._connection.send(request)
            reply = self._connection.recv(deadline - time.monotonic())
            elapsed = time.perf_counter() - start
        finally:
            watchdog.cancel()
        return self._read(reply), elapsed

    def _connect(self, deadline: float) -> Any:
        parts = urlsplit(self.url)
        port = parts.port or (443 if parts.scheme == "wss" else 80)
        timeout = max(1e-3, min(_CONNECT_S, deadline - time.monotonic()))
        # A socket of our own keeps the library from going through a proxy that the environment names.
        plain = self._open.enter_context(socket.create_connection((parts.hostname, port), timeout))
        plain.settimeout(None)
        return self._open.enter_context(
            self._client.connect(
                self.url,
                sock=plain,
                additional_headers=self._headers,
                compression=None,
                max_size=MAX_REPLY_BYTES,
                open_timeout=timeout,
                close_timeout=1,
                ping_interval=None,  # the server answers no ping while it infers, and compiling takes minutes
            )
        )

    def _read(self, frame: bytes | str) -> dict[str, Any]:
        if isinstance(frame, str):
            raise ServerError(f"the openpi server {self.url} failed:\n{frame[-2000:].rstrip()}")
        return decode(frame)

    def _may_pass(self, error: BaseException) -> bool:
        """Whether trying again can help. Raises a plainer error for the known cases where it can't."""
        if isinstance(error, self._errors.InvalidStatus):
            status = error.response.status_code
            if status >= 500 or status == 429:  # a proxy in front of a server that is starting
                return True
            hint = f"; is the right key in {KEY_VARIABLE}?" if status in (401, 403) else ""
            raise UsageError(f"{self.url} refused the WebSocket with HTTP {status}{hint}") from None
        if isinstance(error, ssl.SSLCertVerificationError):
            raise UsageError(f"{self.url}: {error}") from None
        if isinstance(error, self._errors.ConnectionClosed) and error.sent and error.sent.code == 1009:
            raise RollwrightError(
                f"{self.url} sent a reply of more than {MAX_REPLY_BYTES >> 20} MiB"
            ) from None
        return isinstance(error, OSError | EOFError | self._errors.WebSocketException)


def _cut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):  # it is closed already
        connection.shutdown(socket.SHUT_RDWR)
