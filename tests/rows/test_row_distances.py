"""Divergences and distances between rows that are nearly equal."""

import math

import numpy as np
import pytest
from gen_ops.codegen.graph.distances import with_distances
from gen_ops.codegen.graph.places import ShortRow
from gen_ops.codegen.graph.squares import with_squares
from gen_ops.codegen.read.bare import read_table
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import fold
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

[ops.dice]
inputs = ["a", "b"]
expr = "1 - 2*dot(a, b)/(dot(a, a) + dot(b, b))"

[ops.multiplied_out]
inputs = ["a", "b"]
expr = "sqrt(sum(a**2) - 2*dot(a, b) + norm(b)**2)"

[ops.hellinger]
inputs = ["a", "b"]
expr = "1 - sum(sqrt(softmax(a)*softmax(b)))"
"""


@pytest.fixture(scope="module")
def rows(generate):
    return generate(FORMULAS)


def rewritten(formula, rewrite=with_distances):
    """As typed and as rewritten, and the values of both at some short rows."""
    table = {"inputs": ["a", "b"], "params": {"w": 0.25}, "expr": formula}
    [typed] = read_table("f", table).results
    forms = typed, rewrite(typed, Levels(["w"]))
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
        "1 - (2*dot(a, b) + w)/(sum(a**2) + sum(b**2) + w)",
        "1 - dot(a, b)/(dot(a, a) + dot(b, b) - dot(a, b))",
        "3 - 6*mean(a*b)/(mean(a*a) + mean(b*b) + (mean(a) - mean(b))**2)",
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
        "1 - 2*dot(a, b)/(sum(a) + sum(b))",
        "1 - dot(a, b)/(dot(a, a) + dot(b, b))",
        "1 - 2*mean(a*b)/(dot(a, a) + dot(b, b))",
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
        ("dice", gap**2 / 2, gap / 2),
    ]:
        found = np.hstack(target(op, [a, b]))
        expected = [value, -slope, slope, slope, -slope]
        assert_allclose(found, expected, rtol=16 * np.finfo(dtype).eps / gap, err_msg=op)


@pytest.mark.parametrize(
    ("formula", "is_found"),
    [
        ("mean(a**2)/2 - mean(a*b) + mean(b*b)/2 + w", True),
        ("sum(w*exp(a)*a*a) + 2*sum(w*exp(a)*a*b) + sum(w*exp(a)*b**2)", True),
        ("sum(a**2 - 2*a*b + b**2)", True),
        ("max(a)**2 + max(b)**2 - 2*max(a)*max(b)", True),
        ("sum(a**2) - 2*mean(a*b) + sum(b**2)", False),
        ("sum(a**2) - 2*sum(a)*sum(b) + sum(b**2)", False),
        ("sum(a**2) - 2*sum(a*b) - sum(b**2)", False),
        ("sum(exp(a) - 1 + a**2 - 2*a*b + b**2)", False),
    ],
)
def test_a_square_is_completed_only_where_it_is_one(formula, is_found):
    (typed, better), (expected, found) = rewritten(formula, lambda x, _: fold(x, with_squares))
    assert (better is not typed) == is_found
    assert_allclose(found, expected, rtol=1e-9)


def test_a_distance_that_is_multiplied_out_survives_an_offset(target):
    found = target("multiplied_out", np.float32([[4003, 5004], [4000, 5000]]))
    assert_allclose(np.hstack(found), [5, 0.6, 0.8, -0.6, -0.8], rtol=1e-6)


def test_a_dice_loss_of_an_empty_target_and_of_tiny_rows(target):
    assert np.hstack(target("dice", [[0.3, 0.7], [0.0, 0.0]]))[:3].tolist() == [1, 0, 0]
    assert_allclose(target("dice", [[1e-200, 0.0], [2e-200, 0.0]])[0], 0.2)


def test_a_root_inside_a_sum(target):
    assert_allclose(target("hellinger", [[0.0, 0.0], [0.0, math.log(9)]])[0], 1 - 0.8**0.5)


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
