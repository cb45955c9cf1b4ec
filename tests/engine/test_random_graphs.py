"""Random graphs, with broadcasts, shared nodes and empty and 0-d arrays, against PyTorch."""

import numpy as np
import pytest
from gen_ops import Tensor, autograd

torch = pytest.importorskip("torch")

SHAPES = [(), (1,), (3,), (2, 1), (2, 3), (1, 2, 3), (0, 1, 3)]
# Each step takes `np` or `torch` and two earlier values. Every value broadcasts with every other.
STEPS = [
    lambda xp, a, b: a + b,
    lambda xp, a, b: 0.5 * a - b,
    lambda xp, a, b: a * b,
    lambda xp, a, b: a / (2 + b**2),
    lambda xp, a, b: (2 + xp.sin(a)) ** xp.cos(b),
    lambda xp, a, b: xp.tanh(-a),
    lambda xp, a, b: xp.log1p(xp.exp(a)),
    lambda xp, a, b: xp.where(a > 0.123, a, b),
    lambda xp, a, b: a.sum(),
    lambda xp, a, b: a.mean(-1)[..., None] if a.ndim else a,
    lambda xp, a, b: xp.amax(xp.stack([a + 0 * b, b + 0 * a + 0.321]), 0),
    lambda xp, a, b: xp.prod(xp.sin(a), -1)[..., None] if a.ndim else a,
    lambda xp, a, b: a[..., [0, -1, 0]] if a.ndim else a[None],
    lambda xp, a, b: xp.concatenate([a.reshape(-1), b.reshape(-1)])[1::2].sum(),
    lambda xp, a, b: xp.sin(a.reshape(-1, 1) @ b.reshape(1, -1)).T[:1].sum(),
    lambda xp, a, b: a @ xp.swapaxes(a, -1, -2) @ a / 6 if a.ndim > 1 else a,
]


def evaluate(xp, leaves, plan):
    values = list(leaves)
    for step, a, b in plan:
        values.append(STEPS[step](xp, values[a], values[b]))
    return values[-3:]


def variable_pair(array):
    ours = Tensor(array)
    ours.attach_grad()
    return ours, torch.tensor(array, requires_grad=True)


def torch_grad(heads, variables, head_grads):
    total = sum((head * weight).sum() for head, weight in zip(heads, head_grads, strict=True))
    return torch.autograd.grad(total, variables, create_graph=True, materialize_grads=True)


@pytest.mark.parametrize("seed", range(60))
def test_gradients_agree_to_order_3(seed):
    rng = np.random.default_rng(seed)
    shapes = [SHAPES[i] for i in rng.integers(len(SHAPES), size=3)]
    pairs = [variable_pair(rng.normal(size=shape)) for shape in shapes]
    plan = [(rng.integers(len(STEPS)), *rng.integers(n // 3, n, size=2)) for n in range(3, 12)]
    with autograd.record():
        ours = evaluate(np, [x for x, _ in pairs], plan)
    theirs = evaluate(torch, [x for _, x in pairs], plan)
    for order in (1, 2, 3):
        heads = [variable_pair(rng.normal(size=value.shape)) for value in ours]
        (variables, twins), (weights, twin_weights) = (zip(*p, strict=True) for p in (pairs, heads))
        ours = autograd.grad(ours, variables, weights, create_graph=order < 3)
        theirs = torch_grad(theirs, twins, twin_weights)
        for found, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(
                found.numpy(), expected.detach().numpy(), rtol=1e-9, atol=1e-11, strict=True
            )
        pairs += heads
