"""An op with shapes has the masks, shifts and norms of a row-wise one."""

import importlib

import numpy as np
import pytest
from gen_ops import func
from gen_ops.testing import row_suite
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

FORMULAS = """
[ops.divergence]
inputs = ["p", "q"]
shape = { p = [2], q = [2] }
domain = { p = "[0, 1]", q = "[0, 1]" }
expr = "sum(p*log(p/q)), sum((1 - p)*log(1 - q))"

[ops.weighted]
data = ["m"]
shape = { x = [3], m = [3] }
domain = { m = "{0, 1}" }
expr = "m*exp(x)/sum(m*exp(x)), log_softmax(x if m == 1 else -inf)"

[ops.mixture]
inputs = ["w", "mu"]
data = ["y"]
order = 1
shape = { w = [3], mu = [3] }
expr = "log(sum(softmax(w)*exp(-(y - mu)**2/2)/sqrt(2*pi)))"

[ops.dominated]
shape = { x = [3] }
expr = "logsumexp(x), 1 - softmax(x)[0], -log2(sum(exp2(-32*x)))/32"

[ops.student]
inputs = ["d", "s"]
order = 1
shape = { d = [2], s = [2] }
expr = "log1p(sum(d**2*exp(-s)))"

[ops.cones]
inputs = ["v", "A", "p"]
order = 1
shape = { v = [2], A = [2, 2] }
domain = { p = "[1, 8]" }
expr = "sqrt(1.5*sum(v*v)), sqrt(v @ A @ v), sum(abs(v)**p)**(1/p), sqrt(v[0]*A[0, 0])"

[ops.odd_root]
order = 1
shape = { x = [2] }
expr = "cbrt(sum(x**3))"

[ops.poincare]
inputs = ["u", "v"]
shape = { u = [2], v = [2] }
domain = { u = "(-0.5, 0.5)", v = "(-0.5, 0.5)" }
expr = "acosh(1 + 2*sum((u - v)**2)/((1 - sum(u**2))*(1 - sum(v**2))))"

[ops.poincare_row]
inputs = ["u", "v"]
order = 1
domain = { u = "(-0.1, 0.1)", v = "(-0.1, 0.1)" }
expr = "acosh(1 + 2*sum((u - v)**2)/((1 - sum(u**2))*(1 - sum(v**2))))"

[ops.charbonnier]
shape = { x = [2] }
params = { c = 1.0 }
expr = "sqrt(dot(x, x) + c**2) - c"

[ops.charbonnier_row]
order = 1
params = { c = 1.0 }
expr = "sqrt(dot(x, x) + c**2) - c"

[ops.student_row]
inputs = ["d", "s"]
order = 1
expr = "log1p(sum(d**2*exp(-s)))"
"""


@pytest.fixture(scope="module")
def package(generate):
    return generate(FORMULAS)


def gradient(function, x, *others, result=None):
    def one(x):
        y = function(x, *others)
        return y if result is None else y[result]

    return func.grad(one)(np.array(x, float))


def test_a_weight_of_zero_hides_its_logarithm(op):
    sure, even = np.array([1.0, 0]), np.array([0.5, 0.5])
    assert_array_equal(op("divergence")(sure, sure), [0, 0])
    assert_allclose(gradient(op("divergence"), sure, even, result=0), [1 + np.log(2), -np.inf])
    assert_array_equal(gradient(lambda q: op("divergence")(sure, q)[0], sure), [-1, 0])
    assert np.isnan(op("divergence")(sure, [1, np.nan])).all()


def test_a_masked_entry_sets_no_shift(op):
    shares, logs = op("weighted")([1000.0, 1, 2], [0.0, 1, 1])
    assert_allclose(shares, [0, *special.softmax([1, 2])])
    assert_allclose(logs, [-np.inf, *special.log_softmax([1, 2])])


def test_a_mixture_far_from_its_data(op):
    w, mu = np.arange(3.0), np.arange(3.0)
    logs = special.log_softmax(w) + stats.norm.logpdf(100, mu)
    assert_allclose(op("mixture")(w, mu, 100.0), special.logsumexp(logs))
    assert_allclose(
        gradient(op("mixture"), w, mu, 100.0), special.softmax(logs) - special.softmax(w)
    )


def test_the_others_keep_their_digits_beside_a_dominant_entry(op):
    rest = np.exp(-50) + np.exp(-60)
    assert_allclose(op("dominated")([0.0, -50, -60]), [rest, rest, -60], rtol=1e-14)


@pytest.mark.parametrize("name", ["student", "student_row"])
def test_a_small_weight_on_a_large_exponential(op, name):
    d, s = np.full(2, 2.0**-10, np.float32), np.full(2, -2, np.float32)
    assert_allclose(op(name)(d, s), np.log1p(2.0**-19 * np.exp(2)), rtol=1e-6)
    assert_allclose(op(name)(d, 1000 * s), 2000 - 19 * np.log(2), rtol=1e-6)


@pytest.mark.parametrize("name", ["charbonnier", "charbonnier_row"])
def test_a_root_beside_its_floor(op, name):
    assert_allclose(op(name)([[3e-10, 4e-10], [np.inf, 0]]), [1.25e-19, np.inf])
    assert_allclose(op(name)([3.0, 0], c=-4.0), 9)
    assert_allclose(gradient(op(name), [3e-10, 0]), [3e-10, 0])


def test_any_norm_is_scaled_and_flat_at_zero(op):
    cones, tiny = op("cones"), np.full(2, 1e-200)
    assert_allclose(cones(tiny, np.eye(2), 4.0)[:3], np.array([3, 2, 2**0.5]) ** 0.5 * 1e-200)
    for result in range(3):
        assert_array_equal(gradient(cones, [0, 0], np.eye(2), 4.0, result=result), 0)
    assert gradient(cones, [0, 0], np.eye(2), 4.0, result=3)[0] == np.inf  # which is no norm
    assert np.isnan(cones(np.zeros(2), np.full((2, 2), np.nan), 4.0)[1])


def test_an_odd_root_is_not_taken_for_a_norm(op):
    assert not (gradient(op("odd_root"), [0, 0]) == 0).any()


@pytest.mark.parametrize("name", ["poincare", "poincare_row"])
def test_a_hyperbolic_distance_between_close_points(op, name):
    assert_allclose(op(name)([0, 1e-9], [0.0, 0]), 2e-9)
    assert_array_equal(gradient(op(name), [0, 0.05], np.array([0, 0.05])), 0)
    assert "loses" not in op(name).__doc__


@pytest.mark.parametrize("name", ["divergence", "weighted", "dominated", "poincare"])
def test_the_generated_tests_pass(package, name):
    tests = importlib.import_module(f"{package.__name__}.tests.test_rowwise")
    [case] = (case for case in tests.CASES if case.name == name)
    row_suite.check_orders(package.__name__, case, "float32", "c")
