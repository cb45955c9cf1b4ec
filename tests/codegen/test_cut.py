"""Cutting is algebra, so each partial must come out equal to the plain one, in few atoms."""

import random
from fractions import Fraction

import numpy as np
import pytest
from gen_ops.accuracy.subject import Subject
from gen_ops.codegen.cut import solve, stabilise_atom
from gen_ops.codegen.cut.atoms import Atoms
from gen_ops.codegen.cut.compensate import compensated
from gen_ops.codegen.cut.join import Joiner
from gen_ops.codegen.cut.narrow import TooWide
from gen_ops.codegen.derive import derive
from gen_ops.codegen.graph.machine import to_machine, unmarked
from gen_ops.codegen.notation.parse import from_text
from gen_ops.codegen.schedule.lower import lower
from gen_ops.codegen.stabilise import search
from gen_ops.codegen.verify.ball_program import BallProgram
from gen_ops.codegen.verify.simulate import Simulator
from gen_ops.symbolic.balls import ball, precision
from gen_ops.symbolic.domain import Interval
from gen_ops.symbolic.expr import CONDITIONS, postorder, substitute

NAMES = ("a", "b", "s", "y", "p")
POINT = (0.625, -0.375, 1.75, 0.3125, 0.25)
SHAPES = """({}+{}) ({}-{}) {}*{} ({}/(1+{}**2)) ({}/s) ({})**2 exp({}/4) tanh({}) erf({})
log(1+({})**2) log(s*(2+sin({}))) sqrt(s+({})**2) s**({}) (1+1/s)*{} abs({})"""


def subject(text, inputs=("a", "b", "s")):
    formula = from_text(text, NAMES)
    data = ("y",) * ("y" in formula.variables)
    params = {"p": 0.25} if "p" in formula.variables else {}
    return Subject(formula, inputs, data, params, {"s": Interval(0), "p": Interval(0, 1)}, 2)


def joiner(whole):
    return Joiner(whole, whole.formula, Atoms(whole, stabilise_atom))


def random_formula(rng, depth):
    shape = rng.choice(SHAPES.split() if depth else NAMES)
    return shape.format(*(random_formula(rng, depth - 1) for _ in range(shape.count("{}"))))


def test_a_cut_partial_equals_the_plain_one():
    rng, checked = random.Random(11), 0
    for _ in range(150):
        whole = subject(f"{random_formula(rng, 2)} * {random_formula(rng, rng.choice((0, 1, 2)))}")
        try:
            cut = joiner(whole)
        except TooWide:
            continue
        for wrt, plain in derive(whole.formula, whole.inputs, 2).items():
            form = cut.partials[wrt].expr()
            for name, definition in reversed(cut.narrow.cuts.items()):
                form = substitute(form, {name: definition.expr()})
            with precision(200):
                got, exact = BallProgram([form, plain], NAMES)(list(map(ball, POINT)))
                assert abs(got - exact) < 1e-40 or not exact.is_finite(), (whole.formula, wrt)
        checked += 1
    assert checked > 100


@pytest.mark.parametrize(
    "text",
    [
        "-p*log(sigmoid(p*(a - b - s))) - (1 - p)*log(sigmoid(-p*(a - b - s)))",
        "b * a / (1 + exp(-a))",
        "s * tanh(a*b)",
        "4*b*((a/s)**12 - (a/s)**6)",
        "log(s * (2 + erf((a - y)/s)))",
    ],
)
def test_each_derivative_of_a_narrow_formula_is_one_product(text):
    partials = joiner(subject(text)).partials
    assert [wrt for wrt, partial in partials.items() if wrt and len(partial.terms) > 1] == []


def test_a_removable_pole_goes_into_the_atom():
    [(factors, _)] = joiner(subject("(s**a - 1)/a")).partials[0, 0].terms
    assert all(power > 0 for _, power in factors)


def test_a_branch_on_several_variables_has_no_cut():
    with pytest.raises(TooWide):
        joiner(subject("max(a, b) * s"))


@pytest.mark.parametrize("text", ["(pi - b/s)**-2", "exp(pi**2)*b*a", "(0 if pi > 0 else s)/a"])
def test_constants_are_settled_before_a_program_is_made(text):
    for joined in joiner(subject(text)).forms((), "float32"):
        assert all(node.variables for node in postorder([joined.form]) if node.op in CONDITIONS)
        assert lower([unmarked(joined.form)], NAMES).steps


def test_a_base_that_may_be_negative_is_not_put_under_a_log():
    with pytest.raises(TooWide):
        joiner(subject("a**y * b"))


def test_two_formulas_ask_for_the_same_atom():
    asked = []

    def remember(atom):
        asked.append(atom)
        return stabilise_atom(atom)

    solve(subject("b * sigmoid(a)", ("a", "b")), remember)
    solve(subject("sigmoid(b - a)", ("a", "b")), remember)
    assert len(asked) == 2
    assert asked[0] == asked[1]


def test_a_search_that_runs_out_keeps_its_best_form_and_says_so(monkeypatch):
    monkeypatch.setattr(search, "_WORK_FOR_AN_OP", 1)
    plain, stable = solve(subject("a - sin(a)", ("a",)))
    assert stable.forms.keys() == plain.keys()
    assert "value, float32: ran out of steps and loses digits" in str(stable.caveats[0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compensation_undoes_the_rounding_of_an_exponent(dtype):
    eps = float(np.finfo(dtype).eps)
    form, row = to_machine(from_text("exp(a - y)", NAMES)), (13 * eps, 0, 0, 40, 0)
    exact = Fraction(float(ball(-40).exp())) * (1 + 13 * Fraction(eps))
    errors = [
        abs(Fraction(Simulator(NAMES, [row], dtype).value(f)[0]) / exact - 1) / eps
        for f in (form, compensated(form, dtype))
    ]
    assert errors[1] < 2 < 10 < errors[0]
