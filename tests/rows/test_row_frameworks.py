"""Each transform of PyTorch and JAX, held to the engine. `clipped_dot` has a `grad` entry."""

import functools
import itertools
from importlib import import_module

import numpy as np
import pytest
from gen_ops import func
from numpy.testing import assert_allclose

X = np.random.default_rng(0).normal(size=(3, 4)) * [1, 1, 1, 3]
LABELS = np.array([3, 0, 1])
LOSSES = {
    "softmax_cross_entropy": lambda ops, x: ops.softmax_cross_entropy(x, 2),
    "layer_norm": lambda ops, x: (ops.layer_norm(x, x, 0.5) * x).sum(),
    "clipped_dot": lambda ops, x: ops.clipped_dot(x, 2.0),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def torch_ops(torch, rows):
    return import_module(f"{rows.__name__}.torch_ops")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        yield jax


@pytest.fixture
def jax_ops(jax, rows):
    return import_module(f"{rows.__name__}.jax_ops")


def check_transforms(library, ops, rows, loss, x, jit=lambda f: f):
    gradient = func.grad(lambda row: loss(rows, row))
    hessian = func.jacobian(gradient)(X[0])
    for outer, inner in itertools.product((library.jacfwd, library.jacrev), repeat=2):
        assert_allclose(jit(outer(inner(lambda row: loss(ops, row))))(x[0]), hessian, atol=1e-12)
    mapped = library.vmap(library.grad(lambda row: loss(ops, row)))(x)
    assert_allclose(mapped, [gradient(row) for row in X], atol=1e-12)


@each_loss
def test_torch_transforms(torch, torch_ops, rows, loss):
    check_transforms(torch.func, torch_ops, rows, loss, torch.tensor(X))


@each_loss
def test_jax_transforms(jax, jax_ops, rows, loss):
    check_transforms(jax, jax_ops, rows, loss, X, jax.jit)


@pytest.mark.parametrize("name", ["frozen_cube", "hard_max"])
def test_jax_scan_keeps_a_declared_gradient_at_second_order(jax, jax_ops, rows, name):
    def loss(ops, t):
        return (getattr(ops, name)(t * X[0] + X[1]) ** 2 * X[2]).sum()

    def carried(t):
        return jax.lax.scan(lambda carry, _: (loss(jax_ops, carry), None), t, length=1)[0]

    def closed_over(t):
        return jax.lax.scan(lambda total, _: (total + loss(jax_ops, t), None), 0.0, length=1)[0]

    for found in (carried, closed_over):
        expected = functools.partial(loss, rows)
        for _ in range(2):
            found, expected = jax.grad(found), func.grad(expected)
            assert_allclose(found(0.7), expected(0.7), rtol=1e-9)


@each_loss
def test_torch_goes_on_past_its_kernels(torch, torch_ops, rows, loss):
    t = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    found = loss(torch_ops, t * torch.tensor(X[0]) + torch.tensor(X[1]))

    def expected(t):
        return loss(rows, t * X[0] + X[1])

    for _ in range(4):
        [found], expected = torch.autograd.grad(found, t, create_graph=True), func.grad(expected)
        assert_allclose(found.item(), expected(0.7), rtol=1e-9)


def test_torch_gradcheck(torch, torch_ops):
    x, weight, bias = (torch.tensor(a, requires_grad=True) for a in (X, X[0], X[1]))
    calls = [
        (torch_ops.layer_norm, (x, weight, bias)),
        (lambda z: torch_ops.softmax_cross_entropy(z, torch.tensor(LABELS)), (x,)),
        (lambda a: torch_ops.moments(a, axis=0), (x,)),
    ]
    for op, inputs in calls:
        assert torch.autograd.gradcheck(op, inputs, check_forward_ad=True, check_batched_grad=True)
        assert torch.autograd.gradgradcheck(op, inputs, check_fwd_over_rev=True)


def test_torch_compiles_and_maps_over_labels(torch, torch_ops, rows):
    def total(z, label):
        return (torch_ops.softmax_cross_entropy(z, label) + torch_ops.clipped_dot(z, 2.0)).sum()

    z, label = torch.tensor(X, requires_grad=True), torch.tensor(LABELS)
    compiled = torch.compile(total, fullgraph=True, backend="aot_eager")
    assert_allclose(*(torch.autograd.grad(f(z, label), z)[0] for f in (compiled, total)))
    mapped = torch.vmap(torch_ops.softmax_cross_entropy)
    assert_allclose(mapped(z.detach(), label), rows.softmax_cross_entropy(X, LABELS))
    for run, wrong in itertools.product((compiled, mapped), (label + 1, label - 1)):
        with pytest.raises(IndexError):
            run(z, wrong)


def test_torch_results_are_ordinary_tensors(torch, torch_ops):
    x = torch.tensor(X, requires_grad=True)
    torch_ops.softmax(x).mul_(2).sum().backward()
    torch_ops.logsumexp(x).mul_(2).sum().backward()
    assert_allclose(x.grad.sum(-1), 2)
    assert torch_ops.softmax(x.bfloat16()).dtype == torch.bfloat16


def test_torch_refuses_a_gradient_for_data(torch, torch_ops):
    x = torch.tensor(X[0])
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        with pytest.raises(TypeError, match="declare it under `inputs`"):
            transform(lambda y: torch_ops.soft_labels(x, y))(x)


def test_jax_traces_labels_and_params(jax, jax_ops, rows):
    run = jax.jit(jax.vmap(jax.value_and_grad(lambda z, y, a: jax_ops.smoothed(z, y, a=a))))
    value, grad = run(X, np.array([3, 4, -1]), np.full(3, 0.2))
    assert_allclose(value[0], rows.smoothed(X[0], 3, a=0.2))
    assert np.isnan(value[1:]).all()
    assert np.isnan(grad[1:]).any(-1).all()
    assert jax_ops.softmax(X.astype("float32")).dtype == "float32"
    with pytest.raises(TypeError, match="declare it under `inputs`"):
        jax.grad(lambda y: jax_ops.soft_labels(X[0], y))(X[1])


BIG = np.random.default_rng(1).normal(size=(40, 7, 33))
ON_KERNELS = {
    "a shared weight": lambda ops, x, w: ops.layer_norm(x, w[0, 0], 0.5),
    "a middle axis": lambda ops, x, w: ops.rms_norm(x, w[0, :, 0], axis=1),
    "several axes": lambda ops, x, w: ops.layer_norm(x, w[0, :, :1], w[:, :1, :1], axis=(1, 2)),
    "a label": lambda ops, x, w: ops.ignoring(x * w, np.array([-100, 0, 1, 2, 3, 4, 32])),
    "one number a row": lambda ops, x, w: ops.learnt_temperature(x, 1 + w[..., :1] ** 2),
    "two results": lambda ops, x, w: ops.frozen_scale(x * w)[0],
    "a declared gradient": lambda ops, x, w: ops.clipped_dot(x, w),
}


@pytest.mark.parametrize("layer", ON_KERNELS.values(), ids=ON_KERNELS)
def test_jax_runs_large_rows_through_the_compiled_kernels(jax, jax_ops, rows, layer):
    def penalty(library, ops):
        def loss(x, w):
            return (layer(ops, x, w) ** 2).sum()

        return library.grad(lambda x, w: (library.grad(loss)(x, w) ** 2).sum(), (0, 1))

    function = jax.jit(penalty(jax, jax_ops))
    kind = "bundles" if layer is ON_KERNELS["a middle axis"] else "rows"  # its rows are short
    assert f"{kind}:backward2" in function.lower(BIG, BIG[::-1]).as_text()
    pairs = zip(function(BIG, BIG[::-1]), penalty(func, rows)(BIG, BIG[::-1]), strict=True)
    for found, expected in pairs:
        assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


def test_jax_maps_small_rows_onto_the_kernels_in_16_bits(jax, jax_ops):
    def loss(x, w, label):
        return jax_ops.softmax_cross_entropy(jax_ops.rms_norm(x, w), label)

    with jax.enable_x64(False):
        x, label = jax.numpy.asarray(BIG.reshape(-1, 33), "bfloat16"), np.arange(280) % 33
        each = jax.jit(jax.vmap(jax.grad(loss, 1), (0, None, 0)))
        assert "rows:backward1" in each.lower(x, x[0], label).as_text()
        found, few = each(x, x[0], label), each(x[-3:], x[0], label[-3:])
    assert found.dtype == "bfloat16"
    assert_allclose(found[-3:].astype("float32"), few.astype("float32"), rtol=0.02, atol=1e-3)
