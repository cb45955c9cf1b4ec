"""The error of a sum of gradients does not grow with its length."""

import numpy as np
import pytest
from gen_ops import Tensor, func, ops
from numpy.testing import assert_allclose, assert_array_equal

LONG = 1_000_003
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_tenths(found, counts, dtype):
    assert found.dtype == dtype
    assert_allclose(found, float(dtype(0.1)) * np.asarray(counts), rtol=16 * np.finfo(dtype).eps)


@each_dtype
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "small"),
    [
        ((LONG, 2), (2,)),
        ((2, LONG), (2, 1)),
        ((LONG, 2), ()),
        ((1001, 2, 999), (2, 1)),
        ((31, 33, 35, 37, 2), (2,)),
        ((3,) * 12 + (2,), (2,)),
    ],
)
def test_the_gradient_of_a_broadcast_operand(shape, small, order, dtype):
    x, tenths = np.zeros(shape, dtype, order), np.full(shape, 0.1, dtype, order)
    b = np.ones(small, dtype)
    for loss in (
        lambda b: ((x + b) * 0.1).sum(),
        lambda b: (tenths * b).sum(),
        lambda b: -ops.prelu(-tenths, b).sum(),
    ):
        assert_tenths(func.grad(loss)(b), x.size / b.size, dtype)


@each_dtype
@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_a_weight_that_all_rows_share(backend, dtype):
    x, layer_norm = np.zeros((LONG, 2), dtype), ops.layer_norm.on_backend(backend)
    slope = func.grad(lambda bias: (layer_norm(x, 1.0, bias) * 0.1).sum())
    assert_tenths(slope(np.zeros(2, dtype)), LONG, dtype)


@each_dtype
def test_an_element_that_is_picked_many_times(dtype):
    index = np.arange(LONG) % 2
    slope = func.grad(lambda table: (table[index] * 0.1).sum())
    counts = [[LONG // 2 + 1] * 2, [LONG // 2] * 2, [0, 0]]
    assert_tenths(slope(np.zeros((3, 2), dtype)), counts, dtype)


@pytest.mark.parametrize(
    "key",
    [
        np.arange(500) % 3 - 1,
        (slice(None, None, -1), [0, 2] * 200),
        ([[0]] * 100, ..., None, [1, -1]),
        (1, np.zeros(99, int)),
    ],
)
def test_many_picks_land_where_numpy_puts_them(key):
    x = np.zeros((3, 4, 5))
    head, expected = np.random.default_rng(0).integers(9, size=x[key].shape), x.copy()
    np.add.at(expected, key, head)
    assert_array_equal(func.grad(lambda x: (x[key] * head).sum())(x), expected)


def test_the_gradient_of_a_running_total():
    slope = func.grad(lambda x: (np.cumsum(x) * 0.1).sum())
    assert_tenths(slope(np.zeros(LONG, np.float32)), np.arange(LONG, 0, -1), np.float32)


@pytest.mark.parametrize("axis", [None, (), 0, 1, 2, (0, 2), (1, 0), (-1, 1)])
@pytest.mark.parametrize("shape", [(70, 131, 3), (70, 0, 90)])
def test_a_sum_in_groups_counts_each_term_once(shape, axis):
    x = np.random.default_rng(0).integers(99, size=shape).astype(float)[::-1]
    assert_array_equal(Tensor(x, copy=False).sum(axis).numpy(), x.sum(axis), strict=True)
