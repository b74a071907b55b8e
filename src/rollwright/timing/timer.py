"""The context manager and the decorator.

The open blocks of a thread or task are a chain of frames, `[timer, outer frame, node, start]`, whose
innermost is in a context variable. Setting it is the dearest step here, so only entering does: leaving
blanks the frame's timer, and whoever reads the chain next steps over blank frames.
"""

from __future__ import annotations

import functools
from contextvars import ContextVar
from time import perf_counter

from rollwright.timing.paths import FOLD_AT, MAX_PATHS, ROOT, TimerNode, observers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar, overload

    Function = TypeVar("Function", bound=Callable[..., Any])

_TOP: list[Any] = ["never blank", None, ROOT, 0.0]
_innermost = ContextVar("rollwright.timing", default=_TOP)
_get_frame, _set_frame = _innermost.get, _innermost.set


def _build(name: str) -> Timer:
    """Build the one timer of this name.

    Its methods are closures on a class of its own, which spares each `with` two bound methods. They take a
    spare argument for callers that pass the timer, as ExitStack does.
    """
    if not isinstance(name, str):
        raise TypeError(f"a timer's name must be text, got {name!r}")
    if not name or "/" in name:
        raise ValueError(f"a timer's name can't be empty or hold '/', got {name!r}; nest timers instead")

    def enter(_: object = None) -> Timer:
        outer = _get_frame()
        while outer[0] is None:
            outer = outer[1]
        try:
            node = outer[2].children[name]
        except KeyError:
            node = outer[2].child(name)
        _set_frame([_Observed(node, name) if observers else timer, outer, node, perf_counter()])
        return timer

    def leave(_kind: object, _error: object, _traceback: object, _: object = None) -> None:
        end = perf_counter()
        frame = _get_frame()
        while frame[0] is not timer:
            if frame[0] is not None:
                _leave_slowly(name, frame, end)
                return
            frame = frame[1]
        frame[0] = None
        recent = frame[2].recent  # Durations.add, without the call
        recent.append(end - frame[3])
        if len(recent) >= FOLD_AT:
            frame[2].fold()

    members = {
        "__slots__": (),
        "name": name,
        "__enter__": staticmethod(enter),
        "__exit__": staticmethod(leave),
    }
    timer: Timer = type.__call__(_OnePerName("Timer", (Timer,), members))
    return timer


class _Timers(dict[str, "Timer"]):
    def __missing__(self, name: str) -> Timer:
        if len(self) >= MAX_PATHS:
            self.clear()
        return self.setdefault(name, _build(name))


class _OnePerName(type):
    # Timers hold no state, so `Timer("x")` in a loop can be one look-up that never leaves C.
    if not TYPE_CHECKING:
        __call__ = _Timers().__getitem__


class Timer(metaclass=_OnePerName):
    """Times a `with` block under the path of the blocks around it. Reusable, re-entrant and thread-safe.

    A block counts when it ends, also by an exception. Each thread starts at the top level. An asyncio task
    starts under the block that created it, for as long as that block is open.
    """

    __slots__ = ()
    name: str

    if TYPE_CHECKING:

        def __init__(self, name: str, /) -> None: ...
        def __enter__(self) -> Timer: ...
        def __exit__(self, kind: object, error: object, traceback: object) -> None: ...

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:
            raise TypeError("Timer can't be subclassed; wrap it in a context manager of your own")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Timer, (self.name,)

    def __repr__(self) -> str:
        return f"Timer({self.name!r})"


class _Observed:
    """Stands for the timer in a frame that observers saw begin, which sends its exit down the slow path."""

    __slots__ = ("begun", "name")

    def __init__(self, node: TimerNode, name: str) -> None:
        self.name = name
        self.begun = [(observer, observer.begin(node)) for observer in observers]


def _leave_slowly(name: str, frame: list[Any], end: float) -> None:
    """End the timer's innermost block, and those left open inside it, such as a paused generator's."""
    ending = []
    while frame is not _TOP:
        if frame[0] is not None:
            ending.append(frame)
            if frame[0].name == name:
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
