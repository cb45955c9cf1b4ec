"""Slopes are NaN where the value is, and pay for that test only where it can hold."""

import math

import numpy as np
import pytest
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import postorder

OPS = """
[library]
targets = ["engine", "numpy", "c"]

[ops.proven]
inputs = ["x", "a"]
domain = { x = "(0, 1)", a = "(0, inf)" }
expr = "log(1 - x*a/(1 + a)*x)"
order = 1

[ops.sampled]
domain = { x = "(0, inf)" }
expr = "log(sinh(x) - x)"
order = 1

[ops.ratio]
inputs = ["x", "a"]
expr = "log(x/a)"
order = 1

[ops.shifted]
inputs = ["x", "z"]
params = { y = 1.5 }
expr = "log1p(x/y) - z"

[ops.partly]
expr = "log(sinh(x) - x)"
order = 1
"""


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_slopes_are_nan_where_the_value_is(generate, backend, dtype):
    def both(name, *point):
        op = getattr(generate(OPS), name).on_backend(backend)
        return [float(f(*map(dtype, point))) for f in (op, op.derivative("x"))]

    assert both("proven", 0.5, 1) == pytest.approx([math.log(0.875), -4 / 7])
    assert both("proven", -1, 1) == pytest.approx([math.log(0.5), 2])  # off the domain, and real
    assert np.isnan(both("proven", 2, 1)).all()
    tiny = np.finfo(dtype).tiny
    assert np.isnan(both("ratio", -tiny, 1 / tiny)).all()  # the ratio underflows to -0
    for name in ("sampled", "partly"):
        assert both(name, 1e-9) == pytest.approx([math.log(1e-27 / 6), 3e9])
        assert np.isnan([both(name, -1), both(name, -1e-3)]).all()


def test_a_slope_does_not_compute_a_value_that_is_always_real():
    table = {"expr": "log(sinh(x) - x)", "domain": {"x": "(0, inf)"}, "order": 1}
    op = build_op(read_table("f", table))
    value, slope = (partial.kernel.full["float64"] for partial in op.results[0].partials)
    logs = [sum(step.op in ("log", "log1p") for step in each.steps) for each in (value, slope)]
    assert logs[1] < logs[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_partial_is_nan_just_where_the_value_is(generate, dtype):
    x, z, y = (np.random.default_rng(0).normal(size=(3, 2000)) * [[9], [1], [20]]).astype(dtype)
    curvature = generate(OPS).shifted.derivative("z", "z")(x, z, y=y)
    np.testing.assert_array_equal(curvature, np.where(x / y < -1, np.nan, 0))


def test_a_warning_at_the_end_of_a_function_keeps_close_to_it():
    table = {"inputs": ["x", "y"], "expr": "acosh(x*y)", "order": 1}
    caveats = build_op(read_table("f", table)).results[0].caveats
    assert any(caveat.covers({"x": 3.0, "y": 1 / 3}) for caveat in caveats)
    assert not any(caveat.covers({"x": x, "y": 1.2 / x}) for caveat in caveats for x in (0.5, 3))


@pytest.mark.parametrize("formula", ["x*sigmoid(x)", "x**2 if x > 0 else 0"])
def test_a_nan_that_arithmetic_can_pass_on_costs_no_test(formula):
    slope = build_op(read_table("f", {"expr": formula, "order": 1})).results[0].partials[1]
    [form] = slope.kernel.full["float64"].graphs(["x"])
    assert not any(node.op == "ne" for node in postorder([form]))
    found = evaluate(form, {"x": np.array([-math.inf, math.nan, 1e300])})
    np.testing.assert_array_equal(np.sign(found), [0, math.nan, 1])
