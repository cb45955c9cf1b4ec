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
