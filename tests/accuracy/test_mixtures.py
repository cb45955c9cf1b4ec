"""Formulas in branches, and logarithms of mixtures, where their typed forms lose every digit."""

import mpmath
import numpy as np
import pytest
from mpmath import exp, log

OPS = """
[library]
targets = ["engine", "numpy"]
order = 1

[ops.zero_inflated]
inputs = ["a", "b"]
expr = "-log(sigmoid(a) + (1 - sigmoid(a))*exp(-exp(b)))"

[ops.dispersed]
inputs = ["a"]
data = ["b"]
domain = { b = "(0, inf)" }
expr = "log(sigmoid(-a)*(b/(b + 3))**b + sigmoid(a))"

[ops.two_bells]
inputs = ["a"]
data = ["b"]
expr = "log(exp(-(b - 1)**2)/(1 + exp(-a)) + exp(-(b - 1.125)**2)/(1 + exp(a)))"

[ops.fixed_weights]
inputs = ["a", "b"]
expr = "log(0.75*exp(-a**2) + 0.25*exp(-b**2))"

[ops.yeo_johnson]
inputs = ["a", "b"]
expr = "2*(((a + 1)**b - 1)/b if a >= 0 else -((1 - a)**(2 - b) - 1)/(2 - b))"
"""


def mixed(a, first, second):
    return log((exp(a) * first + second) / (1 + exp(a)))


TYPED = {
    "zero_inflated": lambda a, b: -mixed(a, 1, exp(-exp(b))),
    "dispersed": lambda a, b: mixed(a, 1, (b / (b + 3)) ** b),
    "two_bells": lambda a, b: mixed(a, exp(-((b - 1) ** 2)), exp(-((b - 1.125) ** 2))),
    "fixed_weights": lambda a, b: log(0.75 * exp(-(a**2)) + 0.25 * exp(-(b**2))),
    "yeo_johnson": lambda a, b: (
        2 * (((a + 1) ** b - 1) / b if a >= 0 else -((1 - a) ** (2 - b) - 1) / (2 - b))
    ),
}
POINTS = {
    "zero_inflated": [(0.5, -30), (-3, -20), (40, 1), (-40, 5), (-2, 0.5), (30, -12)],
    "dispersed": [(30, 100), (-2, 1e-9), (2, 1e-9), (-1, 1e18), (-50, 7)],
    "two_bells": [(0.5, 1.0625), (-20, 1), (3, 70)],
    "fixed_weights": [(40, 40.125), (0.5, -2)],
    "yeo_johnson": [(1e-12, 1.5), (3, 1e-9), (-3, 2 + 2**-20), (-1e-9, -4)],
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", TYPED)
def test_the_value_and_gradient_keep_their_digits(generate, name, dtype):
    op = getattr(generate(OPS), name)
    for point in np.array(POINTS[name], dtype):
        for by in ["", *op.inputs]:
            with mpmath.workprec(1000):
                orders = [by.count(each) for each in "ab"]
                exact = mpmath.diff(TYPED[name], [mpmath.mpf(float(x)) for x in point], orders)
            got = op.derivative(by)(*point) if by else op(*point)
            room = 128 * float(np.finfo(dtype).eps)
            assert float(got) == pytest.approx(float(exact), rel=room, abs=1e-36), (by, point)
