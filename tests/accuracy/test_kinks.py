"""Formulas of many variables that choose between functions of different ones."""

import numpy as np
import pytest
from flint import arb, ctx
from gen_ops import Tensor, autograd, func
from gen_ops.accuracy.reference import Reference
from gen_ops.codegen.derive import derive
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read import read_formula
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.stabilise import subject_of
from gen_ops.codegen.stabilise.rounds import Rounds, Shared
from gen_ops.codegen.stabilise.witness import piece_at
from gen_ops.codegen.verify.evidence import Batch
from gen_ops.codegen.verify.rules import check_form
from gen_ops.codegen.verify.truth import QuickReference
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import NAN, all_of, variable

OPS = '''
[library]
targets = ["engine", "numpy"]

[ops.policy]
inputs = ["lp"]
data = ["old", "ref", "gain"]
expr = """
r = exp(lp - old)
exp(ref - lp) - (ref - lp) - 1 - min(r*gain, clip(r, 0.8, 1.2)*gain)
"""

[ops.smooth_min]
inputs = ["a", "b"]
params = { k = 0.5 }
domain = { k = "(0, inf)" }
expr = """
h = max(k - abs(a - b), 0)/k
min(a, b) - h*h*k/4
"""

[ops.saturated]
params = { y = 1.0 }
expr = "tanh(y*x*max(y, x))"
order = 1

[ops.cone]
inputs = ["x", "z"]
data = ["y"]
expr = "(hypot(y, z) - x)*(1 - z)"
order = 1

[ops.gates]
inputs = ["i", "f"]
data = ["m"]
expr = """
n = max(f + m, i)
exp(i - n) + exp(f + m - n)
"""
'''
EPS = np.finfo(float).eps


@pytest.fixture(scope="module")
def package(generate):
    return generate(OPS)


def test_a_term_beside_a_kink_keeps_its_digits(package):
    assert package.policy(0.0, 0.0, 1e-9, 0.0) == pytest.approx(5.000000001666667e-19, 8 * EPS, 0)
    slope = package.policy.derivative("lp")(0.0, 0.0, 1e-9, 0.0)
    assert slope == pytest.approx(-1.0000000005e-9, 8 * EPS, 0)


@pytest.mark.parametrize(
    ("ratio", "gain", "slope"), [(1, 2, -2), (1.1, 2, -2.2), (2, 2, 0), (2, -2, 4), (0.5, -2, 0)]
)
def test_each_side_of_a_kink_has_its_slope(package, ratio, gain, slope):
    got = package.policy.derivative("lp")(0.0, -np.log(ratio), 0.0, float(gain))
    assert got == pytest.approx(slope, 8 * EPS, 0)


def test_a_tie_is_split_equally(package):
    assert [package.gates.derivative(name)(3.0, 1.0, 2.0) for name in "if"] == [0, 0]
    assert package.gates.derivative("i", "i")(3.0, 1.0, 2.0) == 1  # as on either side


def test_a_form_for_one_side_does_not_serve_at_the_tie(package):
    curvature = package.smooth_min.derivative("a", "a")
    assert curvature([0.75, 0.5, 0.25], 1.0).tolist() == [-1, -0.25, 0]


def test_a_tie_has_its_own_stable_form(package):
    slope = package.saturated.derivative("x")(3.0, y=3.0)
    assert slope == pytest.approx(13.5 / np.cosh(27.0) ** 2, 100 * EPS, 0)


def test_a_factor_keeps_its_slope_at_the_tip_of_a_norm(package):
    assert package.cone.derivative("z")([-3.0, 0.0, 2.0], 0.0, 0.0).tolist() == [-3, 0, 2]


@pytest.mark.parametrize("a", [-1.0, 2.0, 3.0])
def test_each_sign_of_data_is_a_piece_of_its_own(a):
    [formula] = read_formula("x + sign(a - b)").results
    point = {variable("x"): arb(0.5), variable("a"): arb(a), variable("b"): arb(2)}
    piece = piece_at(formula, point, point, frozenset("x"))
    columns = {"x": 0.5, "a": np.array([-1.0, 2.0, 3.0]), "b": 2.0}
    assert (evaluate(all_of(piece.guards), columns) == (columns["a"] == a)).all()
    assert evaluate(piece.formula, {"x": 0.5}) == 0.5 + np.sign(a - 2)


def test_a_sign_that_rounding_decides_is_no_fault_of_the_generator():
    spec = read_formula("sign((w - z/y)**3)")
    subject, row = subject_of(spec, spec.results[0]), {"w": 1 / 3, "z": 1.0, "y": 3.0}
    rows = [tuple(row[name] for name in subject.names)]
    batch = Batch(subject, rows, list(map(Reference(subject), rows)), "float64", {})
    assert batch.simulator.value(subject.formula) != batch.expected(()).exact
    check_form(batch, subject.formula, ())


def test_a_tail_behind_a_kink_is_compensated(package):
    i, f, m = -1.368554096706006, -0.07669375603188286, -155.1435857914703
    with ctx.workprec(200):
        exact = float((arb(f) + arb(m) - arb(i)).exp())
    assert package.gates.derivative("f", "f")(i, f, m) == pytest.approx(exact, 16 * EPS, 0)


def test_a_difference_is_recognised_outside_its_function():
    [result] = build_op(read_formula("exp(a - b) - a + b - 1", order=1)).results
    outline = result.partials[0].outlines["float64"]
    assert outline.text.lstrip("-") == "g1(_u1)"


def test_nan_is_no_answer_where_the_plain_form_is_finite():
    spec = read_formula("a/b")
    subject = subject_of(spec, spec.results[0])
    rounds = Rounds(Shared(subject, derive(subject.formula, subject.inputs, 2)), "float64")
    search = rounds.searches[0]
    [guards] = [option.guards for option in search.candidates if option.form is NAN]
    allowed = rounds.evidence.value(all_of(guards))
    assert allowed.any()
    assert not np.isfinite(rounds.evidence.value(subject.formula)[allowed]).any()


@pytest.mark.parametrize("tie", [0.0, -9.25e-7, 1.5e17])
def test_the_limits_at_a_tie_do_not_depend_on_its_size(tie):
    spec = read_table("f", {"inputs": ["f"], "data": ["y"], "expr": "log(1 + abs(f - y))"})
    subject = subject_of(spec, spec.results[0])
    reference = QuickReference(subject, derive(subject.formula, subject.inputs, 2))
    assert float(reference((tie, tie)).known[0, 0].value) == pytest.approx(-1)


@pytest.mark.parametrize(
    ("typed", "above", "below"),
    [
        ("max(0, x) + min(0, 2*(exp(x) - 1))", 1, 2),
        ("max(1 - exp(-x), 0)", 1, 0),
        ("abs(log(x + 1))", 1, -1),
        ("abs(sigmoid(x) - 0.5)", 0.25, -0.25),
    ],
)
@pytest.mark.parametrize("shape", ["{}", "sum({})"])
def test_a_side_that_rounds_to_zero_is_no_tie(generate, shape, typed, above, below):
    op = generate(f'[library]\ntargets = ["engine"]\n[ops.f]\nexpr = "{shape.format(typed)}"').f
    x = Tensor(np.array([1e-20, -1e-20]))
    x.attach_grad()
    with autograd.record():
        y = op(x)
    [slope] = autograd.grad(y, [x], Tensor(np.ones(y.shape)))
    assert slope.numpy() == pytest.approx([above, below])


def test_an_op_that_is_given_one_value_twice_has_its_curvature(generate):
    op = generate('[ops.larger]\ninputs = ["a", "b"]\nexpr = "max(a, b)**2"').larger
    assert func.grad(func.grad(lambda x: op(x, x)))(np.array(1.5)) == 2
