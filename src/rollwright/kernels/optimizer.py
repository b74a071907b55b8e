"""Adam and a gradient's norm, on flat arrays."""

from __future__ import annotations

import numpy as np

from rollwright.kernels.code import Code, Value, Variable
from rollwright.kernels.program import Call, Double, Float, Floats, Int, Ints, Kernel, require_shape

_TINY = 1e-30  # a dead unit's moments decay towards subnormal numbers, on which some processors crawl


def adam(
    parameters: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    steps: np.ndarray,
    rate: np.ndarray,
    scale: np.ndarray,
    betas: tuple[float, float],
    epsilon: float,
    weight_decay: float = 0.0,
) -> list[Call]:
    """A step of AdamW by `gradient * scale`.

    `steps` (int64), `rate` and `scale` are (1,) arrays, read at each run. The caller counts steps, from 1.
    """
    require_shape(parameters.shape, parameters, gradient, mean, square)
    require_shape((1,), steps, rate, scale)
    arrays = parameters, gradient, mean, square, steps, rate, scale
    return [_adam(*arrays, parameters.size, *betas, epsilon, weight_decay)]


def sum_of_squares(x: np.ndarray, out: np.ndarray) -> list[Call]:
    require_shape(x.shape, x)
    require_shape((1,), out)
    return [_sum_of_squares(x, out, x.size)]


@Kernel
def _adam(
    code: Code,
    parameters: Floats,
    gradient: Floats,
    mean: Floats,
    square: Floats,
    steps: Ints,
    rate: Floats,
    scale: Floats,
    count: Int,
    beta1: Double,
    beta2: Double,
    epsilon: Float,
    weight_decay: Float,
) -> None:
    def single(number: Value) -> Value:
        return number.cast("fptrunc", "float")

    unbias = single((1 - _power(beta2, steps[0])).sqrt())
    size, floor = rate[0] * unbias / single(1 - _power(beta1, steps[0])), epsilon * unbias
    into_mean, into_square = scale[0] * single(1 - beta1), scale[0] * single((1 - beta2).sqrt())
    kept = 1 - rate[0] * weight_decay
    for span in code.spans(count):
        slope = gradient[span]
        first = mean[span] * single(beta1) + slope * into_mean
        second = square[span] * single(beta2) + (slope * into_square).square()
        mean[span] = code.where(abs(first) < _TINY, 0, first)
        square[span] = code.where(second < _TINY, 0, second)
        parameters[span] = parameters[span] * kept - first / (second.sqrt() + floor) * size


def _power(base: Value, exponent: Value) -> Value:
    code = base.code
    result, factor, left = Variable(code.typed(1, "double")), Variable(base), Variable(exponent)
    for _ in code.repeat_while(lambda: left.value > 0):
        result.value *= code.where((left.value & 1) > 0, factor.value, 1)
        factor.value, left.value = factor.value.square(), left.value >> 1
    return result.value


@Kernel
def _sum_of_squares(code: Code, x: Floats, out: Floats, count: Int) -> None:
    out[0] = code.sum(count, lambda span: x[span].square())
