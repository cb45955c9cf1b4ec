"""A function of reduced values and other variables keeps its digits, as an elementwise op does."""

import mpmath as mp
import numpy as np
import pytest
from gen_ops import func
from gen_ops.codegen import define
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from numpy.testing import assert_allclose


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


# Each head as it is typed, the same for mpmath, and pairs of `e = sum(w)` and the label `y`.
HEADS = {
    "ordinal": (
        "-log(sigmoid(y + 1 - e) - sigmoid(y - e))",
        lambda e, y: -mp.log(sigmoid(y + 1 - e) - sigmoid(y - e)),
        [(-30, 0), (-800, 2), (1, 2)],
    ),
    "box_cox": ("(y**e - 1)/e", lambda e, y: (y**e - 1) / e, [(2**-40, 2), (1, 3)]),
    "cloglog": (
        "p = 1 - exp(-exp(e))\\n-y*log(p) - (1 - y)*log(1 - p)",
        lambda e, y: -y * mp.log(-mp.expm1(-mp.exp(e))) + (1 - y) * mp.exp(e),
        [(7, 0), (-50, 1), (0.5, 1)],
    ),
}
COUNTS = """
[ops.counts]
inputs = ["a"]
data = ["y"]
order = 1
domain = { a = "(0, inf)", y = "[0, inf)" }
expr = "lgamma(sum(a)) + sum(lgamma(a + y)) - lgamma(sum(a + y)) - sum(lgamma(a))"
"""
CANDIDATES = """
[ops.candidates]
inputs = ["z"]
data = ["y"]
expr = "-log(sum(y*softmax(z)))"
"""


@pytest.fixture(scope="module")
def rows(generate):
    table = '[ops.{}]\ninputs = ["w"]\ndata = ["y"]\norder = 1\nexpr = "e = sum(w)\\n{}"\n'
    tables = (table.format(name, each[0]) for name, each in HEADS.items())
    return generate("".join([*tables, CANDIDATES]))


@pytest.mark.parametrize("name", HEADS)
def test_a_head_on_a_sum(target, name):
    _, head, points = HEADS[name]
    for e, y in points:
        with mp.workdps(600):
            value, slope = map(float, mp.diffs(lambda e, y=y: head(e, y), mp.mpf(e), 1))
        found = target(name, [[0.75 * e, 0.25 * e]], float(y))
        assert_allclose(np.hstack(found), [value, slope, slope], rtol=1e-13)


def test_the_label_may_differ_along_the_row(target):
    value, slope = target("box_cox", [[1.0, -1.0]], [2.0, 3.0])
    assert_allclose(value, np.log([2, 3]), rtol=1e-15)
    assert_allclose(slope, [sum(np.log([2, 3]) ** 2) / 2] * 2, rtol=1e-14)


def test_counts_under_a_large_concentration(generate):
    op, (a, y) = generate(COUNTS).counts, np.array([[1e12, 3e12], [3, 1]])
    with mp.workdps(60):
        terms = [(1, mp.mpf(x), n) for x, n in zip(a, y, strict=True)] + [(-1, mp.mpf(4e12), 4)]
        value = sum(sign * mp.log(mp.rf(x, n)) for sign, x, n in terms)
        *own, shared = (sign * (mp.digamma(x + n) - mp.digamma(x)) for sign, x, n in terms)
        exact = np.array([value, *(each + shared for each in own)], float)
    assert_allclose([op(a, y), *func.grad(op)(a, y)], exact, rtol=1e-12)


def test_the_entry_that_leads_a_masked_and_a_whole_softmax(target):
    _, slope = target("candidates", [[0.0, -50.0, -60.0]], [1.0, 0.0, 1.0])
    assert_allclose(slope[:2], [-np.exp(-50), np.exp(-50)], rtol=1e-14)


def built(formula):
    table = {"inputs": ["w"], "data": ["y"], "order": 1, "expr": formula}
    return build_op(read_table("f", table)).rows


def test_a_warning_says_what_its_variables_stand_for():
    found = built("(y**sum(w) - 1)/sum(w)").caveats
    assert found and all(text.startswith("in (y**u - 1)/u with u = sum(w), ") for text in found)


def test_a_cross_entropy_on_a_sum_needs_no_search_with_its_label():
    formula = "p = ndtr(sum(w))\n-y*log(p) - (1 - y)*log(1 - p)"
    stretches = built(formula).stretches
    assert stretches and not any("y" in text for text in stretches)


def test_the_length_may_be_a_term_beside_a_divisor():
    op = define("(n + len(w))/2*log(1 + sum(w**2)/n)", inputs=["w"], params={"n": 4.0})
    assert_allclose(op(np.array([2.0, 2.0])), 3 * np.log(3))


ROBUST = {  # a `u = dot(x, x)` at which one slope cancels, and the loss for mpmath
    "u/(u + s**2)": (1e12, lambda u, s: u / (u + s**2)),
    "s**2*log(1 + u/s**2)": (1e-12, lambda u, s: s**2 * mp.log(1 + u / s**2)),
}


@pytest.mark.parametrize("shape", [{}, {"x": [3]}], ids=["row", "shaped"])
@pytest.mark.parametrize("formula", ROBUST)
def test_a_slope_that_alone_cancels(formula, shape):
    u, loss = ROBUST[formula]
    op = define(f"u = dot(x, x)\n{formula}", inputs=["x", "s"], shape=shape, order=1)
    x, s = np.array([u**0.5, 0, 0]), np.array(1.5)
    with mp.workdps(100):
        by_u, by_s = (float(mp.diff(loss, (x[0] ** 2, 1.5), n)) for n in ((1, 0), (0, 1)))
    assert_allclose(func.grad(lambda x: op(x, s))(x), 2 * x * by_u, rtol=1e-13)
    assert_allclose(func.grad(lambda s: op(x, s))(s), by_s, rtol=1e-13)
