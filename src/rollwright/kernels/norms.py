"""Layer norm and RMS norm, forward and backward. Arrays are (rows, features)."""

from __future__ import annotations

import numpy as np

from rollwright.kernels.code import Code, Operand, Value
from rollwright.kernels.program import Call, Float, Floats, Int, Kernel, require_shape, zeros


def layer_norm(
    x: np.ndarray,
    gain: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
    scales: np.ndarray,
    epsilon: float = 1e-5,
) -> list[Call]:
    """Normalise `x` in place, and write out = x * gain + bias. `scales` (rows,) gets each 1 / deviation."""
    require_shape(x.shape, x, out)
    require_shape(x.shape[1:], gain, bias)
    require_shape(x.shape[:1], scales)
    return [_layer_norm(x, gain, bias, out, scales, *x.shape, epsilon)]


def layer_norm_backward(
    x: np.ndarray,
    gain: np.ndarray,
    scales: np.ndarray,
    slopes: np.ndarray,
    of_gain: np.ndarray | None = None,
    of_bias: np.ndarray | None = None,
) -> list[Call]:
    """Turn the slopes by `out` into those by the input, in place. `x` and `scales` are the forward's."""
    sums = [zeros(len(gain)) if wanted is None else wanted for wanted in (of_gain, of_bias)]
    require_shape(x.shape, x, slopes)
    require_shape(x.shape[1:], gain, *sums)
    require_shape(x.shape[:1], scales)
    return [_layer_norm_backward(x, gain, scales, slopes, *sums, *x.shape)]


def rms_norm(x: np.ndarray, out: np.ndarray, scales: np.ndarray, epsilon: float = 1e-5) -> list[Call]:
    """out = x * scales[:, None], where `scales` gets 1 / each row's root mean square. It has no gain."""
    require_shape(x.shape, x, out)
    require_shape(x.shape[:1], scales)
    return [_rms_norm(x, out, scales, *x.shape, epsilon)]


def rms_norm_backward(x: np.ndarray, scales: np.ndarray, slopes: np.ndarray) -> list[Call]:
    """Turn the slopes by `out` into those by `x`, in place."""
    require_shape(x.shape, x, slopes)
    require_shape(x.shape[:1], scales)
    return [_rms_norm_backward(x, scales, slopes, *x.shape)]


@Kernel
def _layer_norm(
    code: Code,
    x: Floats,
    gain: Floats,
    bias: Floats,
    out: Floats,
    scales: Floats,
    rows: Int,
    columns: Int,
    epsilon: Float,
) -> None:
    for row in code.range(rows):
        own = x + row * columns
        mean = code.sum(columns, own.__getitem__) / columns
        scales[row] = scale = 1 / (_mean_square(code, own, mean, columns) + epsilon).sqrt()
        for span in code.spans(columns):
            own[span] = normal = (own[span] - mean) * scale
            (out + row * columns)[span] = normal * gain[span] + bias[span]


@Kernel
def _layer_norm_backward(
    code: Code,
    x: Floats,
    gain: Floats,
    scales: Floats,
    slopes: Floats,
    of_gain: Floats,
    of_bias: Floats,
    rows: Int,
    columns: Int,
) -> None:
    for span in code.spans(columns):
        of_gain[span] = of_bias[span] = 0
    for row in code.range(rows):
        normal, own, total, along = x + row * columns, slopes + row * columns, code.zeros(), code.zeros()
        for span in code.spans(columns):
            slope, value = own[span], normal[span]
            of_gain[span] += slope * value
            of_bias[span] += slope
            own[span] = slope = slope * gain[span]
            total.value += slope
            along.value += slope * value
        mean, mean_along, scale = total.value.sum() / columns, along.value.sum() / columns, scales[row]
        for span in code.spans(columns):
            own[span] = (own[span] - mean - normal[span] * mean_along) * scale


@Kernel
def _rms_norm(
    code: Code, x: Floats, out: Floats, scales: Floats, rows: Int, columns: Int, epsilon: Float
) -> None:
    for row in code.range(rows):
        own = x + row * columns
        scales[row] = scale = 1 / (_mean_square(code, own, 0, columns) + epsilon).sqrt()
        for span in code.spans(columns):
            (out + row * columns)[span] = own[span] * scale


@Kernel
def _rms_norm_backward(
    code: Code, x: Floats, scales: Floats, slopes: Floats, rows: Int, columns: Int
) -> None:
    for row in code.range(rows):
        values, own, scale, along = x + row * columns, slopes + row * columns, scales[row], code.zeros()
        for span in code.spans(columns):
            along.value += own[span] * values[span]
        share = along.value.sum() * scale.square() / columns
        for span in code.spans(columns):
            own[span] = (own[span] - values[span] * share) * scale


def _mean_square(code: Code, row: Floats, centre: Operand, columns: Int) -> Value:
    return code.sum(columns, lambda span: (row[span] - centre).square()) / columns
