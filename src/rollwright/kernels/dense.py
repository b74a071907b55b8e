"""Dense layers and their activations, forward and backward. Arrays are (rows, features)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rollwright.kernels.code import Code, Value
from rollwright.kernels.functions import exp, tanh
from rollwright.kernels.product import product
from rollwright.kernels.program import Call, Floats, Int, Kernel, require_shape

# Each function, and the slope by its input from its result y and the slope by that.
_ACTIVATIONS: dict[str, tuple[Callable[[Value], Value], Callable[[Value, Value], Value]]] = {
    "tanh": (tanh, lambda y, slope: (1 - y * y) * slope),
    "relu": (lambda x: x.at_least(0), lambda y, slope: y.code.where(y > 0, slope, y * 0)),
    "elu": (lambda x: x.code.where(x > 0, x, exp(x) - 1), lambda y, slope: (y.at_most(0) + 1) * slope),
}


def dense(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, out: np.ndarray, activation: str | None = None
) -> list[Call]:
    """out = activation(x @ weight + bias)"""
    return product(x, weight, out, bias) + (activate(out, activation) if activation else [])


def dense_backward(
    x: np.ndarray,
    weight: np.ndarray,
    of_out: np.ndarray,
    of_x: np.ndarray | None = None,
    of_weight: np.ndarray | None = None,
    of_bias: np.ndarray | None = None,
) -> list[Call]:
    """From a loss's slopes by `x @ weight + bias`, write those that are asked for."""
    calls = [] if of_weight is None else product(x.T, of_out, of_weight)
    if of_bias is not None and of_out.flags.c_contiguous and len(of_bias) > 1:
        require_shape(of_out.shape[1:], of_bias)
        calls.append(_column_sums(of_out, of_bias, *of_out.shape))
    elif of_bias is not None:
        calls += product(np.ones((1, len(x)), np.float32), of_out, of_bias[None])
    return calls if of_x is None else calls + product(of_out, weight.T, of_x)


def activate(x: np.ndarray, activation: str) -> list[Call]:
    """In place."""
    require_shape(x.shape, x)
    return [_activate(x, x.size, list(_ACTIVATIONS).index(activation))]


def activate_backward(y: np.ndarray, slopes: np.ndarray, activation: str) -> list[Call]:
    """Turn the slopes by the activation's result `y` into those by its input, in place."""
    require_shape(y.shape, y, slopes)
    return [_activate_backward(y, slopes, y.size, list(_ACTIVATIONS).index(activation))]


@Kernel
def _activate(code: Code, x: Floats, count: Int, kind: Int) -> None:
    for index, (function, _) in enumerate(_ACTIVATIONS.values()):
        with code.when(kind.equals(index)):
            for span in code.spans(count, 2):
                x[span] = function(x[span])


@Kernel
def _activate_backward(code: Code, y: Floats, slopes: Floats, count: Int, kind: Int) -> None:
    for index, (_, backward) in enumerate(_ACTIVATIONS.values()):
        with code.when(kind.equals(index)):
            for span in code.spans(count, 2):
                slopes[span] = backward(y[span], slopes[span])


@Kernel
def _column_sums(code: Code, matrix: Floats, out: Floats, rows: Int, columns: Int) -> None:
    for span in code.spans(columns, 8):
        total = code.zeros(span.lanes)
        for row in code.range(rows):
            total.value += (matrix + row * columns)[span]
        out[span] = total.value
