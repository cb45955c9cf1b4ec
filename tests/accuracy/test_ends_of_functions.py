"""An inverse function or a wave, at a value that rounding would move to where it is steep or 0."""

import mpmath
import numpy as np
import pytest

# Each formula, and where it loses its digits as typed.
CASES = {
    "acosh(1 + 2*x)": [1e-30, 1e-9, 3e-3],
    "acos(exp(-x))": [1e-30, 1e-9, 3e-3],
    "asin(tanh(x))": [-25, 9, 18],
    "atanh(1 - x)": [1e-30, 1e-9],
    "log(asinh(exp(x)))": [100, 1e30],
    "cos(pi/2/(1 + exp(-x)))": [9, 18, 50],
    "tan(pi/2*tanh(x))": [-30, 9, 18],
    "log(0.5 + atan(x)/pi)": [-1e30, -1e5, -40, 40, 1e9],
}
OPS = '[library]\ntargets = ["engine", "numpy"]\n' + "".join(
    f'[ops.f{i}]\nexpr = "{formula}"\norder = 1\n' for i, formula in enumerate(CASES)
)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("formula", CASES)
def test_the_distance_to_the_end_is_kept(generate, formula, dtype):
    op, points = (
        getattr(generate(OPS), f"f{[*CASES].index(formula)}"),
        np.array(CASES[formula], dtype),
    )
    with mpmath.workprec(500):
        exact = [float(eval(formula, vars(mpmath) | {"x": mpmath.mpf(float(x))})) for x in points]
    np.testing.assert_allclose(op(points), exact, rtol=32 * np.finfo(dtype).eps)


def test_the_poles_of_two_gamma_functions_cancel(generate):
    op = generate('[library]\ntargets = ["engine", "numpy"]\n[ops.f]\nexpr = "lgamma(exp(x))"').f
    points = np.array([-300.0, -40, -3])
    with mpmath.workprec(1500):
        exact = [float(mpmath.diff(lambda x: mpmath.loggamma(mpmath.exp(x)), x, 2)) for x in points]
    np.testing.assert_allclose(op.derivative("x", "x")(points), exact, rtol=1e-13)
