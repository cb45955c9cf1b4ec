import copy
import math
import pickle

import numpy as np
import pytest
from gen_ops import Tensor, autograd, func
from gen_ops.testing import check_grad
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("error")
MATRIX = np.random.default_rng(0).uniform(0.5, 2, (2, 3))


def assigned(x):
    y = x.copy()
    y[[0, 0], [1, 1]] = x[1, :2] * 3
    y[1] *= x[0]
    y += x
    return y


# Each runs on an array and on a Tensor.
FUNCTIONS = {
    "operators": lambda x: (1 - x) * 2 / (x + 3) - (-x) ** 3 + 2**x + abs(x) / 7 + 1 / x,
    "array on the left": lambda x: MATRIX * x - MATRIX / x + (MATRIX + x) ** MATRIX,
    "ufuncs": lambda x: np.sin(x) * np.exp(np.negative(x)) + np.sqrt(np.square(x)),
    "slices": lambda x: x[::-1, None, 1:] * x[..., 0, None, None],
    "mask": lambda x: x[MATRIX > 1],
    "repeated indices": lambda x: x[[0, 0, 1], [2, 2, 0]],
    "assignment": assigned,
    "iteration": lambda x: sum(row for row in x),
    "reshape": lambda x: x.reshape(3, -1) * np.reshape(x, (3, 2)) + x.ravel()[:2],
    "transpose": lambda x: x[None].transpose(2, 0, -2) + x.T[:, None],
    "axes": lambda x: np.squeeze(np.moveaxis(np.swapaxes(np.expand_dims(x, 0), 0, 1), 0, 2)),
    "broadcast_to": lambda x: np.broadcast_to(x, (2, 2, 3)),
    "concatenate": lambda x: np.concatenate([x, MATRIX, x[:, :1]], axis=-1),
    "stack": lambda x: np.stack([x, MATRIX, x], axis=-1),
    "hstack and vstack": lambda x: np.vstack([np.hstack([x[0], 1.0]), np.hstack([x, x])[:, :4]]),
    "split": lambda x: np.split(x, [1], axis=1)[1],
    "where": lambda x: np.where(MATRIX > 1, x, x[0] * x[1]),
    "clip": lambda x: np.clip(x, 0.8, None),
    "sum": lambda x: np.sum(x) + x.sum(0) + np.sum(x, axis=(-1,), keepdims=True),
    "mean": lambda x: np.mean(x) + x.mean(axis=1, keepdims=True),
    "extremes": lambda x: np.max(x) + x.min(0) + np.amax(x, axis=1, keepdims=True),
    "prod": lambda x: np.prod(x) + x.prod(0) + x.prod(1, keepdims=True) + x[:0].prod(0),
    "cumsum": lambda x: np.cumsum(x, -1) + np.cumsum(x)[:3],
    "spread": lambda x: np.var(x, 0) + np.std(x, ddof=1) + np.linalg.norm(x, axis=0),
    "picking": lambda x: np.tile(np.roll(np.flip(x, 1), 1), 2) + np.repeat(x, 2, axis=1),
    "take and sort": lambda x: np.take(x, [2, 2], axis=1) + np.diff(np.sort(x)),
    "diagonals": lambda x: np.diag(np.diag(x), 1) + np.trace(x),
    "matmul": lambda x: x @ x.T + x[0] @ x.T + x @ x[1] + x[0] @ x[1] + MATRIX @ x.T,
    "batched matmul": lambda x: x[:, None, :] @ x.T + x[0] @ np.stack([x.T, x.T])[:, None],
    "dot": lambda x: np.dot(x, x.T) + np.tensordot(x, x) + np.outer(x[:, 0], x[:, 1]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_numpys_value_and_the_right_gradients(name):
    f = FUNCTIONS[name]
    assert_allclose(f(Tensor(MATRIX)).numpy(), f(MATRIX), rtol=1e-13, strict=True)
    check_grad(lambda x: np.sin(f(x)), [MATRIX], order=2)


def test_prod_is_right_at_zeros():
    expected = np.zeros((4, 4))
    expected[2, 3] = expected[3, 2] = 6
    assert_array_equal(func.hessian(np.prod)(np.array([2.0, 3, 0, 0])), expected)


def test_ties_share_the_gradient_and_a_norm_is_flat_at_zero():
    assert_array_equal(func.grad(np.max)(np.array([1.0, 3, 3])), [0, 0.5, 0.5])
    assert_array_equal(func.grad(np.linalg.norm)(np.zeros(2)), [0, 0])


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (2, "f8"),
        ([True], "f8"),
        (np.int8([1]), "f8"),
        (np.float16(1), "f2"),
        (np.ones(1, ">f4"), "f4"),
    ],
)
def test_dtypes(data, dtype):
    x = Tensor(data)
    for result in (x, x * 2.5, 1 - x, x / 3, x**3, x * (x > 0), np.where(x > 0, x, 0), x.mean()):
        assert result.dtype == dtype


@pytest.mark.parametrize("data", [1j, "1", None, np.ma.masked_equal([1.0, 2.0], 1)])
def test_what_is_not_real_numbers_is_refused(data):
    with pytest.raises(TypeError):
        Tensor(data)


def test_a_half_precision_sum_keeps_counting():
    assert Tensor(np.ones((5000, 2), np.float16)).sum(0).tolist() == [5000, 5000]


def test_arrays_are_shared_only_where_nobody_can_write():
    array = np.ones(3)
    x = Tensor(array, copy=False)
    assert np.shares_memory(Tensor(x).numpy(), array)
    assert not np.shares_memory(Tensor(array).numpy(), array)
    with pytest.raises(ValueError, match="read-only"):
        x.numpy()[0] = 5


def test_an_optimiser_updates_in_place():
    w = Tensor(np.float32([1.0, 2.0]))
    w.attach_grad()
    for _ in range(2):
        with autograd.record():
            loss = (w * w).sum()
        loss.backward()
        for parameter in [w]:
            parameter -= np.float64(0.25) * parameter.grad
    assert_array_equal(w.numpy(), np.float32([0.25, 0.5]), strict=True)
    with autograd.record(), pytest.raises(RuntimeError, match="pause"):
        w += 1
    with pytest.raises(ValueError, match="cannot change shape"):
        w += np.ones((2, 2))


@pytest.mark.parametrize(
    "leave",
    [
        np.asarray,
        np.fft.fft,
        np.add.reduce,
        Tensor,
        lambda x: math.sin(x[0]),
        lambda x: np.array([x[0], x[1]]),
        lambda x: np.ones(2).__iadd__(x),
        lambda x: np.ones(2).dot(x),
        lambda x: np.sum(x, out=np.zeros(())),
        lambda x: np.sin(x, where=x > 1),
        lambda x: x.astype(int),
    ],
)
def test_a_gradient_is_never_dropped_silently(leave):
    with pytest.raises(TypeError):
        func.vjp(leave, np.array([1.0, 2.0]))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_clone_is_attached_by_itself(clone):
    x = Tensor(np.float16([3.0]))
    x.attach_grad()
    twin = clone(x)
    with autograd.record():
        y = np.square(twin)
    y.backward()
    assert (twin.grad.item(), x.grad.item(), y.dtype) == (6, 0, np.float16)
