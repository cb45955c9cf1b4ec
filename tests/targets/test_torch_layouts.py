"""The compiled kernels on tensors of any layout and dtype, held to torch's own ops in float64."""

import random

import pytest

torch = pytest.importorskip("torch")
from gen_ops.ops import torch_ops as ops  # noqa: E402

SHAPES = [(5000, 3), (37, 1501), (70, 130), (9, 40, 7, 7), (3, 5, 2, 64), (2, 33, 100), (1, 1)]
DTYPES = [torch.float32, torch.float32, torch.float64, torch.bfloat16, torch.float16]


def tensor(rng, shape, dtype, may_broadcast=True):
    """With its axes in any order in memory, and perhaps sliced, stepped or broadcast."""
    shape = [1 if may_broadcast and rng.random() < 0.4 else n for n in shape]
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.4 else range(len(shape))
    step, spare = rng.choice([(1, 0), (1, 0), (1, 64), (2, 1)])
    *outer, last = (shape[i] for i in order)
    whole = (torch.rand(*outer, last * step + spare) + 0.5).to(dtype)
    return whole[..., : last * step : step].movedim([*range(len(shape))], [*order])


def two_orders(function, inputs, heads):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    grads = torch.autograd.grad(y, inputs, heads[0], create_graph=True)
    return y, *grads, *torch.autograd.grad(grads, inputs, heads[1:], materialize_grads=True)


def check(rng, function, plain, inputs, mean_head=1):
    shapes = [x.shape for x in (function(*inputs), *inputs)]
    heads = [tensor(rng, shape, inputs[0].dtype, False).add_(mean_head - 1) for shape in shapes]
    expected = two_orders(plain, *([x.double() for x in each] for each in (inputs, heads)))
    eps = torch.finfo(inputs[0].dtype).eps
    for _ in range(2):  # the second call replays the first one's plan
        for found, exact in zip(two_orders(function, inputs, heads), expected, strict=True):
            tolerance = (64 if found.itemsize > 2 else 1) * eps * max(exact.abs().max().item(), 1)
            torch.testing.assert_close(found.double(), exact, rtol=0, atol=tolerance)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_elementwise(shape):
    def plain(f, y, var):
        return (var.log() + (f - y) ** 2 / var) / 2

    rng = random.Random(torch.manual_seed(0) and str(shape))
    for dtype in DTYPES * 3:
        inputs = [tensor(rng, shape, dtype, i > 0) for i in range(3)]
        if dtype != torch.float16:  # whose sums overflow
            check(rng, ops.gaussian_nll, plain, inputs)
        beta = tensor(rng, shape, dtype).double()
        check(
            rng,
            lambda x, beta=beta: ops.softplus(x, beta=beta),
            lambda x, beta=beta: (beta * x).exp().log1p() / beta,
            inputs[:1],
        )


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_row_wise(shape):
    rng = random.Random(torch.manual_seed(0) and str(shape))
    for dtype in DTYPES[:4] * 3:
        dim = rng.randrange(len(shape))

        def plain(x, weight, dim=dim):
            return x * weight / (x.square().mean(dim, keepdim=True) + 1).sqrt()

        x, weight = tensor(rng, shape, dtype, False), tensor(rng, shape, dtype)
        check(rng, lambda *a, dim=dim: ops.rms_norm(*a, eps=1, dim=dim), plain, [x, weight])
        check(rng, lambda x, d=dim: ops.logsumexp(x, dim=d), lambda x, d=dim: x.logsumexp(d), [x])


@pytest.mark.parametrize("shape", [*SHAPES[1:-1], (3, 64, 96)], ids=str)
def test_every_layout_with_fused_kernels(shape, monkeypatch):
    for module in ("grid", "fused_rows"):
        monkeypatch.setattr(f"gen_ops.native.{module}.FEWEST_ELEMENTS", 1)
    monkeypatch.setattr(ops, "_JOBS", {})
    test_elementwise(shape)
    test_row_wise(shape)


@pytest.mark.parametrize(
    ("shape", "weight", "axes"),
    [
        ((3, 77, 96), (3, 1, 96), (2,)),  # a weight for each sample
        ((2, 600, 8), (2, 1, 8), (2,)),  # the same for short rows
        ((2, 3, 40, 70), (2, 1, 1, 70), (3,)),
        ((3, 4, 5, 50), (4, 5, 1), (2, 3)),  # groups of channels
        ((3, 4, 8, 8), (4, 1, 1), (2, 3)),
        ((3, 4, 6, 6), (4, 1, 1), (0, 2, 3)),
        ((2, 20, 7, 7), (1, 1, 7, 7), (1,)),
        ((1, 40), (1, 1), (1,)),
    ],
    ids=str,
)
def test_a_weight_that_some_rows_or_entries_share(shape, weight, axes):
    def plain(x, weight, bias):
        centred = x - x.mean(axes, keepdim=True)
        scale = weight / (centred.square().mean(axes, keepdim=True) + 1).sqrt()
        return centred * scale + bias + 0 * bias**2  # so that every gradient has a gradient

    rng = random.Random(torch.manual_seed(0) and 0)
    for dtype in DTYPES[1:4]:
        inputs = [
            torch.randn(each).to(dtype) for each in (shape, weight, weight[-len(shape) + 1 :])
        ]
        # With heads of one sign, the terms of a centred row would cancel in the weight's sum.
        check(rng, lambda *a: ops.layer_norm(*a, eps=1, dim=axes), plain, inputs, mean_head=0)


@pytest.mark.parametrize(("weight", "axes"), [((8, 1, 2048), 2), ((64, 1), 2), ((8, 1, 1), (1, 2))])
def test_such_a_gradient_needs_no_array_of_the_batchs_size(weight, axes):
    x, weight = torch.rand(8, 64, 2048), torch.ones(weight, requires_grad=True)
    y = ops.rms_norm(x, weight, dim=axes)
    with torch.profiler.profile(profile_memory=True) as profile:
        y.backward(x)
    assert max(event.cpu_memory_usage for event in profile.events()) < x.nbytes / 8
    exact = (x * y.detach()).double().sum_to_size(weight.shape)
    torch.testing.assert_close(weight.grad.double(), exact, rtol=1e-6, atol=0)


def test_a_replayed_call_reads_its_own_numbers_and_checks_them():
    x, z = torch.zeros(3), torch.zeros(2, 4)
    for beta in (1.0, 2.0, torch.tensor(4.0), torch.tensor(8.0)):
        assert ops.softplus(x, beta=beta)[0] * beta == pytest.approx(0.6931472)
    with pytest.raises(ValueError, match="outside"):
        ops.softplus(x, beta=torch.tensor(-1.0))
    for dtype in (torch.int64, torch.int32):
        ops.softmax_cross_entropy(z, torch.tensor([0, 3], dtype=dtype))
        with pytest.raises(IndexError, match="label = 4"):
            ops.softmax_cross_entropy(z, torch.tensor([0, 4], dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64, torch.half])
def test_data_of_any_dtype(dtype):
    for f in (torch.zeros(2, 100), torch.zeros(2, 100).double()):
        for y in (torch.arange(100) % 2, 1 - torch.arange(100) % 2):
            assert torch.equal(ops.squared_error(f, y.to(dtype)), (f + y) / 2)


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (2, 1)])
def test_a_broadcast_gradient_is_summed_in_the_kernel_and_keeps_its_digits(shape):
    x = torch.full((2, 2**20) if shape[0] > 1 else (2**20, 2), -0.1)
    weight = torch.ones(shape, requires_grad=True)
    y = ops.prelu(x, weight)
    with torch.profiler.profile(profile_memory=True) as profile:
        y.backward(torch.ones(()).expand(x.shape))
    assert max(event.cpu_memory_usage for event in profile.events()) < x.nbytes / 8
    exact = x.double().sum_to_size(shape)
    torch.testing.assert_close(weight.grad.double(), exact, rtol=2e-6, atol=0)


def test_results_do_not_depend_on_the_threads():
    x, weight, before = torch.randn(700, 300), torch.randn(300), torch.get_num_threads()
    results = []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            heads = [x, x, weight]
            results += [[two_orders(op, [x, weight], heads) for op in (ops.swiglu, ops.rms_norm)]]
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_results_that_bypass_the_cache():
    x = torch.rand(2**12 + 1, 2**11 + 3)
    assert torch.equal(ops.multiply(x, x[0]), x * x[0])
    x = x[:, : 2**11].contiguous()
    x[7, :5], x[9] = -1e30, 1e30  # rare elements, and rows that are computed again
    for op in (ops.swiglu, ops.rms_norm):
        halves = [op(half, x[0]) for half in x.chunk(2)]
        assert torch.equal(op(x, x[0]), torch.cat(halves))


@pytest.mark.parametrize(("rows", "length"), [(2**18 + 5, 3), (4099, 70)])
def test_a_rows_shared_weight_keeps_its_digits_over_many_pieces(rows, length):
    x, weight = torch.arange(1.0, length + 1), torch.ones(length, requires_grad=True)
    found, one = (
        torch.autograd.grad(ops.rms_norm(z, weight), weight, torch.full_like(z, 0.1))[0]
        for z in (x.expand(rows, length), x)
    )
    torch.testing.assert_close(found.double(), rows * one.double(), rtol=2e-6, atol=0)
