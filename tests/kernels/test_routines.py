"""Each routine beside numpy in float64, with this processor's vectors and with those of others."""

from __future__ import annotations

import dataclasses

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rollwright.kernels import compiler
from rollwright.kernels.dense import activate, activate_backward, dense, dense_backward
from rollwright.kernels.functions import exp, log, tanh
from rollwright.kernels.norms import rms_norm, rms_norm_backward
from rollwright.kernels.optimizer import adam, sum_of_squares
from rollwright.kernels.product import product
from rollwright.kernels.program import Floats, Int, Kernel, Program, zeros

SIZES, SEEDS = st.integers(1, 20) | st.sampled_from([31, 32, 64, 65, 85]), st.integers(0, 1000)
LAYOUTS = st.sampled_from(["rows", "columns", "gaps"])
FENCE = 1234.0


@pytest.fixture(
    scope="module",
    autouse=True,
    params=[(4, 32), (8, 16), pytest.param((16, 32), marks=pytest.mark.slow)],
    ids=["neon", "avx2", "avx512"],
)
def vectors(request):
    """LLVM cuts any vector into those that this processor has."""
    target = dataclasses.replace(compiler.host(), lanes=request.param[0], registers=request.param[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "host", lambda: target)
        yield


def fenced(values, layout="rows"):
    """A copy inside a larger array, whose other numbers a stray write would change."""
    if layout == "columns":
        return fenced(values.T).T
    if layout == "gaps":
        inner = np.full((2 * len(values) + 2, 3 * values.shape[1] + 2), FENCE, np.float32)[1:-1:2, 1:-1:3]
    else:
        inner = np.full(values.size + 38, FENCE, np.float32)[19:-19].reshape(values.shape)
    inner[...] = values
    return inner


def check(array, expected, tolerance=1e-4):
    np.testing.assert_allclose(array, expected, rtol=tolerance, atol=tolerance)
    assert np.count_nonzero(array.base != FENCE) == array.size


@given(
    SIZES, SIZES | st.sampled_from([0, 257, 600]), SIZES, st.tuples(*[LAYOUTS] * 3), st.integers(0, 2), SEEDS
)
@settings(max_examples=150)
@example(70, 600, 85, ("columns", "columns", "rows"), 2, 0)
def test_a_product_is_numpys_for_any_sizes_and_layouts(rows, depth, columns, layouts, added, seed):
    random = np.random.default_rng(seed)
    shapes = (rows, depth), (depth, columns), (rows, columns)
    a, b, out = (fenced(random.standard_normal(s), layout) for s, layout in zip(shapes, layouts, strict=True))
    plus = [None, fenced(random.standard_normal(columns)), out][added]
    expected = a.astype(float) @ b + (0 if plus is None else plus)
    Program(product(a, b, out, plus))()
    check(out, expected)


@given(SIZES, SIZES, SIZES, st.sampled_from(["tanh", "relu", "elu"]), SEEDS)
@settings(max_examples=30)
def test_a_dense_layer_goes_forward_and_backward(rows, inputs, outputs, activation, seed):
    random = np.random.default_rng(seed)
    shapes = (rows, inputs), (inputs, outputs), (outputs,), (rows, outputs)
    x, weight, bias, slopes = (fenced(random.standard_normal(shape)) for shape in shapes)
    of_x, of_weight, of_bias, y = (fenced(np.ones(shape)) for shape in shapes)
    z = x.astype(float) @ weight + bias
    expected, slope = {
        "tanh": (np.tanh(z), 1 / np.cosh(z) ** 2),
        "relu": (np.maximum(z, 0), z > 0),
        "elu": (np.where(z > 0, z, np.expm1(z)), np.where(z > 0, 1, np.exp(z))),
    }[activation]
    of_z = slopes * slope
    backward = activate_backward(y, slopes, activation) + dense_backward(
        x, weight, slopes, of_x, of_weight, of_bias
    )
    Program(dense(x, weight, bias, y, activation) + backward)()
    for array, right in (
        (y, expected),
        (of_x, of_z @ weight.T),
        (of_weight, x.T @ of_z),
        (of_bias, of_z.sum(0)),
    ):
        check(array, right)


@given(SIZES, SIZES, SEEDS)
@settings(max_examples=20)
def test_rms_norm_has_the_slopes_of_finite_differences(rows, columns, seed):
    x, slopes, out = map(fenced, np.random.default_rng(seed).standard_normal((3, rows, columns)))
    of_out, scales = slopes.astype(float), zeros(rows)

    def normal(x):
        return x / np.sqrt((x * x).mean(1, keepdims=True) + 0.01)

    Program(rms_norm(x, out, scales, 0.01) + rms_norm_backward(x, scales, slopes))()
    changes = [(normal(x + step) - normal(x - step)) * of_out for step in 1e-6 * np.eye(columns)]
    check(out, normal(x))
    check(slopes, np.sum(changes, 2).T / 2e-6)


@given(SIZES, st.sampled_from([1, 2, 77, 10**10]), st.sampled_from([0, 0.1]), SEEDS)
@settings(max_examples=20)
def test_adam_decays_weights(size, step, decay, seed):
    random = np.random.default_rng(seed)
    weights, gradient, mean = (fenced(random.standard_normal(size)) for _ in range(3))
    square, total = fenced(random.random(size)), fenced(np.ones(1))
    new_mean, new_square = 0.8 * mean + 0.2 * gradient / 2, 0.99 * square + 0.01 * (gradient / 2) ** 2
    change = new_mean / (1 - 0.8**step) / (np.sqrt(new_square / (1 - 0.99**step)) + 1e-3)
    moved = weights * (1 - 0.01 * decay) - 0.01 * change
    settings = np.array([step]), np.float32([0.01]), np.float32([0.5]), (0.8, 0.99), 1e-3, decay
    calls = adam(weights, gradient, mean, square, *settings)
    Program(calls + sum_of_squares(gradient, total))()
    for array, right in ((weights, moved), (mean, new_mean), (square, new_square)):
        check(array, right, 1e-6)
    check(total, gradient @ gradient)


@Kernel
def elementary(code, x: Floats, exps: Floats, logs: Floats, tanhs: Floats, count: Int):
    for span in code.spans(count):
        exps[span], logs[span], tanhs[span] = exp(x[span]), log(abs(x[span])), tanh(x[span])


def test_exp_log_and_tanh_are_within_a_few_roundings_and_keep_the_extremes():
    sizes = np.geomspace(1e-20, 87, 20_001, dtype=np.float32)
    x = np.float32([*sizes, *-sizes, np.nan, 100, np.inf, -100, -np.inf])
    exps, logs, tanhs = results = zeros(3, len(x))
    Program([elementary(x, *results, len(x))])()
    exact = x[:-5].astype(float)
    np.testing.assert_allclose(
        results[:, :-5], [np.exp(exact), np.log(abs(exact)), np.tanh(exact)], rtol=4e-7
    )
    np.testing.assert_array_equal(exps[-5:], [np.nan, np.inf, np.inf, 0, 0])
    np.testing.assert_allclose(tanhs[-5:], [np.nan, 1, 1, -1, -1], rtol=2e-7)
    assert np.isnan(logs[-5])


@pytest.mark.parametrize("activation", ["tanh", "relu", "elu"])
def test_no_activation_hides_a_nan(activation):
    y, slopes = np.float32([np.nan, 1] * 20), np.ones(40, np.float32)
    Program(activate(y, activation) + activate_backward(y, slopes, activation))()
    assert np.isnan(y).tolist() == np.isnan(slopes).tolist() == [True, False] * 20


def test_arrays_that_a_kernel_would_overrun_are_refused():
    with pytest.raises(ValueError, match=r"can't multiply \(2, 3\) by \(4, 5\)"):
        product(zeros(2, 3), zeros(4, 5), zeros(2, 5))
    with pytest.raises(ValueError, match=r"contiguous array of \(4,\), got \(3,\)"):
        activate_backward(zeros(4), zeros(3), "relu")
    with pytest.raises(ValueError, match="contiguous"):
        activate(zeros(4, 4)[:, :2], "relu")
    with pytest.raises(TypeError, match="is float16"):
        activate_backward(zeros(4), np.zeros(4, np.float16), "relu")
