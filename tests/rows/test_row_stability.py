"""Inputs at which a row-wise formula, computed as typed, overflows or loses its digits."""

import math

import numpy as np
import pytest
from gen_ops import Tensor, autograd
from numpy.testing import assert_allclose

INF = math.inf
TINY = 4.248354255291589e-18  # exp(-40)
LN2 = math.log(2)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def single(*values):
    return np.array(values, np.float32)


def check(found, *expected, rtol=1e-14):
    for result, truth in zip(found, expected, strict=False):
        assert_allclose(result, truth, rtol=max(rtol, 8 * np.finfo(result.dtype).eps), atol=0)


@pytest.mark.parametrize("op", ["softmax_cross_entropy", "nll", "typed_shift"])
def test_cross_entropy_however_it_is_typed(target, op):
    check(target(op, [single(1e8, 1e8)], 0), LN2, [-0.5, 0.5])
    check(target(op, [[0.0, -40.0]], 0, head=3), TINY, [-3 * TINY, 3 * TINY])
    check(target(op, [[1e3, -1e3, -INF]], 1), 2e3, [1, -1, 0])


def test_smoothed_and_soft_labels(target):
    check(target("smoothed", [single(1e8, 1e8)], 0), LN2, [-0.45, 0.45])
    check(target("smoothed", [[0.0, -40.0, -INF]], 0, a=0.0), TINY, [-TINY, TINY, 0])
    check(target("soft_labels", [[5.0, -35.0, -INF]], [1.0, 0, 0]), TINY, [-TINY, TINY, 0])


def test_a_weighted_log_in_a_sum_keeps_its_digits_and_its_mask(target):
    gap = 2.0**-30
    check(
        target("poisson_deviance", [[1 + gap, 0.0]], [1.0, 0.0])[:1],
        gap**2 / 2 - gap**3 / 3,
        rtol=1e-6,  # what moving mu by a few roundings would do
    )
    check(target("poisson_deviance", [[3.0, 2.0]], [0.0, 2.0]), 3, [1, 0])
    check(target("bernoulli", [[1e-20, 0.0, 1.0]], [0.0, 0.0, 1.0]), 1e-20, [1, 1, -1])
    assert target("bernoulli", [[0.0]], [1.0])[0] == INF


def test_one_term_dominates(target):
    check(target("logsumexp", [[0.0, -40.0]]), TINY, [1, TINY])
    check(target("log_softmax", [[7.0, -33.0]], head=[1, 0]), [-TINY, -40], [TINY, -TINY])
    check(target("softmax", [[7.0, -33.0]], head=[1, 0]), [1, TINY], [TINY, -TINY])
    check(target("entropy", [[0.0, -40.0]]), 41 * TINY, [-40 * TINY, 40 * TINY])


def test_exponentials_never_overflow(target):
    big = [1e4, 1e4, -1e4]
    check(target("tempered", [big], T=1e-3), [0.5, 0.5, 0])
    check(target("tempered", [big], T=-1.0), [0, 0, 1])
    check(target("softmin", [big]), [0, 0, 1])
    check(target("boltzmann", [big], beta=1.0), 1e4, [0.5, 0.5, 0], rtol=1e-11)
    check(target("softmax_plus_one", [big]), [0.5, 0.5, 0])
    check(target("softmax_plus_one", [[-40.0, -INF]]), [TINY, 0], [TINY, 0])
    check(target("log_mean_exp", [[1e4, 1e4]]), 1e4, [0.5, 0.5])
    check(target("learnt_temperature", [[1e4, 1e4], 2.0]), 1e4 + 2 * LN2, [0.5, 0.5])
    check(target("kl", [[1e3, 0.0], [0.0, 1e3]]), 1e3, [0, 0], [-1, 1])
    check(target("mean_softplus", [[1e4, -40.0]]), 5e3, [0.5, TINY / 2])
    check(target("mean_softplus", [[-40.0]]), TINY, [TINY])
    check(target("mean_logistic", [[1e3, -1e3]], [0.0, 1.0]), 1e3, [0.5, -0.5])
    check(target("mean_logistic", [[40.0, -40.0]], [1.0, 0.0]), TINY, [-TINY / 2, TINY / 2])


def test_a_mean_of_exponentials_near_one(target):
    check(target("log_mean_exp", [[1.0, 3.0]], T=1e20), 2, [0.5, 0.5])


def test_minus_infinity_masks(target):
    check(target("logsumexp", [[-INF, -INF]]), -INF, [0, 0])
    check(target("logsumexp", [[1.0, INF]]), INF)
    check(target("softmax", [[1.0, -INF, 1.0]], head=[1, 5, 0]), [0.5, 0, 0.5], [0.25, 0, -0.25])
    check(target("entropy", [[3.0, -INF, 3.0]]), LN2, [0, 0, 0])
    check(target("kl", [[0.0, -INF], [2.0, -INF]]), 0, [0, 0], [0, 0])
    check(target("learnt_temperature", [[0.0, 0.0, -INF], 1.0]), LN2, [0.5, 0.5, 0], LN2)


def test_a_weight_of_zero_masks_whatever_it_hides(target):
    for hidden in (1e4, INF, math.nan):
        found = target("masked", [[hidden, 0.0, 0.0]], [0.0, 1, 1], head=[9, 1, 0])
        check(found, [0, 0.5, 0.5], [0, 0.25, -0.25])
    found = target("weighted", [[1e4, 0.0, 0.0], [0.0, 1, 3]], head=[0, 1, 0])
    check(found, [0, 0.25, 0.75], [0, 3 / 16, -3 / 16])


@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_norms_at_any_scale(target, size):
    x, y = single(3, 4) * np.float32(size), single(4, 3) * np.float32(size)
    check(target("norm", [x], p=2.0), 5 * size, [0.6, 0.8])
    check(target("norm", [x], p=30.0), 4 * size * (1 + 0.75**30) ** (1 / 30))
    check(target("l2_normalize", [x], eps=0.0), [0.6, 0.8])
    check(target("cosine", [x, y]), 0.96, np.array([0.0448, -0.0336]) / size, rtol=1e-5)
    check(target("layer_norm", [x, single(1), single(0)], eps=0.0), [-1, 1])
    check(target("rms_norm", [x, single(1)], eps=0.0), np.array([3, 4]) / 12.5**0.5)


def test_a_norm_has_slope_zero_at_zero(target):
    for p in (1.0, 2.0, 2.5):
        check(target("norm", [[0.0, 0.0]], p=p), 0, [0, 0])
    check(target("norm", [[0.0, -2.0]], p=1.0), 2, [0, -1])
    check(target("l2_normalize", [[0.0, 0.0]], eps=0.5), [0, 0], [2, 2])
    check(target("rms_norm", [[0.0, 0.0], 1.0], eps=0.25), [0, 0], [2, 2])


def test_a_floor_far_above_a_norm_keeps_its_slope(target):
    _, slope = target("l2_normalize", [single(1e-24, 2e-24)], eps=2.0**52)
    check([slope], [2.0**-52] * 2)


def test_a_large_mean_leaves_the_spread(target):
    x = single(-1, 0, 1, 1, 0, -1, 1) + np.float32(1e7)
    wide = x.astype(float)
    standard = (wide - wide.mean()) / wide.std()
    check(target("layer_norm", [x, single(1), single(0)], eps=0.0), standard, rtol=1e-5)
    flat = np.full(1000, 1e8 / 3, np.float32)
    assert_allclose(target("layer_norm", [flat, single(1), single(0)])[0], 0, atol=1e-3)


def test_variance_from_raw_moments(rows):
    assert_allclose(rows.moments(single(0, 1, 2) + np.float32(1e6))[1], 1, rtol=1e-6)


def test_a_probability_of_zero_adds_nothing(target):
    check(target("relative_entropy", [[0.5, 0.5]], [1.0, 0.0]), LN2, [-2, 0])
    check(target("relative_entropy", [[0.5, math.nan]], [1.0, 0.0]), math.nan)


def test_ties_split_equally(target):
    check(target("largest", [[2.0, 1.0, 2.0, 2.0]]), 2, [1 / 3, 0, 1 / 3, 1 / 3])


def test_an_unselected_branch_leaks_nothing(target):
    check(target("root_sum", [[4.0, 0.0, -1.0]]), 1, [0.25, 1, 1])
    check(target("optionally_capped", [[1.0, 2.0]], cap=INF), 1.5, [0.5, 0.5])


@pytest.mark.parametrize("op", ["softmax", "logsumexp", "largest", "l2_normalize"])
def test_nan_spoils_its_own_row_only(target, op):
    x = np.random.default_rng(0).normal(size=(2, 70))
    x[0, 41] = np.nan
    for result in target(op, [x]):
        assert np.isnan(result[0]).all()
        assert np.isfinite(result[1]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_of_250_000(target, dtype):
    length, eps = 250_000, np.finfo(dtype).eps
    x = np.full(length, -0.1, dtype)
    x[0] = 0
    term = math.exp(x[1])
    total = 1 + (length - 1) * term
    value, grad = target("logsumexp", [x])
    assert_allclose(value, math.log(total), rtol=2 * eps)
    assert_allclose(grad[[0, -1]], [1 / total, term / total], rtol=16 * eps)
    assert_allclose(target("norm", [x], p=1.0)[0], -float(x[1]) * (length - 1), rtol=16 * eps)


@pytest.mark.parametrize("target", ["c", "numpy", "torch", "torch alone"], indirect=True)
@pytest.mark.parametrize("copies", [1, 16, 700])
def test_a_float32_row_that_overflows_is_computed_in_float64(target, copies):
    x = np.float32([[3e38, 2e38], [1, 2], [-3e38, 3e38], [INF, 1]]).repeat(copies, 1)
    for op, *data in [("smoothed", np.arange(4) % 2), ("rescaled",)]:
        found, wide = (target(op, [x.astype(t)], *data) for t in (np.float32, np.float64))
        assert np.isfinite(found[0][:2]).all() and not np.isfinite(found[0][3]).all()
        for got, exact in zip(found, wide, strict=True):
            with np.errstate(over="ignore"):
                assert_allclose(got[:3], np.float32(exact[:3]), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (0, 0)])
def test_empty_rows_and_batches(target, shape):
    x, weight = np.ones(shape), np.ones(shape[1])
    assert [result.shape for result in target("softmax", [x])] == [shape, shape]
    check(target("logsumexp", [x]), np.full(shape[0], -INF), x)
    check(target("layer_norm", [x, weight, weight]), x, x, 0 * weight, 0 * weight)


def test_layer_norm_on_both_sides_of_an_ordinary_row(rows):
    """The sizes and means straddle those at which a kernel leaves its quicker form."""
    shape = np.random.default_rng(0).normal(size=37)
    sizes, means = 2.0 ** np.array([-40, -16, -14, -13, 0, 12, 13, 15, 40]), [0, 1, 2, 3, 1e4]
    x = np.array([size * (shape + mean) for size in sizes for mean in means], np.float32)
    head = np.float32(np.cos(np.arange(37)))

    def run(x):
        tensor = Tensor(x)
        tensor.attach_grad()
        with autograd.record():
            y = rows.layer_norm.on_backend("c")(tensor, single(1), single(0), eps=0.0)
        [slope] = autograd.grad(y, [tensor], Tensor(np.broadcast_to(head, x.shape).copy()))
        return y.numpy(), slope.numpy()

    value, slope = run(x)
    spread = x.std(-1, np.float64, keepdims=True)
    z = (x - x.mean(-1, np.float64, keepdims=True)) / spread
    assert_allclose(value, z, atol=1e-6)
    exact = head - head.mean() - z * (head * z).mean(-1, keepdims=True)
    assert_allclose(slope * spread, exact, atol=1e-6)
    alone = [run(row) for row in x]
    assert np.array_equal(np.stack([value, slope], 1), alone)
