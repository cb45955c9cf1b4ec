"""A sum of exponentials is shifted by one of its own entries, however the row is made."""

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

[ops.entropy]
inputs = ["z"]
expr = "logsumexp(z) - sum(softmax(z)*z)"
"""
TINY = 4.248354255291589e-18  # exp(-40)
LN2 = np.log(2)


@pytest.fixture(scope="module")
def rows(generate):
    return generate(FORMULAS)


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
