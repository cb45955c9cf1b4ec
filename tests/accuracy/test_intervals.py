"""The mass between two bounds, for distributions whose tails are nested exponentials or powers."""

import math

import mpmath as mp
import numpy as np
import pytest

OPS = """
[library]
targets = ["engine", "numpy"]
order = 1

[ops.weibull]
inputs = ["scale", "k"]
data = ["lo", "hi"]
expr = '''
a = 1 - exp(-(lo/scale)**k)
b = 1 - exp(-(hi/scale)**k)
-log(b - a)
'''

[ops.hazards]
inputs = ["f"]
data = ["lo", "hi"]
params = { k = 1.5 }
domain = { lo = "[0, inf)", hi = "(0, inf]", k = "(0, inf)" }
expr = "-log(exp(-exp(f)*lo**k) - exp(-exp(f)*hi**k))"

[ops.gumbel]
inputs = ["f"]
data = ["lo", "hi"]
expr = "-log(exp(-exp(lo - f)) - exp(-exp(hi - f)))"

[ops.pixel]
inputs = ["m", "s"]
data = ["y"]
domain = { s = "(0, inf)" }
expr = "-log(sigmoid((y + 0.5 - m)/s) - sigmoid((y - 0.5 - m)/s))"

[ops.count]
inputs = ["m"]
data = ["y"]
order = 2
expr = "ndtr(y + 1 - m) - ndtr(y - m)"

[ops.increment]
inputs = ["k"]
data = ["t"]
domain = { k = "(0, 5)", t = "[0, inf)" }
expr = "(t + 1)**k - t**k"

[ops.hill]
inputs = ["half", "n"]
data = ["dose"]
order = 2
domain = { half = "(0, inf)", n = "(0, inf)", dose = "[0, inf)" }
expr = "dose**n/(half**n + dose**n)"
"""
BANDS = [
    (3.0, 3 + 2.0**-40),
    (1e-9, 2e-9),
    (400.0, 401.0),
    (1e-5, 1e3),
    (1.5, math.inf),
    (0.0, 2.0),
]


@pytest.fixture(scope="module")
def package(generate):
    return generate(OPS)


def check(op, formula, inputs, *data):
    with mp.workdps(100):
        orders = np.eye(len(inputs), dtype=int).tolist()
        exact = [formula(*map(mp.mpf, inputs)), *(mp.diff(formula, inputs, n) for n in orders)]
    found = [kernel(*inputs, *data) for kernel in (op, *map(op.derivative, op.inputs))]
    assert found == pytest.approx(list(map(float, exact)), rel=2e-14, abs=0)


def between(hazard, lo, hi):
    below, above = (mp.exp(-hazard(mp.mpf(t))) if t else 1 for t in (lo, hi))
    return -mp.log(below - above)


@pytest.mark.parametrize(("lo", "hi"), BANDS)
def test_a_weibull_time_between_two_visits(package, lo, hi):
    check(package.weibull, lambda s, k: between(lambda t: (t / s) ** k, lo, hi), [1.3, 1.7], lo, hi)
    check(package.hazards, lambda f: between(lambda t: mp.exp(f) * t**1.5, lo, hi), [0.3], lo, hi)


@pytest.mark.parametrize(("lo", "hi"), [(1.0, 1 + 2.0**-40), (-60.0, -59.0), (9.0, 10.0)])
def test_a_band_of_the_extreme_value_distribution(package, lo, hi):
    check(package.gumbel, lambda f: between(lambda t: mp.exp(t - f), lo, hi), [0.3], lo, hi)


@pytest.mark.parametrize("m", [2.0**-30, -0.25, 3.0, 500.0])
def test_a_logistic_bin_about_its_centre(package, m):
    def loss(m, s):
        return -mp.log(1 / (1 + mp.exp((m - 0.5) / s)) - 1 / (1 + mp.exp((m + 0.5) / s)))

    check(package.pixel, loss, [m, 2.0], 0.0)


@pytest.mark.parametrize("m", [0.25, -3.0, 8.0])
def test_a_bin_of_the_normal_with_no_logarithm(package, m):
    check(package.count, lambda m: mp.ncdf(1 - m) - mp.ncdf(-m), [m], 0.0)


def test_a_negative_base_keeps_its_whole_powers(package):
    assert package.weibull(1.0, 2.0, -1.0, -2.0) == pytest.approx(1 - math.log1p(-math.exp(-3)))
    assert math.isnan(package.weibull(1.0, 1.5, -1.0, -2.0))


@pytest.mark.parametrize("t", [0.0, 2.0**-3, 3.0, 1e12])
def test_two_close_powers(package, t):
    check(package.increment, lambda k: mp.mpf(t + 1) ** k - mp.mpf(t) ** k, [0.7], t)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_dose_of_zero_has_no_slope_by_its_power(package, dtype):
    partials = [(), ("half",), ("n",), ("half", "n"), ("n", "n")]
    found = [package.hill.derivative(*wrt)(*dtype([1.3, 1.7, 0])) for wrt in partials]
    assert found == [0] * 5
    assert package.hill(*dtype([1.3, -1, 0])) != 0
