"""Where a formula is smooth at a tie of its branches, the op has its true derivatives there."""

import functools
import math

import numpy as np
import pytest
from gen_ops import func
from gen_ops.codegen import define
from gen_ops.codegen.commands.project import open_library
from gen_ops.codegen.explain.floats import Floats
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from numpy.testing import assert_allclose

OPS = """
[library]
targets = ["engine", "numpy"]

[ops.utility]
inputs = ["c", "g"]
domain = { c = "(0, inf)", g = "(0, inf)" }
expr = "where(g == 1, log(c), (c**(1 - g) - 1)/(1 - g))"

[ops.softplus]
order = 1
expr = "max(x, 0) + log1p(exp(-abs(x)))"

[ops.filled]
order = 1
expr = "1 if x == 0 else expm1(x)/x"

[ops.rotate]
inputs = ["w", "v"]
shape = { w = [3], v = [3] }
order = 1
expr = '''
t = norm(w)
v if t == 0 else v + sin(t)/t*cross(w, v) + (1 - cos(t))/t**2*cross(w, cross(w, v))
'''

[ops.arc]
shape = { x = [2] }
expr = "sin(x[0]*x[1])/x[1] + x[1] if x[1] != 0 else x[0]"

[ops.to_ball]
expr = "where(norm(x) > 0, x*tanh(norm(x))/norm(x), 0)"

[ops.twice_guarded]
expr = '''
is_zero = sum(x**2) == 0
n = sqrt(where(is_zero, 1, sum(x**2)))
where(is_zero, 0, x*tanh(n)/n)
'''

[ops.unit]
expr = "0 if norm(x) == 0 else x/norm(x)"
"""
# In `s = sum(x)` and `q = sum(x*x)`: the slope and the curvature by one entry, at 0.
SMOOTH = {
    "sign(s)*log1p(abs(s)) + q": (1, None),
    "relu(s) - relu(-s) + q": (1, 2),
    "max(s, q) + log1p(exp(-abs(s - q)))": (0.5, 1.25),
    "log(cosh(abs(s))) + q": (0, 3),
    "exp(-clip(q, 0, 10))": (0, -2),
    "sqrt(max(q, 0) + 1)": (0, 1),
    "max(s, 0) + abs(s) + q": (0.5, 2),  # a true kink keeps its conventions
}
SMOOTH_OPS = '[library]\ntargets = ["engine", "numpy"]\n' + "".join(
    f'[ops.{kind}{i}]\n{shape}\nexpr = "s = sum(x)\\nq = sum(x*x)\\n{expr}"\n'
    for i, expr in enumerate(SMOOTH)
    for kind, shape in (("row", ""), ("shaped", "shape.x = [2]"))
)


@pytest.mark.parametrize("kind", ["row", "shaped"])
@pytest.mark.parametrize("expr", SMOOTH)
def test_a_kink_behind_a_sum(generate, expr, kind):
    op = getattr(generate(SMOOTH_OPS), f"{kind}{list(SMOOTH).index(expr)}")
    slope, curvature = SMOOTH[expr]
    assert_allclose(func.grad(op)(np.zeros(2)), slope)
    if curvature is not None:
        assert_allclose(np.diag(func.jacobian(func.grad(op))(np.zeros(2))), curvature)
    assert np.isnan(op(np.array([np.nan, 0])))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_an_elementwise_formula(generate, order, dtype):
    op, point = generate(OPS).utility, np.array([0.375, 1], dtype)
    got = op.derivative(*"g" * order)(*point) if order else op(*point)
    exact = (-1) ** order * math.log(0.375) ** (order + 1) / (order + 1)
    assert_allclose(got, exact, rtol=16 * np.finfo(dtype).eps)


def test_past_its_order_a_derivative_is_right_or_nan(generate):
    ops = generate(OPS)
    assert ops.softplus.derivative(*"xx")(0.0) == pytest.approx(1 / 4)
    assert ops.softplus.derivative(*"xxxx")(0.0) == pytest.approx(-1 / 8)
    assert (ops.filled(0.0), ops.filled.derivative("x")(0.0)) == (1, 0.5)
    assert np.isnan(ops.filled.derivative(*"xx")(0.0))


def test_a_rotation_has_its_slope_at_the_identity(generate):
    v = np.array([1.0, 2, 3])
    assert_allclose(generate(OPS).rotate.derivative("w")(np.zeros(3), v), np.cross(np.eye(3), v).T)


def test_a_test_of_one_entry(generate):
    arc, x = generate(OPS).arc, np.array([3.0, 0])
    assert_allclose(arc.derivative("x")(x), [1, 1])
    assert_allclose(arc.derivative("x", "x")(x), [[0, 0], [0, -9]])


@pytest.mark.parametrize("name", ["to_ball", "twice_guarded"])
def test_a_row_has_its_slope_at_the_origin(generate, name):
    op = getattr(generate(OPS), name)
    assert_allclose(op(np.zeros(3)), 0)
    assert_allclose(func.jacobian(op)(np.zeros(3)), np.eye(3))


def test_a_branch_at_a_jump_keeps_its_value_and_slope(generate):
    unit = generate(OPS).unit
    assert_allclose(unit(np.zeros(3)), 0)
    assert_allclose(func.jacobian(unit)(np.zeros(3)), 0)


@pytest.mark.parametrize(
    ("expr", "place"),
    [
        ("0 if sum(x) == 0 else sum(x)*sum(y)", "sum(x)"),
        ("0 if sum(x) == 0 else max(sum(y), 0)*sin(sum(x))**2/sum(x)", "sum(x)"),
        ("1 if sum(x) == 0 else sum(x)*sum(y)", None),  # a jump
        ("0 if sum(x) == 0 else abs(sum(x))*sum(y)", None),  # a kink
        ("0 if norm(x) == 0 else sum(x)**4/sum(x*x)", None),  # smooth only along lines
        ("0 if sum(y) == 0 else sum(x)*sum(y)", None),  # data have no slope
        ("1 if sum(x) == 0 else expm1(a*sum(x))/sum(x)", None),  # a jump, unless a = 1
    ],
)
def test_a_patch_that_stays_is_warned_of(expr, place, tmp_path):
    table = f'[ops.f]\ndata = ["y"]\nparams.a = 1.0\nexpr = "{expr}"'
    (tmp_path / "ops.toml").write_text(table)
    op = build_op(open_library(tmp_path / "ops.toml").ops[0])
    warned = [c.split(",")[0] for c in op.rows.caveats if "branch" in c]
    assert warned == [f"partials: wrong where {place} is 0"] * bool(place)
    assert "select" in op.rows.results[0].formula


@pytest.mark.parametrize(
    ("expr", "curvature"),
    [
        ("r + log1p(exp(-2*r)) - log(2)", 1),  # whose value there is a 0 that cancels
        ("exp(-r**2/l**2/2)", -4),
        ("(1 + sqrt(3)*r/l)*exp(-sqrt(3)*r/l)", -12),
        ("l*log(cosh(r/l))", 2),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_smooth_function_of_a_distance(expr, curvature, dtype):
    spec, [result] = of_a_distance(expr)
    names = [variable.name for variable in spec.variables]
    rows = [row[: len(names)] for row in [(0.0, 0.0, 0.5), (-3.25, -3.25, 0.5)]]
    assert_allclose(Floats(names, rows, dtype).generated(result.partials[2]), curvature, rtol=1e-6)
    assert not result.caveats


def test_a_tie_between_two_rounded_values():
    expr = "r = abs(log(x) - log(y))\nr - log1p(r)"
    op = define(expr, inputs=["x"], data=["y"], domain=dict.fromkeys("xy", "(0, inf)"))
    assert_allclose(op.derivative("x", "x")([2.0, 5.0], [2.0, 5.0]), [1 / 4, 1 / 25], rtol=1e-14)


@functools.cache
def of_a_distance(expr):
    table = {"inputs": ["x"], "data": ["y"], "expr": f"r = abs(x - y)\n{expr}"}
    table |= {"params": {"l": 0.5}, "domain": {"l": "(0, inf)"}} if "/l" in expr else {}
    return (spec := read_table("f", table)), build_op(spec).results


def test_entries_that_tie_after_a_logarithm():
    expr = "r = abs(log(x) - log(y))\nq = min(r, 1)\nsum(q**2/2 + (r - q))"
    op = define(expr, inputs=["x"], data=["y"], shape={"x": [2], "y": [2]})
    assert_allclose(op.derivative("x", "x")([2.0, 5.0], [2.0, 5.0]), np.diag([1 / 4, 1 / 25]))


def test_an_entry_of_a_shape_whose_kink_is_behind_a_limit():
    table = {"shape": {"x": [2]}, "expr": "sum(log(sinh(abs(x)*a)/(abs(x)*a)))"}
    op = define(inputs=["x"], params={"a": 3.0}, **table)
    assert_allclose(op.derivative("x", "x")(np.zeros(2)), 3 * np.eye(2), rtol=1e-14)
