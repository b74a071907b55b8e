"""Calls with a deadline, to code that may never return."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from rollwright.vlm.backend import ModelError

Result = TypeVar("Result")


class DeadlineCaller:
    """Runs one call at a time in a thread of its own. A call that overruns is left behind with its thread."""

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._calls: SimpleQueue | None = None
        self._reply: SimpleQueue = SimpleQueue()
        self._lock = threading.Lock()
        self._closed = False

    def __call__(self, function: Callable[[], Result]) -> Result:
        """Raises what the function does, TimeoutError, or CancelledError once closed."""
        with self._lock:
            if self._closed:
                raise CancelledError
            if self._calls is None:
                self._calls = SimpleQueue()
                threading.Thread(target=_serve, args=[self._calls], name="vlm-call", daemon=True).start()
            reply = self._reply = SimpleQueue()
            self._calls.put((function, reply))
        try:
            result, error = reply.get(timeout=self.timeout_s)
        except Empty:
            with self._lock:
                self._dismiss()
            raise TimeoutError(f"no reply within {self.timeout_s:g} s (timeout_s)") from None
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        """End the wait for any call. Any thread may do this."""
        with self._lock:
            self._closed = True
            self._reply.put((None, CancelledError()))
            self._dismiss()

    def _dismiss(self) -> None:
        if self._calls is not None:
            self._calls.put(None)
            self._calls = None


def _serve(calls: SimpleQueue[Any]) -> None:
    for function, reply in iter(calls.get, None):
        try:
            reply.put((function(), None))
        except Exception as error:
            reply.put((None, error))
        except BaseException as error:  # sys.exit() in a user's function
            reply.put((None, ModelError(f"the function raised {error!r}")))
