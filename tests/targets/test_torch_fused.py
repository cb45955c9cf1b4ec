"""A large pass runs as a kernel that is compiled for its dtypes and layout."""

import functools
import math

import numpy as np
import pytest
from gen_ops import ops as engine_ops
from gen_ops.native import compiler, fused, fused_rows, grid, rows

torch = pytest.importorskip("torch")
from gen_ops.ops import torch_ops as ops  # noqa: E402


def values(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(dtype)


@pytest.fixture
def both_ways(monkeypatch, torch_ops):
    """What a function gives with no fused loop and with them. It fails if none was built."""

    def both_ways(function):
        built.clear()
        results = []
        for size in (math.inf, 1):
            for module in (grid, fused_rows):
                monkeypatch.setattr(module, "FEWEST_ELEMENTS", size)
            forget()
            results.append(function())
        assert any(built)
        return results

    def noted(function):
        return lambda *arguments: built.append(function(*arguments)) or built[-1]

    def forget():
        ops._JOBS.clear(), torch_ops._JOBS.clear(), grid._request.cache_clear()

    built = []
    monkeypatch.setattr(grid, "build_loop", noted(grid.build_loop))
    monkeypatch.setattr(rows, "plan_fusion", noted(rows.plan_fusion))
    yield both_ways
    forget()


def passes(function, *inputs, order=1):
    inputs = [x.detach().requires_grad_() for x in inputs]
    found = last = [*ys] if isinstance(ys := function(*inputs), tuple) else [ys]
    for _ in range(order):
        heads = [values(*y.shape, dtype=y.dtype).relu() for y in last]
        found = found + (last := [*torch.autograd.grad(last, inputs, heads, create_graph=True)])
    return found


def assert_same(results):
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_chunks_of_any_width(dtype, both_ways):
    for width in (32, 64, 120, 1030, 1100):  # some end in an overlapping run, or a narrow block
        a, b = values(37, 2 * width, dtype=dtype).chunk(2, -1)
        assert_same(both_ways(lambda a=a, b=b: passes(ops.swiglu, a, b)))


@pytest.mark.parametrize("width", [16, 96, 1024])
@pytest.mark.parametrize("size", [1.0, 2.0**-130, math.nan], ids=["normal", "subnormal", "nan"])
def test_bfloat16_is_rounded_as_torch_rounds_it(size, width, both_ways):
    a, b = values(2, 40, 2 * width, dtype=torch.bfloat16)[..., :width]
    for row, place in enumerate(range(0, width, max(7, width // 37))):
        a[row, place], b[row, place] = 3 * size, size
    for found in both_ways(lambda: ops.subtract(a, b)):
        assert_same([found, (a.float() - b.float()).bfloat16()])


def test_rare_elements_are_computed_again(both_ways):
    a, b = values(2, 300, 1024, dtype=torch.bfloat16)
    a[5, 7], b[5, 7], a[200:, 100], b[200:, 100], a[9, 0] = -120, 2.0**100, -120, 2.0**100, math.nan
    assert_same(results := both_ways(lambda: passes(ops.swiglu, a, b)))
    right = -120 * 2.0**100 * math.exp(-120)
    assert results[1][0][[5, 299], [7, 100]].tolist() == pytest.approx([right] * 2, 2**-8, 0)


def test_results_share_a_loop_and_their_gradients_add_up(both_ways, torch_ops):
    r, t = values(2, 9, 128, dtype=torch.bfloat16)
    assert_same(both_ways(lambda: passes(torch_ops.polar, r, t, order=2)))


@pytest.mark.parametrize("shape", [(256,), (9, 1), ()], ids=str)
def test_broadcast_inputs_and_params(shape, both_ways):
    x, other = values(9, 256, dtype=torch.bfloat16), values(*shape).abs() + 0.5
    assert_same(both_ways(lambda: passes(lambda a, b: ops.lerp(a, b, x), x, other, order=2)))
    assert_same(both_ways(lambda: passes(lambda x: ops.softplus(x, beta=other), x)))
    # This loop takes values that are computed from the param beforehand.
    assert_same(both_ways(lambda: passes(lambda f: ops.smooth_l1(f, -x, beta=other), x)))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64])
def test_labels(dtype, both_ways):
    f = values(9, 256)
    assert_same(both_ways(lambda: passes(lambda f: ops.logistic_loss(f, (f > 1).to(dtype)), f)))


def test_numpy_arrays_that_are_not_flat(both_ways):
    a, b = np.split(values(600, 128).numpy(), 2, axis=1)
    np.testing.assert_array_equal(*both_ways(lambda: engine_ops.swiglu(a, b)))


def test_it_is_the_fused_loop_that_runs(both_ways, monkeypatch):
    planted = "own[0][lane] *= -1; return rare;"
    monkeypatch.setattr(fused, "_TEXT", fused._TEXT.replace("return rare;", planted))
    a, b = values(2, 9, 256, dtype=torch.bfloat16)
    right, wrong = both_ways(lambda: ops.swiglu(a, b))
    assert torch.equal(wrong, -right)


def test_the_ops_own_loops_serve_where_it_cannot_be_built(monkeypatch):
    def refuse(*arguments):
        raise compiler.Unavailable("the cache is read-only")

    a, b = values(2, 513, 256)
    ops.subtract(a[0], b[0])  # builds the op
    monkeypatch.setattr(compiler.Compiler, "load", refuse)
    assert torch.equal(ops.subtract(a, b), a - b)


def assert_near(results):
    for ordinary, found in zip(*results, strict=True):
        room = (16 if found.itemsize > 2 else 1) * torch.finfo(found.dtype).eps
        largest = ordinary.nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(found, ordinary, rtol=0, atol=room * largest, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_contiguous_rows_keep_their_bits(dtype, both_ways):
    x, (weight, bias) = values(70, 192, dtype=dtype), values(2, 96, dtype=dtype)
    x[40] += 100  # which is not an ordinary row
    assert_same(both_ways(lambda: passes(ops.layer_norm, x[:, 96:], weight, bias, order=2)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("shape", [(3, 70, 7, 7), (2, 5, 600)], ids=str)
def test_rows_along_a_middle_axis(shape, dtype, both_ways):
    x, (weight, bias) = values(*shape, dtype=dtype), values(2, shape[1], dtype=dtype)
    x[:, 0], x[:, 1], labels = 3, -3, (values(shape[0], *shape[2:]) * 9).long() % shape[1]
    x[1, :, 3] += 100

    def norm(*inputs):
        return ops.layer_norm(*inputs, axis=1)

    assert_near(results := both_ways(lambda: passes(norm, x, weight, bias, order=2)))
    # The sums have another order, which shows that the fused kernel ran.
    assert dtype is torch.bfloat16 or not torch.equal(results[0][0], results[1][0])
    assert_near(both_ways(lambda: passes(lambda z: ops.softmax_cross_entropy(z, labels, dim=1), x)))


def test_a_middle_axis_with_masks_far_rows_and_a_bad_label(both_ways):
    x, labels = values(4, 40, 64), torch.zeros(4, 64, dtype=torch.int64)
    x[1, 5:, 7], x[2, :, 9], x[3, 3, 3] = -math.inf, x[2, :, 9] * 1e-30, math.nan
    assert_near(both_ways(lambda: passes(lambda z: ops.log_softmax(z, dim=1), x)))
    _, found = both_ways(lambda: ops.l2_normalize(x, eps=1e-36, dim=1))
    assert found[2, :, 9].norm() == pytest.approx(1)
    labels[2, 63] = 40
    with pytest.raises(IndexError, match="label = 40"):
        ops.softmax_cross_entropy(x, labels, dim=1)


def test_a_long_middle_axis_keeps_its_digits(both_ways):
    x = torch.full((1, 16000, 64), -0.1)
    x[:, 0] = 0
    _, found = both_ways(lambda: ops.logsumexp(x, dim=1))
    torch.testing.assert_close(found.double(), x.double().logsumexp(1), rtol=1.2e-7, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("length", [64, 77, 1100])
def test_a_stack_of_rows_keeps_their_bits(length, dtype, both_ways):
    x, (weight, bias) = values(70, length, dtype=dtype), values(2, length, dtype=dtype)
    labels = torch.arange(-70, 0) % length  # some lie where the last two groups overlap
    x[40] += 100
    x[9, -1] = x[10, -20] = 30
    assert_same(both_ways(lambda: passes(ops.layer_norm, x, weight, bias)))
    if length < 100:
        assert_same(both_ways(lambda: passes(lambda z: ops.softmax_cross_entropy(z, labels), x)))


def test_a_stack_of_rows_that_are_not_evenly_spaced(both_ways):
    queries, weight = values(9, 3, 5, 72)[:, 0], values(72)  # five heads of three projections
    assert_same(both_ways(lambda: passes(ops.rms_norm, queries, weight, order=2)))
    scales, eps = values(9, 1, 72), values(9, 5, 1).abs()
    norm = functools.partial(ops.rms_norm, eps=eps)
    assert_same(both_ways(lambda: passes(norm, queries, scales)))


def test_a_stack_with_masks_far_rows_and_a_bad_label(both_ways):
    x, labels = values(600, 70), torch.zeros(600, dtype=torch.int64)
    x[1, 5:], x[300], x[400, 69], x[500] = -math.inf, x[300] * 1e-30, math.nan, -math.inf
    assert_same(both_ways(lambda: passes(ops.softmax, x)))
    _, found = both_ways(lambda: ops.l2_normalize(x, eps=1e-36))
    assert found[300].norm() == pytest.approx(1)
    labels[599] = 70
    with pytest.raises(IndexError, match="label = 70"):
        ops.softmax_cross_entropy(x, labels)


def test_it_is_the_stack_that_runs(both_ways, monkeypatch):
    def planted(name):
        return fused.header(name).replace("result = value;", "result = -(value);")

    monkeypatch.setattr(fused_rows, "header", planted)
    x, weight = values(9, 3, 5, 72)[:, 0], values(72)
    right, wrong = both_ways(lambda: ops.rms_norm(x, weight))
    assert torch.equal(wrong, -right)
