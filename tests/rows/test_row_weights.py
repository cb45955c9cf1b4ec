"""The gradient of a weight that is broadcast in part is summed by the kernel's driver."""

import numpy as np
import pytest
from gen_ops import Tensor, autograd, ops

SHAPES = [(3, 1, 40), (3, 50, 1), (50, 1), (1, 1, 40), ()]


def arrays(weight):
    random = np.random.default_rng(0)
    return [random.normal(size=shape) for shape in ((3, 50, 40), weight, (3, 50, 40))]


def by_hand(x, head, shape):
    terms = head * x / np.sqrt((x**2).mean(-1, keepdims=True) + 1)
    padded = (1,) * (3 - len(shape)) + shape
    return terms.sum(tuple(i for i, n in enumerate(padded) if n == 1)).reshape(shape)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_in_the_engine(shape):
    x, weight, head = arrays(shape)
    weight, head = Tensor(weight), Tensor(head)
    weight.attach_grad(), head.attach_grad()
    with autograd.record():
        y = ops.rms_norm(x, weight, eps=1)
    [slope] = autograd.grad(y, [weight], head, create_graph=True)
    np.testing.assert_allclose(slope.numpy(), by_hand(x, head.numpy(), shape), atol=1e-12)
    [back] = autograd.grad(slope, [head], Tensor(weight.numpy()))
    np.testing.assert_allclose(back.numpy(), y.numpy(), atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_in_jax(shape):
    jax = pytest.importorskip("jax")
    from gen_ops.ops import jax_ops

    x, weight, head = (each.astype(np.float32) for each in arrays(shape))
    slope = jax.jit(jax.grad(lambda w: (jax_ops.rms_norm(x, w, eps=1) * head).sum()))
    assert "gen_ops_v1" in slope.lower(weight).as_text()
    np.testing.assert_allclose(slope(weight), by_hand(x, head, shape), atol=1e-4)
