"""A weight, a mask or a divisor around a loss costs it no digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import erfcx

TAIL = "(exp(-x**2)/erfc(x))"  # as typed, 0/0 at 30
MEANS = [
    f"sum(w*{TAIL}) / sum(w)",
    f"sum({TAIL}*(w > 0)) / max(sum(w), 1)",
    f"sum({TAIL} if w else 0) / sum(w)",
    f"sum(w*w*{TAIL}) / sum(w*w)",
    f"sum(softmax(log(w))*{TAIL})",
    f"sum(w*{TAIL}) / sum(w) if sum(w) > 0 else 0",
    f"sum(w*{TAIL}) * exp(1 - sum(w))",
]
OTHERS = {
    "root": "sqrt(mean((w*sin(x)/x)**2))",
    "logged": "log(sum(w*(exp(x) - 1)/x))",
    "padded": "sum(log(cosh(x)) if w else 0)",
    "moment": "sum(w*x**2*tanh(1/x**2 + 40)) / sum(x**2)",
    "utility": "sum(softmax(w)*exp(x))",
    "densities": "sum(exp(-x**2)) * (1 / sum(exp(-w**2)))",
    "divided": "sum(tanh(x)/(2/w))",
    "parted": "sum(softmax(w)*sin(x)/x)",
    "hazard": "sum(softmax(w)*exp(-x**2)/erfc(x))",
    "constant": "sum(x + w*log(1 + pi))",
}


@pytest.fixture(scope="module")
def rows(generate):
    formulas = OTHERS | {f"mean{i}": each for i, each in enumerate(MEANS)}
    table = '[ops.{}]\ndata = ["w"]\norder = 1\nexpr = "{}"\n'
    return generate("".join(table.format(*each) for each in formulas.items()))


@pytest.mark.parametrize("number", range(len(MEANS)), ids=MEANS)
def test_a_weighted_mean_keeps_its_terms_tail(target, number):
    hazard = 1 / erfcx(30)
    value, slope = target(f"mean{number}", [[30.0, 3.0]], [1.0, 0.0])
    assert_allclose([value, *slope], [hazard, 2 * hazard * (hazard / np.pi**0.5 - 30), 0], 1e-11)


def test_a_limit_is_kept_under_a_root_or_a_log(target):
    value, slope = target("root", [[0.0, 1e-10]], [1.0, 1.0])
    assert_allclose([value, *slope], [1, 0, -1e-10 / 6], rtol=1e-13)
    value, slope = target("logged", [[0.0, 1e-20]], [1.0, 1.0])
    assert_allclose([value, *slope], [np.log(2), 0.25, 0.25], rtol=1e-13)


def test_a_shift_or_a_scale_still_reaches_a_weighted_term(target):
    value, slope = target("logged", [[1e3, 0.0]], [1.0, 1.0])
    assert_allclose([value, *slope], [1e3 - np.log(1e3), 0.999, 0], rtol=1e-13)
    assert_allclose(target("moment", [[1e200, 1e200]], [1.0, 2.0])[0], 1.5)
    assert_allclose(target("utility", [[800.0, 0.0]], [-800.0, 0.0])[0], 2)
    assert_allclose(target("densities", [[40.0, 40.0]], [40.0, 50.0])[0], 2)


def test_a_weight_may_stand_before_a_quotient_with_no_brackets(target):
    value, slope = target("parted", [[0.0, 2.0]], [1.0, 1.0])
    assert_allclose([value, slope[0]], [(1 + np.sin(2) / 2) / 2, 0])
    assert_allclose(target("hazard", [[30.0, 2.0]], [1.0, 1.0])[0], np.mean(1 / erfcx([30, 2])))


def test_padding_may_hold_nan(target):
    value, slope = target("padded", [[np.nan, 1.0]], [0.0, 1.0])
    assert_allclose([value, *slope], [np.log(np.cosh(1)), 0, np.tanh(1)])


def test_a_weight_counts_once_wherever_it_stands(target):
    assert_allclose(target("divided", [[1.0]], [3.0])[0], 1.5 * np.tanh(1))
    assert_allclose(target("constant", [[1.0]], [3.0])[0], 1 + 3 * np.log1p(np.pi))
