"""GPU time for each timer, from CUDA events that are read once they have passed.

A kernel launch returns at once, so a host clock charges the GPU's work to whichever block waits next.
Synchronising in each timer would mend that and stall the loop; an event in the stream does neither.

A block's device time runs from when the stream reaches its start to when it reaches its end. So it includes
the stream's waits for the host, and leaves out other streams. The host waits for the device only in
`snapshot` and `reset`, on leaving `device_timing`, and past `MAX_UNREAD` blocks.
"""

from __future__ import annotations

import sys
import threading
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rollwright.timing.paths import TimerNode, observers

READ_EVERY = 64  # blocks
MAX_UNREAD = 4096  # a host this far ahead of the device waits, which bounds the pool


@contextmanager
def device_timing(nvtx: bool = False) -> Iterator[None]:
    """Also time each block on the current CUDA stream; with `nvtx`, name it for Nsight Systems too.

    This neither imports torch nor starts CUDA, which some simulators must do first. It measures from the
    moment that the program has done both.
    """
    if any(isinstance(observer, _DeviceClock) for observer in observers):
        raise RuntimeError("device timing is already on")
    clock = _DeviceClock(nvtx)
    observers.append(clock)
    try:
        yield
    finally:
        if clock in observers:  # not in a forked child
            observers.remove(clock)
            clock.flush()
    if clock.cuda is None:
        warnings.warn("no device time was measured: no timer ran while CUDA was in use", stacklevel=3)


def watch_gpu(*devices: str | None) -> None:
    """Time the first GPU among these torch devices. Naming `cuda:1` doesn't make it torch's current one."""
    for observer in observers:
        if isinstance(observer, _DeviceClock):
            observer.gpu = next((name for name in devices if name and name.startswith("cuda")), None)


class _DeviceClock:
    def __init__(self, nvtx: bool) -> None:
        self.cuda: Any = None
        self.gpu: str | None = None
        self._nvtx = nvtx
        self._lock = threading.RLock()
        self._pools: defaultdict[int, list[Any]] = defaultdict(list)  # an event belongs to one GPU for life
        self._unread: deque[tuple[TimerNode, int, Any, Any]] = deque()
        self._until_read = READ_EVERY

    def begin(self, node: TimerNode) -> tuple[Any, Any] | None:
        if self.cuda is None:
            cuda = getattr(sys.modules.get("torch"), "cuda", None)
            if cuda is None or not cuda.is_initialized():
                return None
            self.cuda = cuda
        if self.cuda.is_current_stream_capturing():  # an event recorded into a CUDA graph has no time
            return None
        if self._nvtx:
            self.cuda.nvtx.range_push(node.name)
        stream = self.cuda.current_stream(self.gpu)
        return stream, self._mark(stream)

    def end(self, node: TimerNode, begun: tuple[Any, Any] | None, start: float, end: float) -> None:
        if begun is None:
            return
        if self._nvtx:
            self.cuda.nvtx.range_pop()
        if self.cuda.is_current_stream_capturing():
            return
        stream, first = begun
        self._unread.append((node, stream.device_index, first, self._mark(stream)))
        self._until_read -= 1
        if self._until_read <= 0:
            self._until_read = READ_EVERY
            self._read(leave=MAX_UNREAD)

    def flush(self) -> None:
        try:
            self._read(leave=0)
        except RuntimeError as error:  # after a CUDA fault every call fails; the host's times still stand
            self._unread.clear()
            warnings.warn(f"the last device times could not be read: {error}", stacklevel=2)

    def _mark(self, stream: Any) -> Any:
        try:
            event = self._pools[stream.device_index].pop()
        except IndexError:
            event = self.cuda.Event(enable_timing=True)
        event.record(stream)
        return event

    def _read(self, leave: int) -> None:
        """Read the blocks that the device has passed, and wait for it while more than `leave` are unread."""
        with self._lock:
            while self._unread:
                node, gpu, first, last = block = self._unread.popleft()
                if len(self._unread) >= leave:
                    last.synchronize()
                elif not last.query():
                    self._unread.appendleft(block)
                    return
                node.device.add(max(first.elapsed_time(last), 0.0) / 1e3)
                self._pools[gpu] += (first, last)
