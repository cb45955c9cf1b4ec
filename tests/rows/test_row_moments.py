"""Variances and covariances as textbooks print them, at means that are large beside the spread."""

import numpy as np
import pytest
from gen_ops.codegen.graph.moments import with_central_moments
from gen_ops.codegen.graph.places import ShortRow
from gen_ops.codegen.read.bare import read_table
from gen_ops.symbolic.evaluate import evaluate
from numpy.testing import assert_allclose

FORMULAS = """
[ops.pearson]
inputs = ["x", "y"]
expr = '''
n = len(x)
(n*sum(x*y) - sum(x)*sum(y))/sqrt((n*sum(x**2) - sum(x)**2)*(n*sum(y**2) - sum(y)**2))
'''

[ops.masked_variance]
data = ["m"]
expr = "sum(m*x**2)/sum(m) - (sum(x*m)/sum(m))**2"
"""


@pytest.fixture(scope="module")
def rows(generate):
    return generate(FORMULAS)


def both_forms(formula):
    [typed] = read_table("f", {"inputs": ["x", "y"], "expr": formula}).results
    return typed, with_central_moments(typed)


def at(form, x, y):
    point = {f"{name}[{i}]": row[i] for name, row in (("x", x), ("y", y)) for i in range(3)}
    return evaluate(ShortRow((1, 1, 1), ())(form)[0], point)


@pytest.mark.parametrize(
    "formula",
    [
        "mean(x*x) - mean(x)**2 + sum(y)",
        "mean(x)*mean(x) - mean(x**2) + sum(y)",
        "mean(x**2) + sum(y) - mean(x)**2",
        "(sum(y*x) - sum(x)*sum(y)/len(x))/(len(x) - 1)",
        "sum(x**2) - len(x)*mean(x)**2 + sum(y)",
        "sum(y**2*x*x) - sum(y**2*x)**2/sum(y*y)",
        "p = softmax(y)\nsum(p*x**2) - sum(p*x)**2",
    ],
)
def test_each_spelling_keeps_its_value_and_ignores_a_shift(formula):
    typed, centred = both_forms(formula)
    x, y = np.array([0.5, -1.25, 2.0]), np.array([0.3, 1.1, -0.7])
    assert_allclose(at(centred, x, y), at(typed, x, y), rtol=1e-13)
    assert_allclose(at(centred, x + 2**30, y), at(typed, x, y), rtol=1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        "mean(x**2) - 0.85*mean(x)**2 + y",
        "mean(x**2) + mean(x)**2 + y",
        "sum(x*y) - sum(x)*sum(y)",
        "sum(y*x**2) - sum(y*x)**2",
        "sum(y*x**2)*sum(y) - sum(y*x)**2",
        "mean(x*y) - mean(x)*mean(0*y)",
    ],
)
def test_another_formula_is_left(formula):
    typed, centred = both_forms(formula)
    assert centred is typed


def test_float32_keeps_its_digits_on_every_target(target):
    x, y = np.float32([[-1, 0, 1], [-1, 1, 0]]) + np.float32(1e6)
    found = target("pearson", [x, y])
    assert_allclose(np.hstack(found), [0.5, -0.25, 0.5, -0.25, -0.25, -0.25, 0.5], rtol=1e-5)
    found = target("masked_variance", [x], np.float32([1, 0, 1]))
    assert_allclose(np.hstack(found), [1, -1, 0, 1], atol=1e-6)
