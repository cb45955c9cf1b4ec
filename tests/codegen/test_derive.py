import functools

import numpy as np
import pytest
from gen_ops.codegen.derive import derive
from gen_ops.codegen.graph.machine import to_machine
from gen_ops.codegen.read import read_formula
from gen_ops.codegen.schedule.lower import lower
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import dumps, loads, postorder, variable
from gen_ops.symbolic.text import to_text

FORMULAS = [
    "x**y - atan2(x, y)/hypot(x, y)",
    "max(x*y, 1)**1.5 + (erfc(-x) if x > y else -sigmoid(y - x))",
    "x*stop_grad(x*y)**2 - (-x)**2 - -y**2",
    "sin(pi*x*y/3)/(x/(y/2)) + lgamma(x)",
]
POINTS = dict(zip("xy", np.random.default_rng(0).uniform(0.3, 2.5, (2, 20)), strict=True))


def graph(text):
    return read_formula(text).results[0]


@pytest.mark.parametrize("text", FORMULAS)
def test_sympy_agrees_with_the_plain_chain_rule(text):
    for wrt, partial in derive(graph(text), "xy", 3).items():
        other = functools.reduce(differentiate, ["xy"[i] for i in wrt], graph(text))
        np.testing.assert_allclose(
            evaluate(partial, POINTS), evaluate(other, POINTS), rtol=1e-9, atol=1e-11
        )


@pytest.mark.parametrize("text", FORMULAS)
def test_text_steps_and_stored_form_keep_the_value(text):
    for partial in derive(graph(text), "xy", 2).values():
        assert loads(dumps(partial)) is partial
        forms = [to_machine(partial), *([graph(to_text(partial))] if partial.variables else [])]
        for form in forms:
            np.testing.assert_allclose(
                evaluate(form, POINTS), evaluate(partial, POINTS), rtol=1e-10, atol=1e-12
            )


def test_only_partials_that_may_differ_are_listed_in_both_orders():
    assert (1, 0) not in derive(graph("x*y"), "xy", 2)
    assert (1, 0) in derive(graph("x*stop_grad(y)"), "xy", 2)


def test_sympy_does_not_rewrite_a_call():
    slope = derive(graph("x*erfc(-x)*exp(x - 800.0)"), "x", 1)[0,]
    assert {graph("erfc(-x)"), graph("exp(x - 800)")} <= set(postorder([slope]))


def test_a_formula_that_doubles_at_each_line_stays_small():
    formula = variable("x")
    for _ in range(40):
        formula = formula * formula + formula
    assert len(postorder([derive(formula, "x", 2)[0, 0]])) < 5000


def test_results_share_their_steps():
    roots = [to_machine(graph(text)) for text in ("exp(x)*x", "x*exp(x) + 1")]
    assert [step.op for step in lower(roots, "x").steps] == ["exp", "mul", "add"]
