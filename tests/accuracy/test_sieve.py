"""Holes that are too thin for the search's own samples."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from gen_ops import ops
from gen_ops.codegen.explain.floats import Floats
from gen_ops.codegen.graph.machine import to_machine
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read import read_formula
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.stabilise import subject_of
from gen_ops.codegen.verify.sieve import Comparison, Sieve
from gen_ops.symbolic.expr import call, select, variable

X, Y = map(variable, "xy")


@functools.cache
def value_of(text, inputs=("x",), data=(), positive=(), order=0):
    """A function from a dtype and rows to the generated value at each."""
    table = {"inputs": [*inputs], "data": [*data], "domain": dict.fromkeys(positive, "(0, inf)")}
    spec = replace(read_table("f", table | {"expr": text}), order=order)
    partial = build_op(spec).results[0].partials[0]
    return lambda dtype, *rows: Floats(inputs + data, rows, dtype).generated(partial).tolist()


def test_a_planted_hole_is_found_unless_it_is_excused():
    spec = read_table("f", {"inputs": ["x", "y"], "expr": "x*y"})
    inside = to_machine(call("and", call("lt", abs(X - 3), 0.1), call("lt", abs(Y - 2), 0.5)))
    sieve, holed = Sieve(subject_of(spec, X * Y)), select(inside, X * Y * 1.001, X * Y)
    rows = np.array(sieve.suspects([Comparison(holed, X * Y)]))
    assert len(rows) and (abs(rows - [3, 2]) < [0.11, 0.51]).all()
    assert (
        sieve.suspects([Comparison(holed, X * Y, excused=inside), Comparison(X * Y, X * Y)]) == []
    )


def test_a_sliver_beside_a_threshold_is_found():
    spec = read_table("f", {"inputs": ["x", "y"], "expr": "x*y"})
    is_near = call("lt", abs(X - 3) + abs(Y + 740) / 4, 1)
    holed = select(call("and", call("le", Y, -740), is_near), X * Y * 1.001, X * Y)
    rows = Sieve(subject_of(spec, X * Y)).suspects([Comparison(to_machine(holed), X * Y)])
    assert rows and all(-744 < y <= -740 for _, y in rows)


def test_a_noisy_or_of_two_unlikely_causes():
    value = value_of("-log(1 - (1 - sigmoid(a))*(1 - sigmoid(b)))", ("a", "b"), order=2)
    a, b = np.float32([-4.8542976, -8.122928]).tolist()
    right = -np.log(1 - 1 / (1 + np.exp(a)) / (1 + np.exp(b)))
    assert value("float32", (a, b)) == pytest.approx([right], rel=2e-6)


def test_a_float64_form_shows_its_cancellation_beside_itself():
    spec = read_formula("exp(x) - 1")
    form = to_machine(spec.results[0])
    rows = Sieve(subject_of(spec, form)).suspects([Comparison(form, form)])
    assert rows and all(abs(x) < 0.1 for (x,) in rows)


def test_one_near_miss_does_not_bring_the_plain_form_back():
    x, alpha = np.float32([-0.0107429763302207, 73.11451721191406])
    assert ops.snake.derivative("x")(x, alpha) == pytest.approx(9.62284153e-09, rel=5e-3)


def test_a_threshold_on_a_size_is_tested_on_both_sides():
    x = np.array([-1, 1]) * 6.879308195396425e-148
    assert ops.log1mexp.derivative("x", "x")(x) == pytest.approx(-1 / x**2, rel=1e-14)


@pytest.mark.parametrize(
    ("dtype", "row", "exact"),
    [
        ("float32", (-1.903e-4, 2.813e-3, 0.01586), -26.63705978),
        (
            "float64",
            (-0.148, 0.233, 1.77),
            -40.514770443,
        ),  # as typed, the sum is negative
    ],
)
def test_a_log_of_a_sum_that_cancels(dtype, row, exact):
    text = "z = (mu - best)/s\nlog(s*(z*(1 + erf(z/sqrt(2)))/2 + exp(-z**2/2)/sqrt(2*pi)))"
    value = value_of(text, ("mu", "s"), ("best",), ("s",))
    assert value(dtype, row) == pytest.approx([exact], rel=1e-6)


def test_a_square_of_a_product_that_underflows_inside():
    value = value_of("(z*x*y)**2", ("x", "z"), ("y",))
    rows = [(6e-168, 8e226, 2.5e-165), (8e226, 6e-168, 2.5e-165), (6e-168, 2.5e-165, 8e226)]
    assert value("float64", *rows) == pytest.approx([1.44e-210] * 3, rel=1e-14, abs=0)


def test_a_range_that_is_not_real_stays_nan():
    found = value_of("log1p(atan(max(x, x)/(x*x)))")("float64", (-0.59,), (-0.01,))
    assert np.isnan(found).all()


def test_a_polynomial_that_is_shifted_to_its_root_does_not_serve_near_zero():
    x, y = np.float32([2.401644e-07, 6.06037e-09]).tolist()
    found = value_of("log(x/y + 2 - y)", ("x", "y"), order=2)("float32", (x, y))
    assert found == pytest.approx([np.log(x / y + 2 - y)], rel=1e-6)


def test_no_branch_is_fitted_to_the_luck_at_the_edge_of_the_domain():
    value = value_of("log(log1p(y) + ((1 + z) + x))", ("x", "z"), ("y",), order=2)
    assert value("float64", (-1.0, 0.0, 0.0), (-3.0, 2.0, 0.0)) == [-np.inf, -np.inf]
