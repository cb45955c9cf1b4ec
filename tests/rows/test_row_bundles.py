"""Many short rows run side by side or in stacks, and each must come out as it does alone."""

import math
from pathlib import Path

import numpy as np
import pytest
from gen_ops import Tensor, autograd, func, native, ops
from gen_ops.native.fused import FEWEST_ELEMENTS
from gen_ops.native.rows import RowKernel
from numpy.testing import assert_allclose, assert_array_equal

ROWS, FEW = 549, 183  # too few to be bundled
STACKED = 250  # entries of a row
ODD = [math.inf, -math.inf, math.nan, 0.0, 3e38, 1e-30, 60.0]


def passes(op, inputs, *data, **keywords):
    """The value, the gradients, and a double backward."""
    xs = list(map(Tensor, inputs))
    for x in xs:
        x.attach_grad()
    with autograd.record():
        value = op(*xs, *data, **keywords)
        slopes = autograd.grad(value, xs, Tensor(np.cos(value.numpy() % 7)), create_graph=True)
    head = Tensor(np.sin(inputs[0] % 7))
    return [t.numpy() for t in (value, *slopes, *autograd.grad(slopes[0], xs, head))]


def drawn(count, length, dtype, odd):
    """Arrays of rows, of which `odd` have an odd entry or are huge."""
    random = np.random.default_rng(length)
    arrays = random.uniform(0.1, 3, (count, ROWS, length)).astype(dtype)
    for row in random.choice(ROWS, odd):
        arrays[random.integers(count), row, random.integers(length) :] = random.choice(ODD)
    return arrays


def assert_as_alone(op, length, dtype, odd=ROWS // 10):
    arrays = [*drawn(len(op.inputs) + len(op.data), length, dtype, odd)]
    for name in op.labels:
        arrays[len(op.inputs) + op.data.index(name)] = np.arange(ROWS) % length

    def run(rows):
        some = [array[rows] for array in arrays]
        return passes(op.on_backend("c"), some[: len(op.inputs)], *some[len(op.inputs) :])

    with np.errstate(all="ignore"):
        apart = [run(slice(start, start + FEW)) for start in range(0, ROWS, FEW)]
        for together, *parts in zip(run(slice(None)), *apart, strict=True):
            assert_array_equal(together, np.concatenate(parts))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [1, 2, 3, 10, 24, 32, 45])
@pytest.mark.parametrize("name", ["softmax_cross_entropy", "layer_norm"])
def test_a_row_keeps_its_bits(name, length, dtype):
    assert_as_alone(getattr(ops, name), length, dtype)


def with_one_result(rows):
    found = [op for op in vars(rows).values() if hasattr(op, "labels")]
    found = [op for op in found if op.order > 1 and not op._definition.returns_tuple]
    assert len(found) > 20
    return found


def test_every_formula_keeps_its_bits(rows):
    for op in with_one_result(rows):
        for dtype in ("float32", "float64"):
            assert_as_alone(op, 7, dtype)


@pytest.mark.parametrize("name", ["ignoring", "layer_norm"])
def test_a_row_of_a_stack_keeps_its_bits(name, rows):
    assert FEW * STACKED < FEWEST_ELEMENTS < ROWS * STACKED
    assert_as_alone(getattr(rows, name), STACKED, "float32", odd=2)


def test_every_formula_keeps_its_bits_in_a_stack(rows):
    for op in with_one_result(rows):
        assert_as_alone(op, STACKED, "float32", odd=2)


def test_a_stack_takes_labels_that_are_ignored(rows):
    z, labels = np.zeros((ROWS, STACKED)), np.where(np.arange(ROWS) % 2, -100, 5)
    assert_allclose(rows.ignoring(z, labels), (labels > 0) * math.log(STACKED))


def test_the_plan_bundles_only_many_short_rows():
    kernel = ops.layer_norm.on_backend("c")._kernel(0).__self__
    shapes = (ROWS, 10), (FEW, 10), (ROWS, 1000), (ROWS, 0)
    assert [kernel.plan(4, s, s).is_bundled for s in shapes] == [True, False, False, False]


def test_a_kernel_of_one_library_takes_each_row_alone():
    library = native.load(Path(ops.__file__).parent / "c" / "softmax.c")
    kernel, x = RowKernel(library.shared, "value"), np.zeros((ROWS, 4))
    assert_array_equal(*kernel([x], x.dtype, x.shape, [x.shape]), x + 0.25)


@pytest.mark.parametrize("shape", [(5000, 6, 1), (41, 6, 49), (700, 6, 3), (1, 6, 520)])
def test_weights_are_summed_along_any_axis(shape):
    random = np.random.default_rng(0)
    inputs = [random.normal(size=s) for s in (shape, 6, 6)]
    inputs[0][0, :, 0] += 1e6  # not an ordinary row
    both = (passes(ops.layer_norm.on_backend(name), inputs, axis=1) for name in ("c", "numpy"))
    for got, wanted in zip(*both, strict=True):
        assert_allclose(got, wanted, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(ROWS, 10), (12, 5, 49)])
def test_torch_gives_each_row_its_own_bits(shape, dtype):
    torch = pytest.importorskip("torch")
    from gen_ops.ops.torch_ops import softmax_cross_entropy

    def step(z, label):
        loss = softmax_cross_entropy(z := z.detach().requires_grad_(), label, axis=1)
        return loss, *torch.autograd.grad(loss.sum(), z)

    torch.manual_seed(0)
    z = (4 * torch.randn(shape)).to(getattr(torch, dtype))
    label = torch.randint(shape[1], z[:, 0].shape)
    apart = map(step, z.chunk(3), label.chunk(3))
    for together, *parts in zip(step(z, label), *apart, strict=True):
        assert torch.equal(together, torch.cat(parts))
    label.view(-1)[-1] = shape[1]
    with pytest.raises(IndexError, match="label"):
        step(z, label)


def test_jax_bundles_them_too():
    jax = pytest.importorskip("jax")
    from gen_ops.ops.jax_ops import layer_norm

    x, weight = np.random.default_rng(0).normal(size=(20_000, 10)).astype("f4"), np.ones(10, "f4")
    step = jax.jit(jax.grad(lambda x, w: (layer_norm(x, w, w) ** 3).sum(), (0, 1)))
    assert "bundles:" in step.lower(x, weight).as_text()
    plain = ops.layer_norm.on_backend("numpy")
    slopes = func.grad(lambda x, w: (plain(x, w, w) ** 3).sum(), (0, 1))
    wanted = slopes(x.astype(float), weight.astype(float))
    for got, exact in zip(step(x, weight), wanted, strict=True):
        assert_allclose(got, exact, rtol=1e-4, atol=1e-4)


def test_short_rows_of_a_softmax_are_bundled_in_full(rows):
    """One entry often dominates them, and each such row would be computed again alone."""
    code = Path(rows.__file__).with_name("c").joinpath("partial_label.c").read_text("utf-8")
    assert "GEN_TRY(usual_backward1)" in code and "BUNDLES(backward1, row_backward1_f32" in code
