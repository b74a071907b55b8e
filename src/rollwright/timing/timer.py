"""The context manager and the decorator.

The open blocks of a thread or task are a chain of frames, `[timer, outer frame, node, start]`, whose
innermost is in a context variable. Setting it is the dearest step here, so only entering does: leaving
blanks the frame's timer, and whoever reads the chain next steps over blank frames.
"""

from __future__ import annotations

import functools
from contextvars import ContextVar
from time import perf_counter

from rollwright.timing.paths import FOLD_AT, ROOT, Node, observers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar, overload

    Function = TypeVar("Function", bound=Callable[..., Any])

_TOP: list[Any] = ["never blank", None, ROOT, 0.0]
_innermost = ContextVar("rollwright.timing", default=_TOP)
_get_frame, _set_frame = _innermost.get, _innermost.set


@functools.lru_cache(maxsize=4096)
def _timer_named(name: str) -> Timer:
    return type.__call__(Timer, name)


class _OnePerName(type):
    # Timers hold no state, so `Timer("x")` in a loop can be one look-up that never leaves C.
    if not TYPE_CHECKING:
        __call__ = staticmethod(_timer_named)


class Timer(metaclass=_OnePerName):
    """Times a `with` block under the path of the blocks around it. Reusable, re-entrant and thread-safe."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a timer's name must be text, got {name!r}")
        if not name or "/" in name:
            raise ValueError(f"a timer's name can't be empty or hold '/', got {name!r}; nest timers instead")
        self.name = name

    def __enter__(self) -> Timer:
        outer = _get_frame()
        while outer[0] is None:
            outer = outer[1]
        try:
            node = outer[2].children[self.name]
        except KeyError:
            node = outer[2].child(self.name)
        if observers:
            _set_frame([_Observed(node, self.name), outer, node, perf_counter()])
        else:
            _set_frame([self, outer, node, perf_counter()])
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        end = perf_counter()
        frame = _get_frame()
        while frame[0] is None:
            frame = frame[1]
        if frame[0] is not self:
            _leave(self, frame, end)
            return
        frame[0] = None
        recent = frame[2].recent  # Durations.add, without the call
        recent.append(end - frame[3])
        if len(recent) >= FOLD_AT:
            frame[2].fold()

    def __init_subclass__(cls) -> None:
        raise TypeError("Timer can't be subclassed; wrap it in a context manager of your own")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Timer, (self.name,)

    def __repr__(self) -> str:
        return f"Timer({self.name!r})"


class _Observed:
    """Stands for the timer in a frame that observers saw begin, which sends its exit down the slow path."""

    __slots__ = ("begun", "name")

    def __init__(self, node: Node, name: str) -> None:
        self.name = name
        self.begun = [(observer, observer.begin(node)) for observer in observers]


def _leave(timer: Timer, frame: list[Any], end: float) -> None:
    """End the timer's innermost block, and those left open inside it, such as a paused generator's."""
    ending = []
    while frame is not _TOP:
        if frame[0] is not None:
            ending.append(frame)
            if frame[0].name == timer.name:
                break
        frame = frame[1]
    else:
        return  # it ended with the block around it
    for frame in ending:
        owner, _, node, start = frame
        frame[0] = None
        node.add(end - start)
        if type(owner) is _Observed:
            for observer, begun in owner.begun:
                observer.end(node, begun, start, end)


def record(name: str, seconds: float) -> None:
    """Add a duration that was measured elsewhere, as if a timer had run inside the open one."""
    if not 0 <= seconds < 1e9:
        raise ValueError(f"expected a duration from 0 to 1e9 seconds for {name!r}, got {seconds!r}")
    outer = _get_frame()
    while outer[0] is None:
        outer = outer[1]
    outer[2].child(Timer(name).name).add(float(seconds))


if TYPE_CHECKING:

    @overload
    def timed(name: Function) -> Function: ...
    @overload
    def timed(name: str | None = None) -> Callable[[Function], Function]: ...


def timed(name: Any = None) -> Any:
    """Time each call: `@timed` under the function's own name, `@timed("x")` under another."""
    if callable(name):
        return _wrap(name, None)
    return functools.partial(_wrap, timer=None if name is None else Timer(name))


def _wrap(function: Any, timer: Timer | None) -> Any:
    import inspect

    if isinstance(function, staticmethod | classmethod):
        return type(function)(_wrap(function.__func__, timer))
    own_name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"calling the generator {own_name} runs none of it; put a Timer around the work inside"
        )
    block = timer or Timer(own_name)

    def call(*args: Any, **kwargs: Any) -> Any:
        with block:
            return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with block:
            return await function(*args, **kwargs)

    return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
