"""Functions of a norm with scales and weights, at and near 0, as a row and with a shape."""

import math

import numpy as np
import pytest
from gen_ops import func
from gen_ops.codegen import define
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from numpy.testing import assert_allclose

L, K = 0.7, 2.5
# For each: the formula, and the coefficients of t**0, t**2 and t**3 in its series.
SMOOTH = {
    "matern3": ("k*(1 + sqrt(3)*t/l)*exp(-sqrt(3)*t/l)", K, -1.5 * K / L**2, 3**0.5 * K / L**3),
    "matern5": ("(1 + sqrt(5*s)/l + 5/3*s/l**2)*exp(-sqrt(5*s)/l)", 1, -5 / 6 / L**2, 0),
    "unscaled": ("(l + t)*exp(-t/l)", L, -1 / (2 * L), 1 / (3 * L**2)),
    "wendland": ("max(l - t, 0)**4*(l + 4*t)/l**5", 1, -10 / L**2, 20 / L**3),
    "two_roots": ("t*sqrt(k*s)", 0, K**0.5, 0),
    "fair": ("t - l*log(1 + t/l)", 0, 1 / (2 * L), -1 / (3 * L**2)),
    "cauchy": ("log(1 + (t/l)**2)", 0, 1 / L**2, 0),
    "fene": ("-k*log(1 - (t/l)**2)", 0, K / L**2, 0),
    "tukey": ("1 - (1 - (t/l)**2)**3 if t < l else 1", 0, 3 / L**2, 0),
    "worm": ("1/(1 - t/l) - 1 - t/l", 0, 1 / L**2, 1 / L**3),
}
# For each: the formula, a value of `a` at which it has no kink, and its curvature there.
SOMETIMES = {
    "spring": ("(t - a)**2", 0.0, 2),
    "slack": ("max(t - a, 0)**2", 0.0, 2),
    "power": ("exp(-(t/l)**a)", 2.0, -2 / L**2),
    "p_norm": ("(sum(abs(x)**a)**(1/a))**2", 2.0, 2),
    "damped": ("exp(-a*t)*(cos(3*t) + a/3*sin(3*t))", 0.7, -9.49),
    "negative_scale": ("(1 + a*t)*exp(-a*t)", -3.0, -9),
}
CANCELLING = "sqrt(l**4 + k*s) - l**2", "1 - (1 + s/l)**-k", "sum(1 - (1 - x**2)**3)"


def table(name, formula, kind):
    lines = ["s = sum(x**2)"] * ("s" in words(formula)) + ["t = norm(x)"] * ("t" in words(formula))
    params = {p: x for p, x in {"l": L, "k": K, "a": 1.0}.items() if p in words(formula)}
    return f"""
[ops.{name}_{kind}]
inputs = ["x"]
params = {{ {", ".join(f"{p} = {x}" for p, x in params.items())} }}
{"shape = { x = [2] }" * (kind == "shaped")}
expr = '''{chr(10).join([*lines, formula])}'''
"""


def words(formula):
    return "".join(c if c.isalpha() else " " for c in formula).split()


@pytest.fixture(scope="module", params=["row", "shaped"])
def op(request, generate):
    formulas = {name: first for name, (first, *_) in (SMOOTH | SOMETIMES).items()}
    tables = (table(name, formula, request.param) for name, formula in formulas.items())
    package = generate('[library]\ntargets = ["engine", "numpy"]\n' + "".join(tables))
    return lambda name: getattr(package, f"{name}_{request.param}")


@pytest.mark.parametrize("t", [0.0, 5e-10])
@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_one_follows_its_series(op, name, t):
    (_, a0, a2, a3), unit = SMOOTH[name], np.array([0.6, -0.8])
    hessian = (2 * a2 + 3 * a3 * t) * np.eye(2) + 3 * a3 * t * np.outer(unit, unit)
    assert_allclose(op(name)(t * unit), a0 + a2 * t**2 + a3 * t**3, rtol=1e-14)
    assert_allclose(func.grad(op(name))(t * unit), (2 * a2 + 3 * a3 * t) * t * unit, rtol=1e-14)
    assert_allclose(func.hessian(op(name))(t * unit), hessian, rtol=0, atol=1e-14 * abs(a2))


@pytest.mark.parametrize("name", SOMETIMES)
def test_a_param_that_removes_the_kink_gives_the_true_hessian(op, name):
    _, a, curvature = SOMETIMES[name]
    found = func.hessian(lambda x: op(name)(x, a=a))(np.zeros(2))
    assert_allclose(found, curvature * np.eye(2), rtol=1e-14)


def test_a_true_kink_keeps_its_slope_of_zero(op):
    assert op("spring")(np.zeros(2), a=3.0) == 9
    assert not func.grad(lambda x: op("spring")(x, a=3.0))(np.zeros(2)).any()
    assert_allclose(func.grad(lambda x: op("spring")(x, a=3.0))(np.array([3.0, 4])), [2.4, 3.2])


def test_a_scale_may_be_zero_or_tiny(op):
    x = np.array([3.0, 4.0])
    assert op("slack")(x, a=0.0) == 25
    assert op("fair")(x, l=1e-200) == 5


def test_a_negative_scale_is_computed_as_typed(op):
    found = op("negative_scale")(np.array([0.3, 0.4]), a=-3.0)
    assert_allclose(found, -0.5 * math.exp(1.5), rtol=1e-15)


@pytest.mark.parametrize("shape", [{}, {"x": [2], "y": [2]}], ids=["row", "shaped"])
def test_two_norms_and_another_term(shape):
    expr = "exp((norm(x) - a)**2/2 + (norm(y) - a)**2/2) - 1 + log(1 + exp(b*sum(y) + b))"
    op = define(expr, inputs=["x", "y"], params={"a": 0.0, "b": 1000.0}, shape=shape)
    zero = np.zeros(2)
    assert op(zero, zero) == 1000
    assert_allclose(func.hessian(lambda x: op(x, zero))(zero), np.eye(2), atol=1e-14)
    assert_allclose(func.hessian(lambda y: op(zero, y))(zero), np.eye(2), atol=1e-14)


def test_a_sign_of_what_is_constant_at_the_tip():
    expr = "t = tanh(sqrt(sum(x**2) + 0.25))\nexp(sign(t)*log1p(abs(t)) - t*log(t))"
    t = math.tanh(0.5)
    assert_allclose(define(expr, shape={"x": [3]})(np.zeros(3)), (1 + t) / t**t, rtol=1e-15)


def test_a_short_period_is_no_pole():
    periodic = {"inputs": ["x"], "params": {"l": L}, "domain": {"l": "(0, inf)"}}
    op = build_op(read_table("f", periodic | {"expr": "exp(-2*sin(pi*norm(x)/l)**2)"}))
    assert not any("near l = 0" in caveat for caveat in op.rows.caveats)


def test_a_row_keeps_a_small_value_that_cancels_against_a_param(generate):
    tables = (table(f"op{i}", formula, "row") for i, formula in enumerate(CANCELLING))
    package = generate('[library]\ntargets = ["engine", "numpy"]\n' + "".join(tables))
    found = [getattr(package, f"op{i}_row")(np.array([3e-10, 4e-10])) for i in range(3)]
    assert_allclose(found, np.array([K / 2 / L**2, K / L, 3]) * 25e-20, rtol=1e-14)
