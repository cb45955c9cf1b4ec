"""A sum of exponentials is shifted by one of its own entries, however the row is made."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

FORMULAS = """
[ops.centred]
inputs = ["z", "w"]
expr = "logsumexp(w*(z - mean(z)))"

[ops.spread]
inputs = ["z"]
expr = "logsumexp(abs(z - mean(z)))"

[ops.standardised]
inputs = ["z"]
data = ["label"]
params = { t = 0.5 }
expr = '''
c = z - mean(z)
u = c / sqrt(mean(c**2)) / t
logsumexp(u) - u[label]
'''

[ops.logit_norm]
inputs = ["z"]
data = ["label"]
params = { t = 0.025 }
expr = '''
u = z / (norm(z) + 1e-7) / t
logsumexp(u) - u[label]
'''

[ops.zero_logit]
inputs = ["z"]
data = ["label"]
expr = "log(sum(exp(z)) + 1) - z[label]"

[ops.sharpened]
inputs = ["z", "w"]
expr = "logsumexp(z*sum(w)) / sum(w)"

[ops.capped]
inputs = ["z"]
data = ["label"]
expr = "logsumexp(50*tanh(z/50)) - 50*tanh(z[label]/50)"

[ops.weighted]
inputs = ["z", "w"]
expr = "log(sum(w*exp(z)))"

[ops.biased]
inputs = ["z", "bias"]
data = ["label"]
expr = "logsumexp(bias + z) - z[label]"

[ops.entropy]
inputs = ["z"]
expr = "logsumexp(z) - sum(softmax(z)*z)"

[ops.opacity_weighted]
inputs = ["x", "y"]
expr = "sum(y*(1 - exp(-x))) / sum(1 - exp(-x))"

[ops.relative_gain]
expr = "(exp(x) - 1) / sum(exp(x) - 1)"

[ops.hedge]
params = { b = 2.0 }
domain = { b = "(0, inf)" }
expr = "b**x / sum(b**x)"

[ops.scalable]
expr = "len(x)**x / sum(len(x)**x)"

[ops.sharpened_share]
params = { t = 0.01 }
expr = "x**(1/t) / sum(x**(1/t))"
"""
MASKED = [
    "logsumexp(z if keep else -inf) - z[label]",
    "logsumexp(where(keep == 0, -1e9, z/2)*2) - z[label]/2*2",
    "logsumexp(z - 1e9*(1 - keep)) - z[label]",
    "log(sum(keep*exp(z))) - z[label]",
    "-log(exp(z[label]) / sum(keep*exp(z)))",
    "-log((keep*exp(z) / sum(keep*exp(z)))[label])",
]
TINY = 4.248354255291589e-18  # exp(-40)
LN2 = np.log(2)


@pytest.fixture(scope="module")
def rows(generate):
    table = '[ops.masked{}]\ninputs = ["z"]\ndata = ["keep", "label"]\nexpr = "{}"\n'
    return generate(FORMULAS + "".join(table.format(*each) for each in enumerate(MASKED)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_row_that_is_centred_first(target, dtype):
    draw = np.random.default_rng(0)
    z, w = (draw.normal(size=(2, 200, 8)) * 3 + 1).astype(dtype)
    c = z - z.mean(-1, np.float64, keepdims=True)
    near = {"rtol": 0, "atol": 1000 * np.finfo(dtype).eps}
    value, by_z, by_w = target("centred", [z, w])
    assert_allclose(value, logsumexp(w * c, -1), **near)
    by_c = softmax(w * c, -1) * w
    assert_allclose(by_z, by_c - by_c.mean(-1, keepdims=True), **near)
    assert_allclose(by_w, softmax(w * c, -1) * c, **near)
    assert_allclose(target("spread", [z])[0], logsumexp(abs(c), -1), **near)
    u = c / c.std(-1, keepdims=True) / 0.5
    assert_allclose(target("standardised", [z], 0)[0], logsumexp(u, -1) - u[:, 0], **near)


def test_the_shift_cancels_through_a_norm(target):
    assert_allclose(target("standardised", [[3.0, 1.0]], 0, t=0.05)[0], TINY, rtol=1e-12)
    gap = 3 / (3 + 1e-7) / 0.025
    assert_allclose(target("logit_norm", [[3.0, 0.0]], 0)[0], np.exp(-gap), rtol=1e-12)


def test_the_shift_cancels_past_a_constant_term(target):
    value, slope = target("zero_logit", [[40.0, 0.0]], 0)
    assert_allclose([value, *slope], [2 * TINY, -2 * TINY, TINY], rtol=1e-13)
    assert_allclose(target("zero_logit", [[-40.0, -40.0]], 0)[0], 40)


def test_the_shift_cancels_against_a_softmax(target):
    value, slope = target("entropy", [[1e3, 960.0]])
    assert_allclose([value, *slope], [41 * TINY, -40 * TINY, 40 * TINY], rtol=1e-13)


def test_a_temperature_that_is_itself_a_sum(target):
    value, by_z, by_w = target("sharpened", [[1e3, 1e3], [0.5, 1.5]])
    assert_allclose([value, *by_z, *by_w], [1e3 + LN2 / 2, 0.5, 0.5, -LN2 / 4, -LN2 / 4])


@pytest.mark.parametrize("number", range(len(MASKED)), ids=MASKED)
def test_a_masked_cross_entropy_keeps_its_digits_near_zero(target, number):
    z, keep = [5.0, -35.0, 70.0], [1.0, 1.0, 0.0]
    value, slope = target(f"masked{number}", [z], keep, 0)
    assert_allclose([value, *slope], [TINY, -TINY, TINY, 0], rtol=1e-13)
    assert_allclose(target(f"masked{number}", [[2.0, 2.0, 9.0]], keep, 1)[1], [0.5, -0.5, 0])


@pytest.mark.parametrize("op", ["masked0", "masked2", "masked3"])
def test_a_masked_label_is_still_its_own_logit(target, op):
    value, slope = target(op, [[5.0, -35.0, 70.0]], [1.0, 1.0, 0.0], 2)
    assert_allclose([value, *slope], [-65, 1, TINY, -1], rtol=1e-13)


def test_a_function_of_the_labels_entry_is_an_entry_of_that_function(target):
    z = 50 * np.arctanh([0.4, -0.4])
    value, slope = target("capped", [z], 0)
    assert_allclose([value, *slope], np.array([1, -0.84, 0.84]) * TINY, rtol=1e-12)


def test_a_weight_of_one_and_a_bias_of_zero_keep_their_slopes(target):
    value, by_z, by_w = target("weighted", [[0.0, -40.0], [1.0, 3.0]])
    assert_allclose([value, *by_z, *by_w], [3 * TINY, 1, 3 * TINY, 1, TINY], rtol=1e-13)
    # Two entries lead, and a negative weight hides that from the sum.
    assert_allclose(target("weighted", [[0.0, 0.0, -LN2], [1.0, 1.0, -1.0]])[0], np.log(1.5))
    value, by_z, by_bias = target("biased", [[0.0, -41.0], [0.0, 1.0]], 0)
    assert_allclose([value, *by_z, *by_bias], [TINY, -TINY, TINY, 1, TINY], rtol=1e-13)


def test_one_less_an_exponential_keeps_its_digits_in_a_ratio(target):
    value, by_x, by_y = target("opacity_weighted", [[1e-20, 3e-20], [1.0, 2.0]])
    assert_allclose([value, *by_x, *by_y], [1.75, -0.75 / 4e-20, 0.25 / 4e-20, 0.25, 0.75])
    assert_allclose(target("relative_gain", [[1e-20, 3e-20]])[0], [0.25, 0.75])
    assert_allclose(target("relative_gain", [[1e3, 1e3 + LN2]])[0], [1 / 3, 2 / 3])


@pytest.mark.parametrize("op", ["hedge", "scalable"])
def test_a_power_of_a_param_or_of_the_length_is_shifted(target, op):
    value, slope = target(op, [[20000.0, 20001.0]], head=[1.0, 0.0])
    assert_allclose([*value, *slope], [1 / 3, 2 / 3, 2 / 9 * LN2, -2 / 9 * LN2], rtol=1e-11)


@pytest.mark.parametrize("size", [2e4, 2e-4])
@pytest.mark.parametrize("t", [0.01, -0.01])
def test_a_share_of_high_powers_is_scaled(target, size, t):
    x = size * np.array([1.0, 1.01])
    value, slope = target("sharpened_share", [x], head=[1.0, 0.0], t=t)
    share = softmax(np.log(x) / t)
    assert_allclose([*value, *slope], [*share, *(share.prod() / t / x * [1, -1])], rtol=1e-11)


def test_an_exponent_whose_constant_factor_has_no_known_sign(generate):
    op = generate('[ops.f]\nexpr = "logsumexp(gamma(4/3)*exp(x))"').f
    assert_allclose(op(np.array([10.0, 0])), math.exp(10) * math.gamma(4 / 3))
