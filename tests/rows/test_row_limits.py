"""Formulas that cancel, or divide 0 by 0, after a reduction."""

import math

import numpy as np
import pytest
from gen_ops import func
from gen_ops.codegen.graph.remainders import with_remainders
from gen_ops.codegen.read.bare import read_table
from gen_ops.symbolic.rows import Levels
from numpy.testing import assert_allclose

TINY = math.exp(-40)
FORMULAS = """
[ops.squash]
inputs = ["v"]
expr = "sum(v**2)/(1 + sum(v**2)) * v/norm(v)"

[ops.to_ball]
inputs = ["v"]
expr = "tanh(sum(v**2)**0.5)*v/sum(v**2)**0.5"

[ops.damped]
inputs = ["v"]
expr = "v*sin(sum(v))/sum(v)"

[ops.gaussian]
inputs = ["v"]
expr = "exp(-0.5*norm(v)*norm(v))"

[ops.matern]
inputs = ["v"]
expr = "(1 + norm(v))*exp(-norm(v))"

[ops.squared]
inputs = ["v"]
expr = "-norm(v)**2/2"

[ops.symlog]
inputs = ["v"]
expr = "sum(sign(v)*log1p(abs(v)))"

[ops.huber]
inputs = ["v"]
expr = "-sum(min(abs(v), 1)**2/2 + abs(v) - min(abs(v), 1))"

[ops.charbonnier]
inputs = ["v"]
expr = "sqrt(1 + sum(v**2)) - 1"

[ops.ring]
inputs = ["v"]
params = { radius = 0.0 }
expr = "-sum((sqrt(v**2 + radius**2) - radius)**2)/2"

[ops.soft_spread]
inputs = ["v"]
expr = "mean(v*exp(-sqrt((v - mean(v))**2 + 1)**2))"

[ops.unlikelihood]
inputs = ["z"]
data = ["label"]
expr = "-log(1 - softmax(z)[label])"

[ops.focal]
inputs = ["z"]
data = ["label"]
expr = '''
loss = logsumexp(z) - z[label]
(1 - exp(-loss))**2*loss
'''

[ops.generalised]
inputs = ["z"]
data = ["label"]
expr = "2*(1 - softmax(z)[label]**0.5)"

[ops.odds]
inputs = ["z"]
expr = "log(sum(exp(z)) - 1)"

[ops.twice_over]
inputs = ["z"]
expr = "1 - (1 - sum(exp(z)))**2"

[ops.circle]
inputs = ["p", "n"]
expr = "log(1 + sum(exp(n))*sum(exp(-p)))"

[ops.similarity]
inputs = ["s"]
data = ["mask"]
expr = "log(1 + sum(mask*exp(s)))"

[ops.collision]
inputs = ["z"]
expr = "-log(sum(softmax(z)**2))"

[ops.impurity]
inputs = ["z"]
expr = "1 - sum(softmax(z)**2)"

[ops.effective_size]
inputs = ["z"]
expr = "sum(exp(z))**2/sum(exp(2*z))"

[ops.mixture]
inputs = ["w", "score"]
expr = "log(sum(softmax(w)*exp(score)))"

[ops.decoupled]
inputs = ["z"]
data = ["label"]
expr = "log(sum(exp(z/2)) - exp(z[label]/2))"

[ops.negatives]
inputs = ["z"]
data = ["mask"]
expr = "log(sum(exp(z)) - sum(mask*exp(z)))"

[ops.complementary]
inputs = ["z"]
data = ["mask"]
expr = "-log(1 - sum(where(mask > 0, softmax(z), 0)))"

[ops.divergence]
inputs = ["q"]
data = ["p"]
expr = "sum(p*log(p/q))"
"""


@pytest.fixture(scope="module")
def rows(generate):
    return generate(FORMULAS)


def check(found, *expected):
    for result, truth in zip(found, expected, strict=False):
        assert_allclose(result, truth, rtol=64 * np.finfo(result.dtype).eps, atol=0)


def test_a_norm_that_cancels_leaves_no_pole(target):
    check(target("squash", [[0.0, 0.0]]), [0, 0], [0, 0])
    check(target("squash", [[3.0, 4.0]]), np.array([3, 4]) * 5 / 26)


def test_a_sum_that_divides_meets_its_function(target):
    check(target("damped", [[2.0, -2.0]]), [2, -2], [1, 1])


@pytest.mark.parametrize("op", ["squared", "gaussian", "matern", "huber", "ring"])
def test_a_smooth_function_of_a_magnitude_is_curved_at_zero(rows, op):
    assert_allclose(func.hessian(getattr(rows, op))(np.zeros(2)), -np.eye(2))


def test_a_sum_over_the_norms_of_entries(target):
    check(target("ring", [[3.0, 0.0]], radius=4.0), -0.5, [-0.6, 0])
    check(
        target("soft_spread", [[1.0, 3.0]]), 2 * math.exp(-2), math.exp(-2) * np.array([2.5, -1.5])
    )


def test_a_false_kink_keeps_its_slope(target):
    check(target("symlog", [[0.0, -1.0]]), -math.log(2), [1, 0.5])


def test_a_regrouped_norm_is_still_scaled(target):
    huge = np.float32([3e30, 4e30])
    check(target("to_ball", [[0.0, 0.0]]), [0, 0], [1, 1])
    check(target("to_ball", [huge], head=[1, 0]), [0.6, 0.8], [1.28e-31, -0.96e-31])
    check(target("charbonnier", [huge]), 5e30, [0.6, 0.8])


def test_a_function_of_a_sum_keeps_its_digits_near_zero(target):
    check(target("charbonnier", [[3e-20, 4e-20]]), 12.5e-40, [3e-20, 4e-20])


def test_sums_of_several_powers_share_their_shift(target):
    check(target("collision", [[0.0, -40.0]]), 2 * TINY, [-2 * TINY, 2 * TINY])
    check(target("impurity", [[0.0, -40.0]]), 2 * TINY, [-2 * TINY, 2 * TINY])
    check(target("effective_size", [[1e308, 1e308]]), 2, [0, 0])
    # The sum of squares has a leading entry here, and the plain sum has none.
    z = np.log([1, 0.625, 0.625])
    check(target("effective_size", [z]), 54 / 19, np.array([-2160, 1080, 1080]) / 3249)


def test_one_minus_a_softmax(target):
    check(target("unlikelihood", [[0.0, -40.0]], 0), 40, [1, -1])
    check(target("unlikelihood", [[0.0, -40.0]], 1), TINY, [-TINY, TINY])
    check(target("unlikelihood", [[0.0, -math.inf]], 1), 0, [0, 0])
    check(target("focal", [[0.0, -40.0]], 0), TINY**3, [-3 * TINY**3, 3 * TINY**3])
    check(target("generalised", [[0.0, -40.0]], 0), TINY, [-TINY, TINY])


def test_a_sum_less_its_largest_term_keeps_the_others(target):
    z, mask = np.float32([2000, 0, 0]), np.float32([1, 0, 0])
    check(target("decoupled", [z], 0), math.log(2), [0, 0.25, 0.25])
    check(target("negatives", [z], mask), math.log(2), [0, 0.5, 0.5])
    check(target("negatives", [0 * z], mask / 2), math.log(2.5), [0.2, 0.4, 0.4])
    check(target("complementary", [z], mask), 2000 - math.log(2), [1, -0.5, -0.5])


def test_an_entry_inside_another_sum_is_not_taken_for_its_row():
    table = {"data": ["k"], "expr": "sum(x*sum(exp(x))) - x[k]*sum(exp(x[k]))"}
    [typed] = read_table("f", table).results
    assert with_remainders(typed, Levels(["k"])) is typed


def test_a_sum_of_exponentials_less_one(target):
    check(target("odds", [[1e4, 1e4]]), 1e4 + math.log(2), [0.5, 0.5])
    check(target("odds", [[0.0, -40.0]]), -40, [1 / TINY, 1])
    check(target("twice_over", [[0.0, 0.0, 0.0]]), -3, [-4, -4, -4])


def test_a_log_of_sums_near_one(target):
    check(target("circle", [[20.0, 20.0], [-20.0, -20.0]]), 4 * TINY, [-2 * TINY] * 2)
    check(target("similarity", [[-40.0, 1e4]], [1.0, 0.0]), TINY, [TINY, 0])
    check(target("similarity", [[-40.0, 1e4]], [1.0, 1.0]), 1e4, [0, 1])
    check(target("collision", [[0.0, -40.0]]), 2 * TINY)


def test_the_weights_of_a_mixture_may_share_a_large_offset(target):
    found = target("mixture", [[1e15, 1e15], [0.1, 0.1 + math.log(3)]])
    check(found, 0.1 + math.log(2), [-0.25, 0.25], [0.25, 0.75])


def test_a_weighted_log_of_a_ratio_at_zeros(target):
    check(target("divergence", [[0.5, 0.0, 0.5]], [1.0, 0, 0]), math.log(2), [-2, 0, 0])
    check(target("divergence", [[0.0, 1.0]], [0.5, 0.5]), math.inf, [-math.inf, -0.5])
    check(target("divergence", [[0.5, math.nan]], [1.0, 0]), math.nan)
