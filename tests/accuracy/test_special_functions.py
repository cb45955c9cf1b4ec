"""The functions that likelihoods need: the incomplete gammas on every target, then formulas."""

import functools

import numpy as np
import pytest
from gen_ops.symbolic.balls import FUNCTIONS, ball, precision
from gen_ops.symbolic.evaluate import numpy_function
from gen_ops.symbolic.incomplete_gamma import _INCOMPLETE
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

OPS = """
[ops.tails]
inputs = ["a", "x"]
order = 1
domain = { a = "(0, 100]", x = "[0, 1000]" }
expr = "gammainc(a, x), gammaincc(a, x)"

[ops.log_i0]
domain = { x = "[0, inf)" }
expr = "log(i0(x))"

[ops.log_beta]
inputs = ["ab"]
shape = { ab = [2] }
expr = "lbeta(ab[0], ab[1])"

[ops.censored]
inputs = ["shape_and_time"]
shape = { shape_and_time = [2] }
expr = "gammaincc(shape_and_time[0], shape_and_time[1])"
"""
random = np.random.default_rng(0)
LARGE = 10 ** random.uniform(0, 3.3, 25)
A = np.concatenate([10 ** random.uniform(-12, 1.3, 25), LARGE, random.uniform(0, 12, 25)])
X = np.concatenate(
    [
        10 ** random.uniform(-4, 2.5, 25),
        np.abs(LARGE + 4 * random.normal(size=25) * LARGE**0.5),
        random.uniform(0, 12, 25),
    ]
)


@pytest.fixture(scope="module")
def lib(generate):
    return generate(OPS)


@functools.cache
def reference(name):
    """The exact values, and their sizes with their conditioning."""
    function, nudge, rows = FUNCTIONS[name], 1 + ball(2) ** -30, []
    with precision(110):
        for a, x in zip(map(ball, A), map(ball, X), strict=True):
            exact = function(a, x)
            moved = abs(function(a * nudge, x) - exact) + abs(function(a, x * nudge) - exact)
            rows.append((float(exact), float(abs(exact) + moved * 2**30)))
    return np.array(rows).T


def check(name, found, roundings=16):
    exact, size = reference(name)
    assert np.max(np.abs(found - exact) / size) < roundings * np.finfo(float).eps, name


@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_the_incomplete_gammas_in_each_library(lib, library):
    module = pytest.importorskip(library)
    if library == "jax":
        module.config.update("jax_enable_x64", True)
    array = getattr(module, "numpy", module).asarray
    spellings = getattr(lib, f"{library}_ops")._SPELLINGS
    for name, order in _INCOMPLETE.items():
        if library == "jax" and order not in (-1, 2):  # XLA takes seconds over each
            continue
        function = module.jit(spellings[name]) if library == "jax" else spellings[name]
        with np.errstate(all="ignore"):
            found = np.asarray(function(array(A), array(X)))
        check(name, found, 16 if order < 3 else 64)  # past the default order, there is no promise


def test_the_incomplete_gammas_in_c(lib):
    op, point = lib.censored.on_backend("c"), np.column_stack([A, X])
    value, slopes, curves = op.derivatives("shape_and_time")(point)
    check("gammaincc", value)
    check("gammainc_a1", -slopes[:, 0])
    check("gamma_pdf", -slopes[:, 1])
    check("gammainc_a2", -curves[:, 0, 0])
    assert_allclose(value, special.gammaincc(A, X), rtol=1e-11)
    a, x = np.array([[2, 2, 0, np.inf, -1, 2, np.nan], [0, np.inf, 2, 2, 2, -1, 2]])
    expected = [1, 0, 0, 1, np.nan, np.nan, np.nan]
    assert_array_equal(op(np.column_stack([a, x])), expected)
    with np.errstate(all="ignore"):
        assert_array_equal(numpy_function("gammaincc")(a, x), expected)


def test_a_huge_shape_costs_no_accuracy(lib):
    a = 1e12
    # The median of a gamma distribution is a third below its mean, and its variance is its shape.
    assert lib.censored([a, a]) == pytest.approx(0.5 - 1 / 3 / np.sqrt(2 * np.pi * a), rel=1e-14)
    assert lib.censored([a, a + 3e6]) == pytest.approx(special.ndtr(-3), rel=1e-4)


def test_both_tails_have_a_slope_by_the_shape(lib, monkeypatch):
    a, x = np.float32([1, 3, 40]), np.float32([2, 60, 5])
    lower, upper = lib.tails.derivative("a")(a, x)
    assert_array_equal(lower, -upper)
    assert_allclose(lib.tails(a, x), [special.gammainc(a, x), special.gammaincc(a, x)], rtol=1e-5)
    by_shape = np.exp(-2) * (np.log(2) + np.euler_gamma) + special.exp1(2)
    assert upper[0] == pytest.approx(by_shape, rel=1e-6)
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("triton")
    monkeypatch.setenv("GEN_OPS_BACKEND", "triton")
    with pytest.warns(RuntimeWarning, match="runs as torch ops"):
        found = lib.torch_ops.tails(torch.tensor(a), torch.tensor(x))
    assert_allclose(found, lib.tails.on_backend("c")(a, x), rtol=1e-6)


def test_the_log_of_a_bessel_function_keeps_both_ends(lib):
    value, slope, curvature = lib.log_i0.derivatives()(np.float32([1e-10, 1e6]))
    assert_allclose(value, [2.5e-21, 1e6 - np.log(2e6 * np.pi) / 2], rtol=1e-6)
    assert_allclose(slope, [5e-11, 1 - 5e-7], rtol=1e-6)
    assert_allclose(curvature, [0.5, 5e-13], rtol=2e-6)


def test_lbeta_of_a_huge_and_a_small_argument(lib):
    # beta(a, 2) is 1/(a*(a + 1)).
    value, slopes, curves = lib.log_beta.derivatives("ab")([1e15, 2])
    assert_allclose([value, slopes[0], curves[0, 0]], [-np.log(1e30), -2e-15, 2e-30], rtol=1e-14)
