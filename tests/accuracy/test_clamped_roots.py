"""A root or a learned power of a value that a clamp holds at 0 is flat there, not NaN."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

# Each is flat for x = -2, and is (x*y)**0.5 or x**y for x = 0.25.
POWERS = ["max(x, 0)**y", "clip(x, 0, 1)**y", "(1 - min(1 - x, 1))**y"]
ROOTS = ["sqrt(max(x, 0)*y)", "sqrt(y*(x + abs(x))/2)"]
OTHERS = {
    "logged": "sqrt(max(x, 0)*log(y))",
    "nested": "sqrt(max(x, 0)**y*y)",
    "bump": "exp(-y/max(x, 0))",
}


@pytest.fixture(scope="module")
def package(generate):
    formulas = OTHERS | {f"op{i}": each for i, each in enumerate(POWERS + ROOTS)}
    table = '[ops.{}]\ninputs = ["x", "y"]\norder = {}\nexpr = "{}"\n'
    ops = (table.format(name, 1 + (name == "op0"), expr) for name, expr in formulas.items())
    return generate('[library]\ntargets = ["engine", "numpy"]\n' + "".join(ops))


def value_and_slopes(op, *point):
    return [kernel(*point) for kernel in (op, op.derivative("x"), op.derivative("y"))]


@pytest.mark.parametrize("number", range(len(POWERS + ROOTS)), ids=POWERS + ROOTS)
def test_it_is_flat_only_where_it_is_clamped(package, number):
    op = getattr(package, f"op{number}")
    assert not np.any(value_and_slopes(op, -2.0, np.array([0.5, 1, 2.5])))
    exact = [1 / 256, 1 / 16, np.log(0.25) / 256] if number < len(POWERS) else [1, 2, 1 / 8]
    assert_allclose(value_and_slopes(op, 0.25, 4.0), exact)
    assert np.isnan(value_and_slopes(op, [np.nan, -2], [2, np.nan])).all()


def test_a_power_over_one_is_flat_at_the_corner(package):
    assert not np.any(value_and_slopes(package.op0, 0.0, 1.5))
    for wrt in itertools.product("xy", repeat=2):
        assert not package.op0.derivative(*wrt)([-2.0, 0], [0.5, 2.5]).any()


def test_the_values_are_those_of_the_formula(package):
    assert package.op0(-2.0, [0, -1]).tolist() == [1, np.inf]
    assert package.nested(-2.0, 0.0) == 0 and np.isnan(package.nested(-2.0, -1.0))
    assert np.isnan(package.logged(-2.0, -1.0))


def test_a_clamped_divisor_gets_a_warning(package, gen_ops_command):
    said = gen_ops_command(Path(package.__file__).parents[1]).stderr
    assert re.findall(r"(\w+), d/dx is NaN where (.*) is 0", said) == [("bump", "max(x, 0)")]
