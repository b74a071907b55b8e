"""Python that writes LLVM's IR: each operator on a `Value` adds an instruction to its `Code`.

A loop of `Code` runs its Python body once, to write it. A plain Python loop is thus unrolled.
Arithmetic keeps its order and its NaNs, so a kernel gives the same bits every time.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

Operand: TypeAlias = "Value | float"
_SUFFIXES = {"float": "f32", "double": "f64"}


@dataclass(frozen=True)
class Target:
    """A processor, as LLVM names it."""

    triple: str
    cpu: str
    features: str
    lanes: int
    """The floats in a vector register."""
    registers: int


@dataclass(frozen=True)
class Value:
    """A number, or a vector of `lanes` numbers. Numbers spread to the vectors that they meet."""

    code: Code
    name: str
    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("this value is known only when the kernel runs: use `when` or `where`")

    @property
    def type(self) -> str:
        return _type(self.element, self.lanes)

    def apply(self, on_floats: str, on_ints: str, other: Operand, element: str | None = None) -> Value:
        left, right = self.code.alike(self, other)
        operation = on_floats if left.element in _SUFFIXES else on_ints
        return self.code.value(f"{operation} {left}, {right.name}", element or left.element, left.lanes)

    def cast(self, operation: str, element: str) -> Value:
        return self.code.value(f"{operation} {self} to {_type(element, self.lanes)}", element, self.lanes)

    def __add__(self, other: Operand) -> Value:
        return self.apply("fadd contract", "add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("fsub contract", "sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply("fmul contract", "mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("fdiv", "sdiv", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Value:
        return self.code.alike(self, other)[1] - self

    def __rtruediv__(self, other: float) -> Value:
        return self.code.alike(self, other)[1] / self

    def __neg__(self) -> Value:
        return self * -1

    def __and__(self, other: Operand) -> Value:
        return self.apply("", "and", other)

    def __lshift__(self, bits: int) -> Value:
        return self.apply("", "shl", bits)

    def __rshift__(self, bits: int) -> Value:
        return self.apply("", "ashr", bits)

    def __lt__(self, other: Operand) -> Value:
        return self.apply("fcmp olt", "icmp slt", other, "i1")

    def __gt__(self, other: Operand) -> Value:
        return self.apply("fcmp ogt", "icmp sgt", other, "i1")

    def equals(self, other: Operand) -> Value:
        return self.apply("fcmp oeq", "icmp eq", other, "i1")

    def __abs__(self) -> Value:
        return self.code.call(f"llvm.fabs.{self._suffix}", [self], self.element, self.lanes)

    def square(self) -> Value:
        return self * self

    def sqrt(self) -> Value:
        return self.code.call(f"llvm.sqrt.{self._suffix}", [self], self.element, self.lanes)

    def at_least(self, bound: Operand) -> Value:
        """A NaN stays, as in `at_most`."""
        return self.code.where(self < bound, bound, self)

    def at_most(self, bound: Operand) -> Value:
        return self.code.where(self > bound, bound, self)

    def shuffled(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Those lanes of this vector with `other` behind it."""
        order = ", ".join(f"i32 {lane}" for lane in lanes)
        text = f"shufflevector {self}, {self if other is None else other}, <{len(lanes)} x i32> <{order}>"
        return self.code.value(text, self.element, len(lanes))

    def sum(self) -> Value:
        if (half := self.lanes // 2) > 1:
            return (self.shuffled(range(half)) + self.shuffled(range(half, self.lanes))).sum()
        low, high = (self.code.value(f"extractelement {self}, i32 {lane}", self.element) for lane in (0, 1))
        return low + high

    @property
    def _suffix(self) -> str:
        return (f"v{self.lanes}" if self.lanes > 1 else "") + _SUFFIXES[self.element]


@dataclass(frozen=True)
class Span:
    """A vector's worth of indices. The last of an array has a `mask` of those that exist."""

    start: Operand
    lanes: int
    mask: Value | None = None

    def only(self, vector: Value) -> Value:
        """With zeros past the end."""
        return vector if self.mask is None else vector.code.where(self.mask, vector, 0)


@dataclass(frozen=True)
class Pointer:
    """An array. An index reads or writes a number, and a `Span` a vector."""

    address: Value
    element: str

    def __add__(self, offset: Operand) -> Pointer:
        code = self.address.code
        text = f"getelementptr {self.element}, {self.address}, {code.typed(offset, 'i64')}"
        return Pointer(code.value(text, "ptr"), self.element)

    def __getitem__(self, index: Operand | Span) -> Value:
        code, span = self.address.code, index if isinstance(index, Span) else Span(index, 1)
        at, element, lanes = (self + span.start).address, self.element, span.lanes
        if span.mask is None:
            return code.value(f"load {_type(element, lanes)}, {at}, align 4", element, lanes)
        arguments = [at, code.typed(4, "i32"), span.mask, code.typed(0, element, lanes)]
        return code.call(f"llvm.masked.load.v{lanes}f32.p0", arguments, element, lanes)

    def __setitem__(self, index: Operand | Span, stored: Operand) -> None:
        code, span = self.address.code, index if isinstance(index, Span) else Span(index, 1)
        at, value = (self + span.start).address, code.typed(stored, self.element, span.lanes)
        if span.mask is None:  # volatile, or LLVM may turn it into a masked store, which is slow on AMD
            code.write(f"store volatile {value}, {at}, align 4")
        else:
            code.call(f"llvm.masked.store.v{span.lanes}f32.p0", [value, at, code.typed(4, "i32"), span.mask])


class Variable:
    """A value that a loop or a branch changes."""

    def __init__(self, first: Value) -> None:
        self._first, self._place = first, first.code.stack(first.type, 1).address
        self.value = first

    @property
    def value(self) -> Value:
        first = self._first
        return first.code.value(f"load {first.type}, {self._place}", first.element, first.lanes)

    @value.setter
    def value(self, value: Value) -> None:
        value.code.write(f"store {value}, {self._place}")


class Code:
    """One function, `i64 (ptr %arguments)`. It returns 0 unless it stops its program."""

    def __init__(self, target: Target) -> None:
        self.target, self.lanes = target, target.lanes
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}

    def text(self, name: str) -> str:
        head = f"define i64 @{name}(ptr %arguments) nounwind {{"
        return "\n".join([head, *self._stack, *self._lines, "ret i64 0", "}", *self._declarations])

    def write(self, line: str) -> None:
        self._lines.append(line)

    def value(self, instruction: str, element: str, lanes: int = 1) -> Value:
        name = f"%v{len(self._lines)}"
        self.write(f"{name} = {instruction}")
        return Value(self, name, element, lanes)

    def call(self, name: str, arguments: Sequence[Value], element: str = "void", lanes: int = 1) -> Value:
        function = f"{_type(element, lanes)} @{name}"
        self._declarations[f"declare {function}({', '.join(value.type for value in arguments)})"] = None
        instruction = f"call {function}({', '.join(map(str, arguments))})"
        if element != "void":
            return self.value(instruction, element, lanes)
        self.write(instruction)
        return Value(self, "", element)

    def stack(self, element: str, count: int) -> Pointer:
        name = f"%s{len(self._stack)}"
        self._stack.append(f"{name} = alloca [{count} x {element}], align 64")
        return Pointer(Value(self, name, "ptr"), element)

    def typed(self, number: Operand, element: str, lanes: int = 1) -> Value:
        """Spread to so many lanes. A Python number, or an integer, also takes that type."""
        if not isinstance(number, Value):
            number = Value(self, _literal(number, element), element)
        elif number.element == "i64" and element in _SUFFIXES:
            number = number.cast("sitofp", element)
        if number.lanes == lanes:
            return number
        first = self.value(f"insertelement {_type(element, lanes)} poison, {number}, i32 0", element, lanes)
        return first.shuffled([0] * lanes)

    def alike(self, *operands: Operand) -> list[Value]:
        values = [operand for operand in operands if isinstance(operand, Value)]
        element = next((value for value in values if value.element in _SUFFIXES), values[0]).element
        return [self.typed(operand, element, max(value.lanes for value in values)) for operand in operands]

    def where(self, condition: Value, yes: Operand, no: Operand) -> Value:
        yes, no = (self.typed(v, v.element, max(v.lanes, condition.lanes)) for v in self.alike(yes, no))
        return self.value(f"select {condition}, {yes}, {no}", yes.element, yes.lanes)

    def zeros(self, lanes: int | None = None) -> Variable:
        return Variable(self.typed(0, "float", lanes or self.lanes))

    def counter(self, first: Operand = 0) -> Variable:
        return Variable(self.typed(first, "i64"))

    def stop_if(self, condition: Value) -> None:
        with self.when(condition):
            self.write("ret i64 1")
            self.write(f"unreached{len(self._lines)}:")

    @contextlib.contextmanager
    def when(self, condition: Value, then: str | None = None) -> Iterator[None]:
        """Write a block that runs if the condition holds. It goes on below, or at the label `then`."""
        body, end = f"body{len(self._lines)}", f"end{len(self._lines)}"
        self.write(f"br {condition}, label %{body}, label %{end}\n{body}:")
        yield
        self.write(f"br label %{then or end}\n{end}:")

    def _label(self) -> str:
        name = f"top{len(self._lines)}"
        self.write(f"br label %{name}\n{name}:")
        return name

    def blocks(self, position: Variable, stop: Operand, size: int) -> Iterator[Value]:
        """Loop over the starts of the whole blocks that fit before `stop`. `position` is left behind them."""
        top, start = self._label(), position.value
        with self.when(start + (size - 1) < stop, then=top):
            yield start
            position.value = start + size

    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[Value]:
        """Loop over 0, 1, ..."""
        turns, top = self.counter(), self._label()
        with self.when(condition(), then=top):
            yield turns.value
            turns.value += 1

    def range(self, stop: Operand) -> Iterator[Value]:
        return self.blocks(self.counter(), stop, 1)

    def spans(self, count: Value, registers: int = 1) -> Iterator[Span]:
        """Loop over `count` floats: so many registers at a time, then one, then what is left."""
        position = self.counter()
        for lanes in dict.fromkeys((registers * self.lanes, self.lanes)):
            for start in self.blocks(position, count, lanes):
                yield Span(start, lanes)
        start = position.value
        with self.when(start < count):
            lane = Value(self, f"<{', '.join(f'i32 {n}' for n in range(self.lanes))}>", "i32", self.lanes)
            yield Span(start, self.lanes, lane < (count - start).cast("trunc", "i32"))

    def sum(self, count: Value, term: Callable[[Span], Value]) -> Value:
        """Of `term` over the spans of `count` floats."""
        totals = {lanes: self.zeros(lanes) for lanes in (4 * self.lanes, self.lanes)}
        for span in self.spans(count, 4):
            totals[span.lanes].value += span.only(term(span))
        wide, narrow = (total.value.sum() for total in totals.values())
        return wide + narrow


def _type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _literal(number: float, element: str) -> str:
    if element not in _SUFFIXES:
        return str(int(number))
    return "0x" + struct.pack(">d", np.float32(number) if element == "float" else number).hex()
