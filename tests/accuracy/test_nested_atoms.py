"""Formulas in which one atom is the argument of another, as in the extreme value family."""

import mpmath
import numpy as np
import pytest

OPS = '''
[library]
targets = ["engine", "numpy"]

[ops.nll]
inputs = ["mu", "sigma", "xi"]
data = ["y"]
domain = { sigma = "(0, inf)" }
expr = """
z = (y - mu)/sigma
log(sigma) + (1 + 1/xi)*log(1 + xi*z) + (1 + xi*z)**(-1/xi) if 1 + xi*z > 0 else inf
"""

[ops.q_exp]
inputs = ["x", "q"]
expr = "(1 + q*x)**(1/q)"
'''
TYPED = {
    "nll": lambda mu, sigma, xi, y: (
        mpmath.log(sigma)
        + (1 + 1 / xi) * mpmath.log(1 + xi * (y - mu) / sigma)
        + (1 + xi * (y - mu) / sigma) ** (-1 / xi)
    ),
    "q_exp": lambda x, q: (1 + q * x) ** (1 / q),
}
NAMES = {"nll": ("mu", "sigma", "xi", "y"), "q_exp": ("x", "q")}


@pytest.fixture(scope="module")
def package(generate):
    return generate(OPS)


def check(package, name, point, by, dtype):
    op, point = getattr(package, name), np.array(point, dtype)
    with mpmath.workprec(2000):
        near = [mpmath.mpf(float(x)) or mpmath.mpf(2) ** -200 for x in point]
        exact = mpmath.diff(TYPED[name], near, [by.count(x) for x in NAMES[name]])
    got = op.derivative(*by)(*point) if by else op(*point)
    assert float(got) == pytest.approx(float(exact), rel=64 * float(np.finfo(dtype).eps), abs=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [0, 1e-9, -0.2, 2.5])
def test_a_shape_in_an_exponent_may_be_zero(package, shape, dtype):
    for by in [(), ("sigma",), ("xi",), ("mu", "xi"), ("sigma", "sigma"), ("xi", "xi")]:
        check(package, "nll", (0.5, 1.5, shape, 6.5), by, dtype)
    for by in [(), ("x",), ("q",), ("x", "q"), ("q", "q")]:
        check(package, "q_exp", (1.5, shape), by, dtype)


@pytest.mark.parametrize("by", [("sigma",), ("sigma", "sigma"), ("sigma", "xi")])
def test_logarithms_cancel_before_they_are_rounded(package, by):
    check(package, "nll", (0.5, 1.5, 2.5, 7e152), by, "float64")


def test_a_negative_base_keeps_its_whole_powers(package):
    assert package.q_exp(-8.0, 0.5) == 9
    assert package.q_exp.derivative("x")(-8.0, 0.5) == -3
    assert np.isnan(package.q_exp(-8.0, 0.3))


def test_an_atom_that_underflows_is_magnified_by_a_factor_that_overflows(package):
    check(package, "q_exp", (-1.37e18, -6.5), ("q",), "float32")


def test_an_atom_that_underflows_inside_another(package):
    check(package, "nll", (2.3e35, 1.5, -2.8, -38), ("mu",), "float32")


def test_an_infinite_argument_keeps_pace_with_its_logarithm(package):
    assert package.q_exp.derivative("x")(np.inf, [4.0, 0.5]).tolist() == [0, np.inf]
