"""A share near 1 keeps the digits of its slopes, whatever its weights are."""

import numpy as np
import pytest
from gen_ops import func
from gen_ops.testing.row_reference import RowReference
from numpy.testing import assert_allclose

Y, ORDINARY = [1.5, -0.7, 2.2, 0.3], [0.5, 1.2, 0.8, 2.0]
CLOSE, LOGITS, SURE = [1e-5, 1.2, 0.8, 2.0], [1.0, -20.0, -25.0, -30.0], [30.0, 29.0, 1.0, -2.0]
MASK, LABEL = [1.0, 1.0, 0.0, 0.0], [1.0, 0.0, 0.0, 0.0]
CASES = {
    "inverse_distance": ("sum(y/x**2) / sum(1/x**2)", CLOSE, Y),
    "floored": ("w = 1/(x + 1e-8)\nsum(w*y) / (sum(w) + 1e-3)", CLOSE, Y),
    "memberships": ("sum((x**-2/sum(x**-2))**2*y)", CLOSE, Y),
    "gates": ("sum(sigmoid(x)*y) / sum(sigmoid(x))", LOGITS, Y),
    "kernel": ("sum(softplus(x)*tanh(y)) * (1/sum(softplus(x)))", LOGITS, Y),
    "logs": ("log(sum(x*y**2)) - log(sum(x))", [1e9, 1.0, 2.0, 3.0], Y),
    "partial_label": ("-log(sum(y*softmax(x)))", SURE, MASK),
    "positives": ("logsumexp(x) - logsumexp(x if y else -inf)", SURE, MASK),
    "contrast": ("-log(sum(exp(x)) / sum(exp(x) + exp(y)))", SURE, Y),
    "missed": ("1 - sum(y*exp(x)) / sum(exp(x))", SURE, MASK),
    "brier": ("sum((softmax(x) - y)**2)", [20.0, 1.0, 2.0, -2.0], LABEL),
}
OTHERS = {
    "neighbours": "-sum(y*log(x**-2/sum(x**-2)))",
    "squash": "sum(x**2)/(sum(x**2) + 2*max(y))",
    "rectified": "sum(max(x, 0)*exp(y))/sum(max(x, 0))",
    "far": "sum(ndtr(x)/sum(ndtr(x))*(sin(y)/y))",
    "log_ratio": "1 - (log(sum(y*exp(x))) - logsumexp(x))",
    "worst": "cosh(max(x + y))",
}


@pytest.fixture(scope="module")
def rows(generate):
    formulas = OTHERS | {name: case[0] for name, case in CASES.items()}
    table = "[ops.{}]\ndata = ['y']\norder = {}\nexpr = '''{}'''\n"
    return generate("".join(table.format(n, 1 + (n == "gates"), f) for n, f in formulas.items()))


def reference(op, x, y):
    return RowReference(op.formulas, {"x": x, "y": y}, len(x))


@pytest.mark.parametrize("name", CASES)
def test_every_slope_has_its_digits(rows, target, name):
    _, extreme, y = CASES[name]
    # The reference takes no differences past an infinity.
    like = getattr(rows, "partial_label" if name == "positives" else name)
    for dtype, rtol in (("float64", 1e-13), ("float32", 2e-5)):
        xs = np.array([extreme, ORDINARY], dtype)
        for x, *found in zip(xs, *target(name, [xs], np.array(y, dtype)), strict=True):
            exact = reference(like, x, np.array(y, dtype))
            assert_allclose(found[0], exact.values()[0][0], rtol)
            assert_allclose(found[1], exact.gradients(["x"], [1.0])[0], rtol)


@pytest.mark.parametrize("name", ["gates", "floored", "memberships", "partial_label", "contrast"])
def test_the_second_order_is_that_of_the_formula(rows, name):
    op, (_, x, y) = getattr(rows, name), CASES[name]
    gradient = func.grad(lambda x: op(x, np.array(y)))
    found = func.grad(lambda x: (gradient(x) * np.array(ORDINARY)).sum())(np.array(x))
    exact = reference(op, x, y).second_gradients(["x"], [1.0], [ORDINARY])[0]
    assert_allclose(found, exact, rtol=1e-11)


def test_the_slope_of_a_logarithm_of_a_share(target):
    _, slope = target("neighbours", [[1e-9, 1.0]], [1.0, 0.0])
    assert_allclose(slope, [2e-9, -2e-18])


def test_a_point_at_infinity_has_no_weight_beside_one_that_leads(target):
    value, slope = target("inverse_distance", [[1e-9, 1.0, np.inf]], [1.0, 2.0, 3.0])
    assert_allclose([value, *slope[:2]], [1, 2e-9, -2e-18])


@pytest.mark.parametrize("target", ["c", "numpy", "torch", "torch alone"], indirect=True)
def test_an_infinite_slope_of_a_largest_entry_leaves_the_others_0(target):
    _, slope = target("worst", [[1e3, 0.0]], [0.0, 0.0])
    assert slope.tolist() == [np.inf, 0]


def test_a_share_of_two_sums_is_still_scaled(target):
    assert_allclose(target("squash", [[1e200, 1.0]], [1.0, 1.0])[0], 1)
    assert_allclose(target("squash", [[1e8, 0.0]], [1.0, 1.0])[1], [4e-24, 0])


def test_a_learned_weight_of_0_hides_an_overflow(target):
    value, slope = target("rectified", [[1.0, -1.0]], [1.0, 1e3])
    assert_allclose([value, *slope], [np.e, 0, 0])


def test_weights_that_all_underflow(target):
    assert_allclose(target("far", [[-800.0, -900.0]], [1.0, 2.0])[0], np.sin(1))


def test_the_logarithm_of_a_share_is_no_share(target):
    assert_allclose(target("log_ratio", [[0.0, 1.0]], [9.0, 9.0])[0], 1 - np.log(9))
