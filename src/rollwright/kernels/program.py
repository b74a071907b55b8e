"""Kernels, and programs: lists of their calls on fixed arrays, which run without returning to Python."""

from __future__ import annotations

import ctypes
import inspect
import math
import struct
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from rollwright.kernels import compiler
from rollwright.kernels.code import Code, Pointer, Target, Value

# What a kernel's parameters may be. Arrays are passed by address and read at each run; numbers are fixed.
Floats: TypeAlias = Pointer
Ints: TypeAlias = Pointer
Float: TypeAlias = Value
Double: TypeAlias = Value
Int: TypeAlias = Value
_ARRAYS = {"Floats": ("float", np.float32), "Ints": ("i64", np.int64)}
_NUMBERS = {"Float": ("float", "f4x"), "Double": ("double", "d"), "Int": ("i64", "q")}
_Function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)  # lets go of the GIL
_CACHE_LINE = 64
_compiling = threading.Lock()


@dataclass(frozen=True)
class Call:
    function: int
    arguments: int
    """The address of their record, 8 bytes for each."""
    owners: object
    """Keeps alive all that those addresses point into."""


class Kernel:
    """Decorates a function that writes a kernel. Calling it with arrays and numbers then gives a `Call`."""

    defined: ClassVar[list[Kernel]] = []

    def __init__(self, write: Callable[..., None]) -> None:
        self.name, self._write = write.__name__.strip("_") + "_kernel", write
        self._kinds = [each.annotation for each in inspect.signature(write).parameters.values()][1:]
        self._record = struct.Struct("".join("Q" if k in _ARRAYS else _NUMBERS[k][1] for k in self._kinds))
        self._addresses: dict[Target, int] = {}
        Kernel.defined.append(self)

    def __call__(self, *arguments: Any) -> Call:
        fields = list(arguments)
        for index, (kind, argument) in enumerate(zip(self._kinds, arguments, strict=True)):
            if kind in _ARRAYS:
                if argument.dtype != _ARRAYS[kind][1]:
                    raise TypeError(f"argument {index} of {self.name} is {argument.dtype}, not {kind}")
                fields[index] = argument.ctypes.data
        record = ctypes.create_string_buffer(self._record.pack(*fields))
        return Call(self.address(), ctypes.addressof(record), (record, arguments))

    def ir(self, target: Target) -> str:
        code = Code(target)
        record, parameters = Pointer(Value(code, "%arguments", "ptr"), "i64"), list[Value | Pointer]()
        for index, kind in enumerate(self._kinds):
            field = Pointer((record + index).address, "ptr" if kind in _ARRAYS else _NUMBERS[kind][0])[0]
            parameters.append(Pointer(field, _ARRAYS[kind][0]) if kind in _ARRAYS else field)
        self._write(code, *parameters)
        return code.text(self.name)

    def address(self) -> int:
        with _compiling:
            if (target := compiler.host()) not in self._addresses:
                self._addresses[target] = compiler.load(self.name, self.ir(target), target)
            return self._addresses[target]


def load_kernels() -> None:
    """Compile or load those of every imported module now, so that their first use is not timed with it."""
    for kernel in Kernel.defined:
        kernel.address()


def invoke(code: Code, call: Ints) -> Value:
    """Run the call whose two addresses are at `call`."""
    addresses = Pointer(call.address, "ptr")
    return code.value(f"call i64 {addresses[0].name}({addresses[1]})", "i64")


@Kernel
def _run(code: Code, calls: Ints, count: Int) -> None:
    for index in code.range(count):
        code.stop_if(invoke(code, calls + 2 * index) > 0)


def table_of(calls: Iterable[Call]) -> np.ndarray:
    return np.array([(call.function, call.arguments) for call in calls], np.int64)


class Program:
    """Runs its calls in order, on what their arrays hold at that time. `call` makes it part of another."""

    def __init__(self, calls: Iterable[Call]) -> None:
        calls = list(calls)
        run = _run(table_of(calls), len(calls))
        self.call = Call(run.function, run.arguments, (run, calls))
        self._function = _Function(run.function)

    def __call__(self) -> bool:
        """Return whether it ran to its end, with no kernel stopping it."""
        return not self._function(self.call.arguments)


def zeros(*shape: int) -> np.ndarray:
    """In float32, on cache lines of its own."""
    size, spare = math.prod(shape), _CACHE_LINE // 4
    memory = np.zeros(size + 2 * spare, np.float32)
    return memory[-memory.ctypes.data % _CACHE_LINE // 4 :][:size].reshape(shape)


def require_shape(shape: tuple[int, ...], *arrays: np.ndarray) -> None:
    """Of arrays without gaps. A kernel checks nothing, and would write past the end of any other."""
    for array in arrays:
        if array.shape != shape or not array.flags.c_contiguous:
            raise ValueError(f"expected a contiguous array of {shape}, got {array.shape} by {array.strides}")
