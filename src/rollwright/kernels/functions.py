"""exp, log and tanh on vectors, each within a few roundings of float32. A NaN gives a NaN."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rollwright.kernels.code import Value

_FRACTION_BITS, _BIAS = 23, 127
_ROUNDER = 1.5 * 2**_FRACTION_BITS  # adding it rounds to a whole number, which lands in the lowest bits
_LN2_HIGH = 355 / 512  # short, so that its multiples are exact
# tanh(x) / x as a ratio of polynomials in x²: a minimax fit up to _TANH_FLAT, with an error of 1e-8.
_TANH_ABOVE = (1.0, 0.134221258, 0.00354459864, 2.14273139e-05, 1.45212917e-08)
_TANH_BELOW = (1.0, 0.467554528, 0.0260628892, 0.000336623473, 8.24641573e-07)
_TANH_FLAT = 8.4


def exp(x: Value) -> Value:
    """0 below about -87.7, and infinite above about 88.4."""
    x = x.at_least(-88).at_most(89)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    whole = rounded - _ROUNDER
    rest = x - whole * _LN2_HIGH - whole * (math.log(2) - _LN2_HIGH)
    power = ((rounded.cast("bitcast", "i32") + _BIAS) << _FRACTION_BITS).cast("bitcast", "float")
    return _polynomial(rest, [1 / math.factorial(n) for n in range(8)]) * power


def log(x: Value) -> Value:
    """Of a positive, finite number: x is 2^whole * near_one, and log(near_one) a series of atanh."""
    bits, root_half = x.cast("bitcast", "i32"), 0x3F3504F3
    whole = (bits - root_half) >> _FRACTION_BITS
    near_one = (bits - (whole << _FRACTION_BITS)).cast("bitcast", "float")
    ratio = (near_one - 1) / (near_one + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / n for n in (1, 3, 5, 7, 9)])
    return whole.cast("sitofp", "float") * math.log(2) + series + x * 0  # the bits alone would lose a NaN


def tanh(x: Value) -> Value:
    x = x.at_least(-_TANH_FLAT).at_most(_TANH_FLAT)
    square = x * x
    return x * _polynomial(square, _TANH_ABOVE) / _polynomial(square, _TANH_BELOW)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant comes first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total
