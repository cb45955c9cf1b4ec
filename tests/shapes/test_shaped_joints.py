"""A part of several variables keeps its digits in an op with shapes, as it does on scalars."""

import importlib
import re
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from gen_ops import func
from gen_ops.testing import row_suite
from numpy.testing import assert_allclose
from scipy.special import erfcx, log_ndtr, softmax

FORMULAS = """
[ops.ordinal]
inputs = ["w", "c"]
data = ["x"]
order = 1
shape = { w = [2], c = [2], x = [2] }
expr = "-log(sigmoid(c[1] - dot(w, x)) - sigmoid(c[0] - dot(w, x)))"

[ops.prior]
inputs = ["m", "s"]
shape = { m = [3], s = [3] }
expr = "sum(m**2 + exp(s) - s - 1)/2"

[ops.deviance]
inputs = ["mu"]
data = ["y"]
shape = { mu = [3], y = [3] }
domain = { mu = "[0, inf)", y = "[0, inf)" }
expr = "sum(y*log(y/mu) - y + mu)"

[ops.power]
inputs = ["a"]
data = ["l"]
order = 1
shape = { l = [2] }
domain = { l = "(0, inf)" }
expr = "(l**a - 1)/a"

[ops.survival]
inputs = ["x", "w"]
order = 1
shape = { x = [2], w = [2] }
expr = "log(sum(softmax(w)*ndtr(-x))), sum(softmax(w)*exp(-x**2)/erfc(x))"

[ops.quick]
inputs = ["F", "o"]
order = 1
shape = { F = [2, 2] }
params = { a = 2.5 }
expr = "trace(F) - log(det(F)) - 2, sigmoid(o)*exp(F[0, 0]), (sum(F[0]**a) - 2)/a"
"""


@pytest.fixture(scope="module")
def package(generate):
    return generate(FORMULAS)


@pytest.mark.parametrize("point", [(50.0, 0, 1), (-900.0, 0, 1), (1.0, 2, 2 + 2.0**-40)])
def test_the_mass_between_two_entries(op, point):
    def loss(f, low, high):
        return -mp.log(1 / (1 + mp.exp(f - high)) - 1 / (1 + mp.exp(f - low)))

    with mp.workdps(500):
        slopes = (mp.diff(loss, point, n) for n in np.eye(3, dtype=int).tolist())
        exact = np.array([loss(*map(mp.mpf, point)), *slopes], float)
    given = np.full(2, point[0]), np.array(point[1:], float), np.full(2, 0.5)
    by_w, by_c = (op("ordinal").derivative(name)(*given) for name in "wc")
    assert_allclose([op("ordinal")(*given), by_w.sum(), *by_c], exact, rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_divergence_near_its_minimum(op, dtype):
    m, s = np.zeros(3, dtype), np.full(3, 2.0**-30, dtype)
    assert_allclose(op("prior")(m, s), 3 * 2.0**-62, rtol=1e-6)
    assert_allclose(op("prior").derivative("s")(m, s), 2.0**-31, rtol=1e-6)
    assert_allclose(op("prior").derivative("s", "s")(m, s), np.eye(3) / 2, rtol=1e-6)
    assert not op("prior").derivative("m", "s")(m, s).any()


def test_a_deviance_keeps_its_digits_and_its_mask(op):
    mu, y = np.array([1 + 2.0**-30, 0, 0]), np.array([1.0, 0, 0])
    assert_allclose(op("deviance")(mu, y), 2.0**-61, rtol=1e-8)
    assert_allclose(op("deviance").derivative("mu")(mu, y), [2.0**-30, 1, 1], rtol=1e-8)


def test_a_power_may_go_to_zero(op):
    logs = np.log(lengths := np.array([2.0, 0.25]))
    assert_allclose(op("power")(0.0, lengths), logs)
    assert_allclose(op("power").derivative("a")(0.0, lengths), logs**2 / 2)


def test_a_mixture_of_tails(op):
    x, w = np.array([45.0, 45.25]), np.array([0.25, -1])
    logs = np.log(softmax(w)) + log_ndtr(-x)
    assert_allclose(op("survival")(x, w), [np.logaddexp(*logs), softmax(w) @ (1 / erfcx(x))])
    by_x = func.grad(lambda x: op("survival")(x, w)[0])(x)
    assert_allclose(by_x, -softmax(logs) * (2 / np.pi) ** 0.5 / erfcx(x / 2**0.5), rtol=1e-11)


def test_a_part_is_warned_of_in_the_users_names(package):
    assert "in (l**a - 1)/a, " in " ".join(package.power.__doc__.split())


def test_sums_across_entries_and_plain_products_stay_as_typed(package, gen_ops_command):
    said = gen_ops_command(Path(package.__file__).parents[1], "explain", "quick").stdout
    assert re.findall(r"g\d\(.*\) = .*(?= is stabilised)", said) == ["g1(x) = sigmoid(x)"]


@pytest.mark.parametrize("target", ["c", "numpy", "torch", "jax"])
@pytest.mark.parametrize("name", ["ordinal", "prior", "deviance"])
def test_the_generated_tests_pass(package, name, target):
    if target != "c":
        pytest.importorskip(target)
    tests = importlib.import_module(f"{package.__name__}.tests.test_rowwise")
    [case] = (case for case in tests.CASES if case.name == name)
    row_suite.check_orders(package.__name__, case, "float32", target)
