"""Divergences, whose terms cancel where the two distributions nearly agree."""

import functools

import numpy as np
import pytest
from flint import arb, ctx
from gen_ops.codegen.cut.divergence import by_quotient, with_log_ratios
from gen_ops.codegen.cut.symbols import Symbols
from gen_ops.codegen.explain.floats import Floats
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.stabilise import subject_of
from gen_ops.symbolic.evaluate import evaluate

NAMES = ["m", "a", "n", "b"]
SCALES = "log(t/s) + (s**2 + (m - n)**2)/(2*t**2) - 0.5"
# Each spelling, whether a and b are positive, and the logarithm of a variance in terms of one.
GAUSSIANS = [
    ("(b - a + (exp(a) + (m - n)**2)/exp(b) - 1)/2", False, lambda x: x),
    ("0.5*(b - a + (exp(a) + (m - n)**2)*exp(-b) - 1)", False, lambda x: x),
    (f"s = exp(a)\nt = exp(b)\n{SCALES}", False, lambda x: 2 * x),
    ("log(b) - log(a) + (a**2 + (m - n)**2)/(2*b**2) - 0.5", True, lambda x: 2 * x.log()),
]
BERNOULLI = "p = sigmoid(a)\nq = sigmoid(b)\np*log(p/q) + (1 - p)*log((1 - p)/(1 - q))"


def spec_of(text, names=NAMES, positive=False, order=1):
    domain = dict.fromkeys("ab" * positive, "(0, inf)")
    return read_table("f", {"inputs": names, "expr": text, "domain": domain, "order": order})


@pytest.mark.parametrize(("text", "positive", "log_variance"), GAUSSIANS, ids=range(4))
def test_two_gaussians_in_any_spelling(text, positive, log_variance):
    [result] = build_op(spec_of(text, positive=positive)).results
    row = 0.25, 0.5, 0.25 + 2.0**-40, 0.5 + 2.0**-30
    with ctx.workprec(300):
        a, b = (log_variance(arb(x)) for x in row[1::2])
        exact = float((b - a + (a.exp() + (arb(row[0]) - row[2]) ** 2) / b.exp() - 1) / 2)
    found = Floats(NAMES, [row], "float64").generated(result.partials[0])
    assert found == pytest.approx([exact], rel=1e-6, abs=0)
    assert not result.caveats
    assert result.partials[0].kernel.widened is None


@pytest.mark.parametrize(
    "text",
    [
        *(text for text, _, _ in GAUSSIANS),
        "m*(exp(2*a)/exp(2*b) + 3*a - 3*b) + n",
        "exp(a*m)*exp(-b*m) - m*a + m*b + n",
        "(a**3 + n**2)/b**3 + log(b**2/a**2) + m",
        "exp(a)/exp(b) + a - 2*b + m*n",
        "exp(a)/b - a + log(b) + m*n",
        "a/b + log(a) + log(b) + m*n",
        "a*(log(a) - m) - a + exp(m) + n*b",
        "(1 - m)*log(a) - (1 - m)*log(b) + (n - a)*log(n)",
        "log2(a) - log2(b) + log10(m) - log(n)",
        "log(a)*log(m) - log(b)*log(m) - log(n)**2",
    ],
)
def test_the_rewrite_is_an_identity(text):
    spec = spec_of(text, positive=True)
    points = dict(zip(NAMES, np.random.default_rng(0).uniform(0.3, 2, (4, 50)), strict=True))
    symbols = Symbols(subject_of(spec, spec.results[0]))
    found = with_log_ratios(by_quotient(spec.results[0], symbols), symbols)
    assert evaluate(found, points) == pytest.approx(evaluate(spec.results[0], points), rel=1e-9)


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("b*(log(b) - log(a)) - b + a", lambda a, b: b * (b / a).log() - b + a),
        ("b*log(b) - b*log(a) - b + a", lambda a, b: b * (b / a).log() - b + a),
        ("(log10(a) - log10(b))**2", lambda a, b: ((a / b).log() / arb(10).log()) ** 2),
        ("log((a + b)/2) - log(a)/2 - log(b)/2", lambda a, b: ((a + b) / 2 / (a * b).sqrt()).log()),
    ],
    ids=range(4),
)
def test_logarithms_that_are_typed_apart_meet(text, exact):
    [result] = build_op(spec_of(text, ["a", "b"], positive=True)).results
    row = 1e30, 1e30 * (1 + 2.0**-20)
    with ctx.workprec(300):
        right = float(exact(*map(arb, row)))
    found = Floats(["a", "b"], [row], "float64").generated(result.partials[0])
    assert found == pytest.approx([right], rel=1e-9, abs=0)
    assert not result.caveats


def test_a_poisson_deviance_with_a_log_link():
    table = {"inputs": ["f"], "data": ["y"], "domain": {"y": "(0, inf)"}}
    [result] = build_op(read_table("f", table | {"expr": "y*(log(y) - f) - y + exp(f)"})).results
    found = Floats(["f", "y"], [(1e-9, 1.0)], "float64").generated(result.partials[0])
    assert found == pytest.approx([1e-18 / 2 + 1e-27 / 6], rel=1e-14, abs=0)
    assert not result.caveats


@functools.cache
def bernoulli():
    return build_op(spec_of(BERNOULLI, ["a", "b"], order=2)).results[0].partials[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_saturated_logit_does_not_reach_the_pole_of_a_fitted_form(dtype):
    found = Floats(["a", "b"], [(-46.09375, -3.5625)], dtype).generated(bernoulli())
    assert found == pytest.approx([np.log1p(np.exp(-3.5625))], rel=1e-6)


def test_float32_takes_the_plain_form_in_float64_though_that_fails_for_a_saturated_logit():
    kernel = bernoulli().kernel
    assert len(kernel.widened.steps) < len(kernel.usual.float64.steps) / 2
