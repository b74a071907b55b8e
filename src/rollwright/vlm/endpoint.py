"""JSON over HTTP to a model's server, with patience for one that is busy or restarting."""

from __future__ import annotations

import json
import logging
import os
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

from rollwright.errors import UsageError
from rollwright.text import printable
from rollwright.vlm.backend import ModelError

KEY_VARIABLE = "ROLLWRIGHT_VLM_KEY"
MAX_REPLY_BYTES = 64 << 20
_BUSY = (408, 429, 502, 503, 504)
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 2.0
_LARGE_BYTES = 1 << 20  # nginx's default limit of a body
_log = logging.getLogger(__name__)


class Refused(ModelError):
    """The server won't take this request. `status` is None where no HTTP error said so."""

    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status


class _Unavailable(ModelError):
    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.wait_s = float(retry_after) if retry_after.isdecimal() else 0.0


class Endpoint:
    """A request changes nothing on the server, so it can be sent again."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/").removesuffix("/chat/completions")
        if not urlsplit(self.url).path:
            self.url += "/v1"
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise UsageError(f"{KEY_VARIABLE} may hold only printable ASCII")
        self._headers = {"Content-Type": "application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        # No other handler, so that neither a proxy nor a redirect gets the frames or the key.
        self._http = urllib.request.OpenerDirector()
        self._http.add_handler(urllib.request.HTTPHandler())
        self._http.add_handler(urllib.request.HTTPSHandler())
        self._has_answered = False  # until then, a refused connection more likely means a wrong address
        self._closed = threading.Event()

    def ask(self, url: str, body: dict[str, Any] | None, timeout_s: float) -> dict[str, Any]:
        """POST `body`, or GET. While the server is unavailable, try again until the time is nearly up."""
        data = None if body is None else json.dumps(body).encode()
        last_try = time.monotonic() + 0.9 * timeout_s  # early enough for its error to be the one reported
        pause_s = _FIRST_PAUSE_S
        while True:
            try:
                return self._send(url, data, timeout_s)
            except _Unavailable as error:
                if pause_s == _FIRST_PAUSE_S:
                    _log.warning("%s; trying for up to %g s", printable(str(error)), timeout_s)
                left_s = last_try - time.monotonic()
                if left_s <= 0 or self._closed.wait(min(max(pause_s, error.wait_s), left_s)):
                    raise ModelError(f"{error}; gave up within {timeout_s:g} s (timeout_s)") from None
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def close(self) -> None:
        self._closed.set()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around code that picks a reply apart."""
        try:
            yield
        except UsageError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, StopIteration, RecursionError) as error:
            raise ModelError(
                f"the reply from {self.url} is not of the expected form: {error!r:.200}"
            ) from error

    def _send(self, url: str, data: bytes | None, timeout_s: float) -> dict[str, Any]:
        try:
            with self._http.open(
                urllib.request.Request(url, data, self._headers), timeout=timeout_s
            ) as response:
                content = response.read(MAX_REPLY_BYTES + 1)
        except (OSError, ValueError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            problem = f"no reply from {url}: {cause}"
            if not (self._has_answered and isinstance(cause, ConnectionError)):
                raise ModelError(problem) from error
            # A server may hang up on a body that is over its limit, before we can read its answer.
            if len(data or b"") > _LARGE_BYTES and not isinstance(cause, ConnectionRefusedError):
                raise Refused(problem, None) from error
            raise _Unavailable(problem) from error
        self._has_answered = True
        if len(content) > MAX_REPLY_BYTES:
            raise ModelError(f"the reply from {url} is over {MAX_REPLY_BYTES >> 20} MiB")
        if response.status != 200:
            problem = f"{url} answered {response.status}: {content[:500].decode(errors='replace').strip()}"
            if response.status in _BUSY:
                raise _Unavailable(problem, response.headers.get("Retry-After", ""))
            hint = f"; the key is read from {KEY_VARIABLE}" if response.status in (401, 403) else ""
            raise Refused(problem + hint, response.status)
        with self.reading():
            return dict(json.loads(content))
