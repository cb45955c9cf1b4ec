"""Divergences and cosine distances between rows that are nearly equal."""

import math

import numpy as np
import pytest
from gen_ops.codegen.graph.distances import with_distances
from gen_ops.codegen.graph.places import ShortRow
from gen_ops.codegen.read.bare import read_table
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.rows import Levels
from numpy.testing import assert_allclose

INF = math.inf
SHARES = "p, q = softmax(a), softmax(b)\n"
FORMULAS = """
[ops.distil]
inputs = ["a", "b"]
params = { T = 1.0 }
domain = { T = "(0, inf)" }
expr = "T**2*sum(softmax(a/T)*(log_softmax(a/T) - log_softmax(b/T)))"

[ops.jensen_shannon]
inputs = ["a", "b"]
expr = '''
p, q = softmax(a), softmax(b)
m = (p + q)/2
(sum(p*log(p/m)) + sum(q*log(q/m)))/2
'''

[ops.cosine_loss]
inputs = ["a", "b"]
expr = "2 - 2*dot(l2_normalize(a), l2_normalize(b))"
"""


@pytest.fixture(scope="module")
def rows(generate):
    return generate(FORMULAS)


def rewritten(formula):
    """As typed and as rewritten, and the values of both at some short rows."""
    table = {"inputs": ["a", "b"], "params": {"w": 0.25}, "expr": formula}
    [typed] = read_table("f", table).results
    forms = typed, with_distances(typed, Levels(["w"]))
    names = [f"{name}[{i}]" for name in "ab" for i in range(3)]
    point = dict(zip(names, np.random.default_rng(0).normal(size=(6, 50)), strict=True))
    return forms, [evaluate(ShortRow((1, 1, 1), "w")(x)[0], point | {"w": 0.25}) for x in forms]


@pytest.mark.parametrize(
    "formula",
    [
        SHARES + "-mean(p*log(q/p))",
        SHARES + "sum(p*log(p)) - sum(p*log_softmax(b))",
        SHARES + "m = w*p + (1 - w)*q\nsqrt(sum(w*p*log(p/m) + (1 - w)*q*log(q/m)))",
        "u, v = a - logsumexp(a), b - logsumexp(b)\nsum(exp(u)*(u - v))",
        "p, q = a**2/sum(a**2), softmax(b)\nsum(p*log(p/q))",
        SHARES + "sum(stop_grad(p)*log(p/q))",
        "1 - dot(a, b)/(norm(a)*norm(b))",
        "1 - sum(a*b)/max(sqrt(sum(a*a)*sum(b*b)), 2)",
        "u, v = a - mean(a), b - mean(b)\n1 - mean(u*v)/sqrt(mean(u*u))/sqrt(mean(v**2))",
    ],
)
def test_each_spelling_is_found_and_keeps_its_value(formula):
    (typed, better), (expected, found) = rewritten(formula)
    assert better is not typed
    assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize(
    "formula",
    [
        SHARES + "sum(p*log(p/(2*q)))",
        SHARES + "sum(p*log(p/((p + q)/3)))",
        SHARES + "sum(p*log(p)) - w*sum(p*log(q))",
        SHARES + "sum(a*p*log(p/q))",
        "p, q = a/sum(a), softmax(b)\nsum(p*log(p/q))",
        "1 - -dot(a, b)/(norm(a)*norm(b))",
        "1 - w*dot(a, b)/(norm(a)*norm(b))",
        "1 - mean(a*b)/(norm(a)*norm(b))",
        "1 - dot(a, b)/(norm(a)*norm(b) + w)",
        "2 - dot(a, b)/(norm(a)*norm(b))",
    ],
)
def test_a_formula_that_only_looks_like_one_is_left(formula):
    (typed, better), _ = rewritten(formula)
    assert better is typed


@pytest.mark.parametrize(("dtype", "gap"), [(np.float32, 2.0**-13), (np.float64, 2.0**-30)])
def test_close_rows_keep_the_digits_that_their_gap_has(target, dtype, gap):
    a, b = np.array([[1, 1], [1 + gap, 1 - gap]], dtype)
    for op, value, slope in [
        ("distil", gap**2 / 2, gap / 2),
        ("jensen_shannon", gap**2 / 8, gap / 8),
        ("cosine_loss", gap**2, gap),
    ]:
        found = np.hstack(target(op, [a, b]))
        expected = [value, -slope, slope, slope, -slope]
        assert_allclose(found, expected, rtol=16 * np.finfo(dtype).eps / gap, err_msg=op)


def test_a_high_temperature_leaves_half_the_variance_of_the_gaps(target):
    a, b = np.float32([[1, -1], [-2, 2]])
    assert_allclose(target("distil", [a, b], T=4096.0)[0], 4.5, rtol=2e-3)


@pytest.mark.parametrize("op", ["distil", "jensen_shannon", "cosine_loss"])
def test_a_distance_is_never_negative(target, op):
    a = np.random.default_rng(0).normal(size=(64, 7)).astype(np.float32)
    assert (target(op, [a, np.nextafter(a, np.float32(INF))])[0] >= 0).all()
    assert (target(op, [a, a])[0] < np.finfo(a.dtype).eps ** 2).all()  # XLA fuses the difference


def test_masks_and_floors_hold(target):
    found = target("distil", [[0.0, -INF, -INF], [0.0, 0.0, -INF]])
    assert_allclose(np.hstack(found), [math.log(2), 0, 0, 0, -0.5, 0.5, 0])
    assert target("distil", [[0.0, 0.0], [0.0, -INF]])[0] == INF
    assert_allclose(target("distil", [[0.0, -2000.0], [0.0, 0.0]])[0], math.log(2))
    assert target("cosine_loss", [[0.0, 0.0], [3.0, 4.0]])[0] == 2
