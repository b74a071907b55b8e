"""The matrix product, and the copies that feed it."""

from __future__ import annotations

import numpy as np

from rollwright.kernels import compiler
from rollwright.kernels.code import Code, Pointer, Span, Value, Variable
from rollwright.kernels.program import Call, Floats, Int, Ints, Kernel, require_shape, zeros

_PANEL_FLOATS = 4096  # half of a first-level cache
_BLOCK_ROWS = 264  # of the left factor, which stay in a second-level cache
_HEIGHTS = (6, 4, 2, 1)  # the rows of a tile, whose sums stay in registers


def product(a: np.ndarray, b: np.ndarray, out: np.ndarray, plus: np.ndarray | None = None) -> list[Call]:
    """out = a @ b + plus. Any may be a slice or a transpose. `plus` broadcasts, and may be `out`."""
    (rows, depth), columns = a.shape, b.shape[1]
    if len(b) != depth or out.shape != (rows, columns):
        raise ValueError(f"can't multiply {a.shape} by {b.shape} into {out.shape}")
    plus = None if plus is None else np.broadcast_to(plus, out.shape)
    narrow = columns < min(rows, compiler.host().lanes)  # it would leave lanes empty
    if not narrow and _has_whole_rows(out):
        return _by_rows(a, b, out, plus)
    turned = out.T if _has_whole_rows(out.T) else zeros(columns, rows)
    calls = _by_rows(b.T, a.T, turned, None if plus is None else plus.T)
    return calls if _has_whole_rows(out.T) else calls + copy(turned.T, out)


def copy(source: np.ndarray, out: np.ndarray) -> list[Call]:
    """out[:, :] = source, with any strides."""
    if source.dtype != np.float32:
        raise TypeError(f"the source of a copy is {source.dtype}, not Floats")
    source = np.broadcast_to(source, out.shape)
    if out.shape[0] > out.shape[1]:
        source, out = source.T, out.T
    address, in_order = np.array([source.ctypes.data]), (np.arange(len(out)), np.zeros(1, np.int64))
    call = _take(address, *_strides(source), *in_order, out, *_strides(out), *out.shape)
    return [Call(call.function, call.arguments, (call, source))]


def take(source: np.ndarray, order: np.ndarray, position: np.ndarray, out: np.ndarray) -> list[Call]:
    """out[:, :] = table[order[position:][: len(out)]], for a contiguous table of `out`'s width.

    `source` and `position` are (1,) int64s that are read at each run. The first holds the table's address.
    """
    require_shape((1,), source, position)
    return [_take(source, out.shape[1], 1, order, position, out, *_strides(out), *out.shape)]


def _by_rows(a: np.ndarray, b: np.ndarray, out: np.ndarray, plus: np.ndarray | None) -> list[Call]:
    calls: list[Call] = []
    if plus is None:
        plus = np.broadcast_to(zeros(out.shape[1]), out.shape)
    elif not _has_whole_rows(plus):
        calls, plus = copy(plus, out), out
    for top in range(0, len(a), _BLOCK_ROWS):
        part, added, into = (matrix[top : top + _BLOCK_ROWS] for matrix in (a, plus, out))
        factors, sizes = (part, *_strides(a), b, *_strides(b)), (*into.shape, len(b))
        calls.append(_product(*factors, added, _strides(plus)[0], into, _strides(out)[0], *sizes))
    return calls


def _strides(matrix: np.ndarray) -> tuple[int, int]:
    return matrix.strides[0] // matrix.itemsize, matrix.strides[1] // matrix.itemsize


def _has_whole_rows(matrix: np.ndarray) -> bool:
    return matrix.shape[1] == 1 or _strides(matrix)[1] == 1


@Kernel
def _product(
    code: Code,
    a: Floats,
    a_row: Int,
    a_step: Int,
    b: Floats,
    b_step: Int,
    b_column: Int,
    plus: Floats,
    plus_row: Int,
    out: Floats,
    out_row: Int,
    rows: Int,
    columns: Int,
    depth: Int,
) -> None:
    """A panel of b's columns is copied to where it stays in the cache, and meets each tile of a's rows."""
    registers = code.target.registers // 8
    most = max(_PANEL_FLOATS // (registers * code.lanes), 128)
    panel = code.stack("float", most * registers * code.lanes)
    for part in code.range((depth.at_least(1) + (most - 1)) / most):
        first, is_first = part * most, part.equals(0)
        steps = (depth - first).at_most(most)
        so_far = Pointer(code.where(is_first, plus.address, out.address), "float")
        so_far_row = code.where(is_first, plus_row, out_row)
        for span in code.spans(columns, registers):
            _pack(code, b + first * b_step, b_step, b_column, steps, span, columns, panel)
            row = code.counter()
            for height in _HEIGHTS:
                for top in code.blocks(row, rows, height):
                    sums = [Variable((so_far + (top + n) * so_far_row)[span]) for n in range(height)]
                    for step in code.range(steps):
                        of_a = a + top * a_row + (first + step) * a_step
                        of_b = panel[Span(step * span.lanes, span.lanes)]
                        for n, total in enumerate(sums):
                            total.value += of_a[n * a_row] * of_b
                    for n, total in enumerate(sums):
                        (out + (top + n) * out_row)[span] = total.value


def _pack(
    code: Code, b: Pointer, b_step: Int, b_column: Int, steps: Int, span: Span, columns: Int, panel: Pointer
) -> None:
    """panel = b[:steps, span], with zeros past b's last column."""
    done, lanes = code.counter(), span.lanes
    with code.when(b_column.equals(1)):
        for step in code.blocks(done, steps, 1):
            panel[Span(step * lanes, lanes)] = (b + step * b_step)[span]
    b += b_column * span.start
    if span.mask is None:
        with code.when(b_step.equals(1)):
            for step in code.blocks(done, steps, 4):
                for left in range(0, lanes, code.lanes):
                    fours = [(b + (left + n) * b_column)[Span(step, 4)] for n in range(code.lanes)]
                    for n, vector in enumerate(_transposed(fours)):
                        panel[Span((step + n) * lanes + left, code.lanes)] = vector
    for step in code.blocks(done, steps, 1):
        panel[Span(step * lanes, lanes)] = 0
        for column in code.range((columns - span.start).at_most(lanes)):
            panel[step * lanes + column] = b[step * b_step + column * b_column]


def _transposed(fours: list[Value]) -> list[Value]:
    """n vectors of 4 as 4 vectors of n. No number leaves its group of 4 lanes, which would be slower."""
    count = len(fours)

    def joined(parts: list[Value]) -> Value:
        if half := len(parts) // 2:
            return joined(parts[:half]).shuffled(range(8 * half), joined(parts[half:]))
        return parts[0]

    def mixed(first: Value, second: Value, *pattern: int) -> Value:
        lanes = [group + n % 4 + n // 4 * count for group in range(0, count, 4) for n in pattern]
        return first.shuffled(lanes, second)

    rows = [joined(fours[n::4]) for n in range(4)]
    pairs = [[mixed(rows[n], rows[n + 1], k, k + 4, k + 1, k + 5) for n in (0, 2)] for k in (0, 2)]
    return [mixed(upper, lower, k, k + 1, k + 4, k + 5) for upper, lower in pairs for k in (0, 2)]


@Kernel
def _take(
    code: Code,
    source: Ints,
    source_row: Int,
    source_column: Int,
    order: Ints,
    position: Ints,
    out: Floats,
    out_row: Int,
    out_column: Int,
    rows: Int,
    columns: Int,
) -> None:
    table, order = Pointer(Pointer(source.address, "ptr")[0], "float"), order + position[0]
    for row in code.range(rows):
        taken, into, done = table + order[row] * source_row, out + row * out_row, code.counter()
        with code.when(source_column.equals(1) & out_column.equals(1)):
            for start in code.blocks(done, columns, 4):
                into[Span(start, 4)] = taken[Span(start, 4)]
        for column in code.blocks(done, columns, 1):
            into[column * out_column] = taken[column * source_column]
