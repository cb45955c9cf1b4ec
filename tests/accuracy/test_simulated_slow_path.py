"""The generator judges the slow path on arrays, and must see what the shipped steps compute."""

import functools

import numpy as np
import pytest
from gen_ops.codegen.graph.machine import to_machine
from gen_ops.codegen.read import read_formula
from gen_ops.codegen.safety import with_tails
from gen_ops.codegen.verify.simulate import Simulator
from gen_ops.codegen.verify.slow import slowly
from gen_ops.symbolic.expr import ONE, variable
from gen_ops.symbolic.scaled import FLOAT64_TOP, Scaler

FORMULAS = [
    "x*y*y/(x*x)",
    "sqrt(x*x + y*y)",
    "log(x*x*y*y*y*y)",
    "x*y*exp(-abs(x))",
    "x*x/y if x*x < y*y*y else -y/(x*x)",
    "tanh(x*y)*x*x/(y*y)",
]


@pytest.mark.parametrize("text", FORMULAS)
def test_the_simulation_agrees_with_scaled_arithmetic(text):
    rng = np.random.default_rng(0)
    rows = rng.choice([-1, 1], (400, 2)) * 10.0 ** (rng.uniform(-1, 1, (400, 2)) ** 3 * 300)
    form, floats = to_machine(read_formula(text).results[0]), Simulator("xy", rows, "float64")
    shipped = floats.value(Scaler(FLOAT64_TOP)(with_tails(form)))
    assert not np.allclose(floats.value(form), shipped, 1e-3, 0), "no step leaves the range"
    np.testing.assert_allclose(slowly(form, "xy", rows), shipped, 1e-15, 1e-300)


@pytest.mark.parametrize(("top", "dtype", "bits"), [(1024, "float64", 50), (128, "float32", 20)])
def test_a_long_polynomial_in_a_sum_that_has_cancelled(top, dtype, bits):
    a, b = variable("a"), variable("b")
    form = functools.reduce(lambda total, k: k + (a - b) * total, range(2, 32), ONE)
    point = np.array([[2.0**bits + 0.5], [2.0**bits]], dtype)
    found = Simulator(["a", "b"], point.T.astype(float), dtype).value(Scaler(top)(form))
    assert found == pytest.approx(sum((31 - k) / 2**k for k in range(31)))


def in_both_ways(text, row):
    form = to_machine(read_formula(text).results[0])
    shipped = Simulator("xy", [row], "float64").value(Scaler(FLOAT64_TOP)(with_tails(form)))
    return [*shipped, *slowly(form, "xy", np.array([row]))]


@pytest.mark.parametrize("x", [1e9, 3e12, 7e15, 1e20, -1e30, 1e200, 1.7e308, -1.7e308])
def test_a_vast_exponent_leaves_the_others_whole(x):
    assert in_both_ways("y*exp(x)/exp(x)", (x, 12345.0)) == pytest.approx([12345] * 2)
    assert in_both_ways("(y*exp(x) + exp(x))/exp(x)", (x, 12345.0)) == pytest.approx([12346] * 2)
    assert in_both_ways("exp(y)*exp(x)/exp(x)", (x, -4e11)) == [0, 0]
    assert in_both_ways("log(sqrt(exp(x))*y)", (x, 1.0)) == pytest.approx([x / 2] * 2, rel=1e-14)


@pytest.mark.parametrize("size", [2.0**1000, 2.0**-1000])
def test_a_power_of_a_base_that_is_out_of_range_keeps_its_digits(size):
    found = in_both_ways("(x*x)**y", (3 * size, 0.45))
    assert found == pytest.approx([(3 * size) ** 0.9] * 2, rel=2e-15, abs=0)


def test_a_vast_power_of_a_base_beside_1_is_not_taken_for_1():
    assert in_both_ways("abs(x)**y", (1 + 2.0**-52, -7e18)) == [0, 0]


def test_an_exponential_of_an_exponential_has_its_limit():
    assert in_both_ways("exp(x)*exp(-y*exp(x))", (np.inf, 2.0)) == [0, 0]
