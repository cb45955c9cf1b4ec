import itertools

import numpy as np
import pytest
from gen_ops.codegen.cut.logistic import in_logistic_terms
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.schedule.share import share_magnitudes
from gen_ops.codegen.stabilise.candidate import with_one_division
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import call, postorder, select, variable

x, y = variable("x"), variable("y")
EDGES = [-np.inf, -3.0, -0.0, 0.0, 0.1, 3.0, np.inf, np.nan]
POINTS = dict(zip("xy", np.array(list(itertools.product(EDGES, EDGES))).T, strict=True))
DIFFERENCES = [x - y, y - x, -(x - y), -(y - x)]


def folded():
    """Every way to choose between differences by the sign of one."""
    for tested, yes, no in itertools.product(DIFFERENCES, repeat=3):
        for op in ("lt", "le"):
            yield select(call(op, tested, 0), yes, no)
            yield select(call(op, 0, tested), yes, no)
    for tested, side, factor in itertools.product(DIFFERENCES, DIFFERENCES, [2, -3]):
        yield select(call("lt", tested, 0), factor * side, -(factor * side))
        yield select(call("le", 0, factor * tested), side, -side)


@pytest.mark.parametrize("outer", ["exp", "abs", "cos", "erfc", "expm1", "sin"])
def test_no_bit_changes(outer):
    roots = [call(outer, inner) for inner in (*DIFFERENCES, *folded())]
    for before, after in zip(roots, share_magnitudes(roots), strict=True):
        wanted, got = evaluate(before, POINTS), evaluate(after, POINTS)
        np.testing.assert_array_equal(got, wanted)
        assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()


def test_three_spellings_share_one_exponential():
    spellings = [-abs(x - y), -abs(y - x), select(call("lt", x - y, 0), -(y - x), y - x)]
    shared = share_magnitudes([call("exp", spelling) for spelling in spellings])
    assert [node.op for node in postorder(shared)].count("exp") == 1


@pytest.mark.parametrize(
    "expr", ["a*sigmoid(a)*b", "silu(a)*b", "(1 - sigmoid(a))*b + sigmoid(a)*b**2*c"]
)
def test_a_gate_and_its_slope_share_one_exponential(expr):
    spec = read_table("f", {"inputs": ["a", "b", "c"][: 2 + ("c" in expr)], "expr": expr})
    gradient = build_op(spec).results[0].gradient
    for dtype in ("float32", "float64"):
        assert [step.op for step in gradient.usual[dtype].steps].count("exp") == 1


@pytest.mark.parametrize(
    "expr",
    [
        *("1 - sigmoid(x)", "sigmoid(x) - 1", "tanh(x) + 1", "1 - tanh(x)", "tanh(x) - 1"),
        *("1 - tanh(x)**2", "1/(exp(x) + 1)", "exp(x)/(1 + exp(x))", "log(exp(x) + 1)"),
        *("log1p(exp(-x))", "log(1 - 1/(1 + exp(-x)))"),
    ],
)
def test_each_logistic_spelling_is_an_identity(expr):
    [typed], points = read_table("f", {"expr": expr}).results, {"x": np.linspace(-3, 3, 13)}
    form = in_logistic_terms(typed)
    assert {node.op for node in postorder([form])}.isdisjoint({"exp", "tanh", "log", "sub"})
    np.testing.assert_allclose(evaluate(form, points), evaluate(typed, points), rtol=1e-13)


def test_the_slope_of_a_sigmoid_is_one_quotient():
    typed = call("sigmoid", x) * y * (x * call("sigmoid", -x))
    form, points = with_one_division(typed).form, {"x": np.linspace(-3, 3, 13), "y": np.array(2.0)}
    assert [node.op for node in postorder([form])].count("div") == 1
    np.testing.assert_allclose(evaluate(form, points), evaluate(typed, points), rtol=1e-14)
