"""Formulas of several variables that are 0/0 on a line, at that line and beside it."""

import itertools
import re

import mpmath
import numpy as np
import pytest
from gen_ops.accuracy.subject import Subject
from gen_ops.codegen.commands.project import open_library
from gen_ops.codegen.cut import stabilise_atom
from gen_ops.codegen.cut.atoms import Atoms
from gen_ops.codegen.cut.laurent import Expansion, H, NoLimit
from gen_ops.codegen.cut.removable import removable_poles
from gen_ops.codegen.pipeline import build_op
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import ONE, ZERO, call, fold, rebuild, substitute, variable
from gen_ops.symbolic.primitives import exp, log, sqrt

OPS = """
[library]
targets = ["engine", "numpy", "c"]

[ops.extinct]
inputs = ["a", "b"]
domain = { a = "(0, inf)", b = "(0, inf)" }
expr = "b*(exp(2*(a - b)) - 1)/(a*exp(2*(a - b)) - b)"
order = 1

[ops.quantile]
inputs = ["a"]
data = ["b"]
domain = { b = "(0, 1)" }
expr = "(b**a - (1 - b)**a)/a"

[ops.divergence]
inputs = ["a"]
data = ["b"]
domain = { b = "(0, inf)" }
expr = "(b**a + a - 1 - a*b)/(a*(a - 1))"
order = 1
"""
# The formula, a point at its pole, and the partials.
CASES = {
    "two rates are equal": (
        "extinct",
        lambda a, b: b * (mpmath.exp(2 * (a - b)) - 1) / (a * mpmath.exp(2 * (a - b)) - b),
        (0.75, 0.75),
        ["", "a", "b"],
    ),
    "a power is 0": (
        "quantile",
        lambda a, b: (b**a - (1 - b) ** a) / a,
        (0, 0.125),
        ["", "a", "aa"],
    ),
    **{
        f"the pole at {at} of two": (
            "divergence",
            lambda a, b: (b**a + a - 1 - a * b) / (a * (a - 1)),
            (at, 4.5),
            ["", "a"],
        )
        for at in (0, 1)
    },
}
a, b, x = map(variable, "abx")
POINTS = [{"a": 0.37, "b": 0.81}, {"a": 0.62, "b": 0.23}]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_at_a_pole_and_beside_it(generate, case, dtype):
    name, typed, (centre, other), partials = CASES[case]
    op, room = getattr(generate(OPS), name), 64 * float(np.finfo(dtype).eps)
    for by, distance in itertools.product(partials, [0, 1e-12, -1e-6, 1e-3, -0.25]):
        point = np.array([centre + distance, other], dtype)
        with mpmath.workprec(2000):
            near = [float(point[0]) + mpmath.mpf(2) ** -200, mpmath.mpf(float(point[1]))]
            exact = mpmath.diff(typed, near, [by.count(name) for name in "ab"])
        got = op.derivative(*by)(*point) if by else op(*point)
        assert float(got) == pytest.approx(float(exact), rel=room, abs=0)


@pytest.mark.parametrize(
    ("typed", "centre"),
    [
        ((exp(a * b) - 1 - a * b) / a**2, ZERO),
        (1 / a - b / (exp(a * b) - 1), ZERO),
        ((sqrt(1 + a * a * b) + a * b) ** (1 / a), ZERO),
        (call("tanh", a * b) / call("log1p", a), ZERO),
        ((b**a - b) / log(a), ONE),
        ((a**-2 * exp(a) - b**-2 * exp(b)) / (a - b), b),
    ],
)
def test_an_expansion_equals_its_formula_and_has_a_value_at_the_pole(typed, centre):
    expansion = Expansion(a, centre, POINTS)
    formula = expansion.term(typed).value

    def opened(node, args):
        atom = expansion.atoms.get(node.op)
        return substitute(atom.formula, {x: args[0]}) if atom else rebuild(node, args)

    whole = substitute(fold(formula, opened), {H: a - centre})
    assert evaluate(whole, POINTS[1]) == pytest.approx(evaluate(typed, POINTS[1]), rel=1e-12)
    beside = {"a": evaluate(centre, POINTS[0]) + 1e-4, "b": POINTS[0]["b"]}
    limit = evaluate(expansion.at_centre(formula), POINTS[0])
    assert limit == pytest.approx(evaluate(typed, beside), rel=2e-3)


@pytest.mark.parametrize("typed", [exp(a * b) / a, exp(b / a), (exp(a) - 1 - a * b) / a**2])
def test_a_true_pole_is_left(typed):
    with pytest.raises(NoLimit):
        assert Expansion(a, ZERO, POINTS).term(typed).value


@pytest.mark.parametrize(
    "root", [abs(b), sqrt(b * b), (b * b) ** (ONE / 2), call("atan", call("tan", b))]
)
def test_a_sum_that_is_zero_for_one_sign_alone_is_no_pole(root):
    subject = Subject((root * exp(a) - b) / a, ("a", "b"), (), {}, {}, 1)
    assert not removable_poles(subject, Atoms(subject, stabilise_atom))


@pytest.mark.parametrize(
    ("expr", "domain", "place"),
    [
        ("log(mean(exp(w*x)))/w", "(-inf, inf)", "w = 0"),
        ("mean(exp(x)**w)**(1/w)", "[0, inf)", "w = 0"),
        ("mean((1 + x**2)**w)**(1/w)", "(0, inf)", "w = 0"),
        ("log(sum(softmax(x)**w))/(1 - w)", "(1, inf)", "w = 1"),
        ("w**2*sum(softmax(x/w)*(log_softmax(x/w) - log_softmax(-x/w)))", "(0, inf)", None),
        ("(1 - sum(softmax(x)**w))/(w - 1)", "(0, inf)", "w = 1"),
        ("log(mean(exp(w*x)))/w", "[0.1, inf)", None),
        ("logsumexp(w*x)/w", "(0, inf)", None),
    ],
)
def test_a_pole_that_cancels_across_a_reduction_is_warned_of(expr, domain, place, tmp_path):
    table = f'[ops.f]\nparams.w = 2.0\ndomain.w = "{domain}"\norder = 1\nexpr = "{expr}"'
    (tmp_path / "ops.toml").write_text(table)
    caveats = build_op(open_library(tmp_path / "ops.toml").ops[0]).rows.caveats
    assert re.findall("loses digits near (.*?),", " ".join(caveats)) == [place] * bool(place)


def test_a_call_of_two_equal_arguments_has_no_divided_difference():
    subject = Subject(b / call("hypot", a, a), ("a", "b"), (), {}, {}, 1)
    assert not removable_poles(subject, Atoms(subject, stabilise_atom))
