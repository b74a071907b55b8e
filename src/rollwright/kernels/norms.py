"""RMS norm, forward and backward. Arrays are (rows, features)."""

from __future__ import annotations

import numpy as np

from rollwright.kernels.code import Code, Value
from rollwright.kernels.program import Call, Float, Floats, Int, Kernel, require_shape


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
def _rms_norm(
    code: Code, x: Floats, out: Floats, scales: Floats, rows: Int, columns: Int, epsilon: Float
) -> None:
    for row in code.range(rows):
        own = x + row * columns
        scales[row] = scale = 1 / (_mean_square(code, own, columns) + epsilon).sqrt()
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


def _mean_square(code: Code, row: Floats, columns: Int) -> Value:
    return code.sum(columns, lambda span: row[span].square()) / columns
