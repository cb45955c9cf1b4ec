"""Angles and roots whose terms cancel where two quantities are close."""

import mpmath as mp
import numpy as np
import pytest

OPS = """
[library]
targets = ["engine", "numpy"]
order = 1

[ops.margin]
inputs = ["c", "m"]
order = 2
domain = { c = "(-1, 1)", m = "(0, 1)" }
expr = "cos(acos(c) + m)"

[ops.doubled]
inputs = ["c", "m"]
domain = { c = "(-1, 1)", m = "(0, 1)" }
expr = "cos(2*acos(c) + m)"

[ops.tangents]
inputs = ["x", "h"]
expr = "tan(x + h) - tan(x)"

[ops.angles]
inputs = ["x", "h"]
expr = "atan(x + h) - atan(x)"

[ops.eigenvalue]
inputs = ["a", "b", "d"]
order = 2
expr = '''
m = 0.5*(a + d)
m + sqrt(m*m - (a*d - b*b))
'''

[ops.of_a_matrix]
inputs = ["C"]
shape = { C = [2, 2] }
expr = "trace(C)/2 + sqrt(trace(C)**2/4 - det(C))"

[ops.cosines]
inputs = ["a", "b"]
data = ["r"]
domain = { a = "(0, inf)", b = "(0, inf)", r = "[-1, 1]" }
expr = "sqrt(a**2 + b**2 - 2*r*a*b)"

[ops.transistor]
inputs = ["s", "d"]
expr = "softplus(s/2)**2 - softplus(d/2)**2"

[ops.adoption]
inputs = ["p", "q", "t"]
domain = { p = "(0, inf)", q = "(0, inf)", t = "(0, inf)" }
expr = "(1 - exp(-(p + q)*t))/(1 + q/p*exp(-(p + q)*t))"
"""
ROOM = {"rel": 32 * np.finfo(float).eps, "abs": 0}


@pytest.fixture(scope="module")
def package(generate):
    return generate(OPS)


def test_an_angle_with_a_small_margin(package):
    assert package.margin(0.0, 1e-20) == pytest.approx(-1e-20, **ROOM)
    curvature = package.margin.derivative("c", "c")(0.6, 1e-20)
    assert curvature == pytest.approx(1e-20 / 0.8**3, **ROOM)


def test_a_wave_at_its_zero_is_no_fault_of_the_generator(package):
    assert package.doubled.derivative("c")(0.5, 0.0) == pytest.approx(2, **ROOM)


def test_a_function_at_two_close_arguments(package):
    assert package.tangents(0.5, 1e-20) == pytest.approx(1e-20 / np.cos(0.5) ** 2, **ROOM)
    assert package.angles(3.0, 1e-20) == pytest.approx(1e-21, **ROOM)
    assert package.angles(-3.0, 6.0) == pytest.approx(2 * np.arctan(3), **ROOM)


def test_close_eigenvalues(package):
    a, b, d = 1e8 + 3, 2.0, 1e8
    assert package.eigenvalue(a, b, d) == pytest.approx(1e8 + 4, **ROOM)
    assert package.eigenvalue.derivative("b")(a, b, d) == pytest.approx(0.8, **ROOM)
    assert package.of_a_matrix(np.array([[a, b], [b, d]])) == pytest.approx(1e8 + 4, **ROOM)


def test_a_conjugate_serves_only_where_the_typed_terms_cancel(package):
    draws = np.random.default_rng(0)
    a, b, d = draws.choice([-1, 1], (3, 2000)) * 10 ** draws.uniform(-6, 3, (3, 2000))
    typed, adds = (a + d + np.hypot(a - d, 2 * b)) / 2, a + d > 0
    assert package.eigenvalue(a, b, d)[adds] == pytest.approx(typed[adds], **ROOM)


def test_two_close_sides(package):
    a, b, r = 1.1, 1.1 + 1e-7, 1 - 1e-13
    with mp.workdps(60):
        exact = float(mp.sqrt((mp.mpf(a) - b) ** 2 + 2 * (1 - mp.mpf(r)) * a * b))
    assert package.cosines(a, b, r) == pytest.approx(exact, rel=1e-12, abs=0)


def test_a_cure_too_long_to_write_gives_way_to_a_shorter_one(package):
    assert package.transistor(3e-20, 1e-20) == pytest.approx(1e-20 * np.log(2), **ROOM)


def test_close_variables_do_not_keep_a_series_from_its_sum(package):
    p, q, t = 1.25, 1.5, 1e-20
    assert package.adoption.derivative("q")(p, q, t) == pytest.approx(p * t**2 / 2, **ROOM)
