"""Formulas with shapes whose limit at 0 the plain derivatives miss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

FORMULAS = """
[library]
targets = ["engine", "numpy"]

[ops.planar]
inputs = ["t", "v"]
shape = { v = [2] }
expr = "[sin(t)/t*v[0], (v[0] - v[0]*cos(t) + v[1]*sin(t))/t]"

[ops.turning]
inputs = ["s"]
data = ["dt"]
shape = { s = [3] }
expr = '''
v, angle, w = s
[v/w*(sin(angle + w*dt) - sin(angle)), v/w*(cos(angle) - cos(angle - w*dt))]
'''

[ops.kernels]
inputs = ["v"]
shape = { v = [2] }
expr = "[(1 - norm(v))**4*(4*norm(v) + 1), norm(v) - log(1 + norm(v))]"

[ops.magnitudes]
inputs = ["v"]
params = { p = 2.0 }
shape = { v = [2] }
expr = "[sum(abs(v)*abs(v)), sum(abs(v)**p)]"

[ops.unit]
inputs = ["v"]
shape = { v = [2] }
expr = "v/norm(v)"

[ops.steep]
inputs = ["v"]
order = 1
shape = { v = [2] }
expr = "exp(2000 + v[0]*v[1])"

[ops.quotient]
inputs = ["a", "b"]
shape = { a = [2], b = [2] }
expr = "(a**3 - b**3)/(a - b)"
"""


@pytest.fixture(scope="module")
def package(generate):
    return generate(FORMULAS)


@pytest.mark.parametrize("t", [0.0, 1e-9, -1e-200])
def test_a_scalar_divisor_is_brought_to_its_functions(package, t):
    op, v = package.planar, [3.0, 5.0]
    assert_allclose(op(t, v), [3, 5 + 1.5 * t], rtol=1e-15)
    assert_allclose(op.derivative("t")(t, v), [-t, 1.5 - 5 * t / 3], rtol=1e-15)
    assert_allclose(op.derivative("t", "t")(t, v), [-1, -5 / 3 - 0.75 * t], rtol=1e-15)


def test_a_turn_goes_straight_as_its_rate_goes_to_zero(package):
    cos, sin = np.cos(0.7), np.sin(0.7)
    assert_allclose(package.turning([2, 0.7, 0], 3.0), [6 * cos, -6 * sin], rtol=1e-15)
    slopes = package.turning.derivative("s")([2, 0.7, 0], 3.0)
    assert_allclose(slopes[:, 2], [-9 * sin, 9 * cos], rtol=1e-15)
    typed = [4 * (np.sin(2.2) - sin), 4 * (cos - np.cos(-0.8))]
    assert_allclose(package.turning([2, 0.7, 0.5], 3.0), typed, rtol=1e-14)


@pytest.mark.parametrize("size", [0.0, 1e-100])
def test_a_cube_of_the_norm_leaves_the_curvature(package, size):
    v = np.array([3, 4]) * size
    assert_allclose(package.kernels(v), [1, 12.5 * size**2], rtol=1e-15)
    curvature = package.kernels.derivative("v", "v")(v)
    assert_allclose(curvature, [-20 * np.eye(2), np.eye(2)], atol=1e-14)


def test_a_square_of_abs_has_no_kink(package):
    assert_allclose(package.magnitudes.derivative("v", "v")(np.zeros(2)), [2 * np.eye(2)] * 2)


def test_only_a_limit_that_is_missed_is_warned_of(package):
    assert "gives NaN for a = b" in package.quotient.__doc__
    for op in (package.planar, package.turning, package.unit, package.steep):
        assert "Caveats" not in op.__doc__
