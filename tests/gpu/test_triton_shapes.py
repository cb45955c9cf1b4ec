"""Every shape of kernel runs against the engine's NumPy kernels, and compiles for two GPUs."""

import numpy as np
import pytest
from gen_ops import Tensor, autograd
from gen_ops import ops as engine_ops

torch = pytest.importorskip("torch")
gpu = pytest.importorskip("gen_ops.gpu")


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) + 0.1


def confident(rows, length):
    """Each row has one entry that outweighs all the others."""
    return normal(rows, length) + 30 * torch.eye(length)[[5, length - 1, 40][:rows]]


LABELS = torch.tensor([5, 0, 41])
# An op, its inputs, its data and its keywords.
CALLS = {
    "flat": ("swiglu", [normal(70), -normal(70)], [], {}),
    "no axes": ("swiglu", [normal(), -normal()], [], {}),
    "strided": ("swiglu", [normal(5, 18)[:, ::2], normal(9, 5).T], [], {}),
    "expanded": ("swiglu", [normal(3, 1).expand(3, 4), normal(3, 4)], [], {}),
    "weight": ("swiglu", [normal(67, 5), normal(5)], [], {}),
    "wide weight": ("multiply", [normal(2, 33), normal(33)], [], {}),
    "single weight": ("prelu", [normal(70), normal()], [], {}),
    "channels": ("prelu", [normal(3, 2, 5, 7), normal(2, 1, 1)], [], {}),
    "middle axis": ("swiglu", [normal(2, 3, 4), normal(2, 1, 4)], [], {}),
    "outer product": ("lerp", [normal(3, 1, 4), normal(2, 4), normal(1)], [], {}),
    "data and params": ("huber", [normal(3, 4)], [normal(4)], {"delta": 0.3}),
    "rows": ("layer_norm", [normal(6, 7), normal(7), -normal(7)], [], {}),
    "rows of one": ("log_softmax", [normal(3, 1)], [], {}),
    "one row": ("rms_norm", [normal(50), normal()], [], {}),
    "first axis": ("rms_norm", [normal(2, 5, 3), normal(5)], [], {"axis": 1}),
    "two axes": ("rms_norm", [normal(3, 2, 4), normal(3, 1, 1)], [], {"axis": (0, 2)}),
    "a param a row": ("l2_normalize", [normal(3, 4)], [], {"eps": normal(3, 1).abs()}),
    "long rows": ("rms_norm", [normal(3, 70), normal(70)], [], {}),
    "labels": ("softmax_cross_entropy", [normal(3, 50)], [LABELS.int()], {}),
    "long labels": ("softmax_cross_entropy", [normal(3, 99)], [LABELS], {}),
    "long and confident": ("softmax_cross_entropy", [confident(3, 99)], [LABELS], {}),
}


def head(y):
    return np.cos(np.arange(np.prod(y.shape))).reshape(y.shape)


def in_torch(op, inputs, data, keywords, device):
    def moved(x):
        if not torch.is_tensor(x):
            return x
        flat = x.new_empty(0).set_(x.untyped_storage()).to(device)
        return flat.as_strided(x.shape, x.stride(), x.storage_offset())

    def grad(ys, xs, **options):
        heads = [torch.tensor(head(y), dtype=y.dtype, device=device) for y in ys]
        return torch.autograd.grad(ys, xs, heads, materialize_grads=True, **options)

    xs = [moved(x).requires_grad_() for x in inputs]
    y = op(*xs, *map(moved, data), **{name: moved(x) for name, x in keywords.items()})
    slopes = grad([y], xs, create_graph=True)
    return [y, *slopes, *grad(slopes, xs)]


def in_engine(name, inputs, data, keywords):
    xs = [Tensor(x.double().numpy()) for x in inputs]
    for x in xs:
        x.attach_grad()
    keywords = {name: x.numpy() if torch.is_tensor(x) else x for name, x in keywords.items()}
    with autograd.record():
        y = getattr(engine_ops, name).on_backend("numpy")(*xs, *map(np.asarray, data), **keywords)
        slopes = autograd.grad(y, xs, Tensor(head(y)), create_graph=True, retain_graph=True)
    seconds = autograd.grad(slopes, xs, [Tensor(head(slope)) for slope in slopes])
    return [each.numpy() for each in (y, *slopes, *seconds)]


@pytest.mark.parametrize("call", CALLS)
def test_two_orders(call, ops, device):
    name, inputs, data, keywords = CALLS[call]
    found = in_torch(getattr(ops, name), inputs, data, keywords, device)
    for result, right in zip(found, in_engine(name, inputs, data, keywords), strict=True):
        result = result.detach().cpu().numpy()
        atol = 0 if call == "long and confident" else 1e-13
        np.testing.assert_allclose(result, right, rtol=1e-11, atol=atol, strict=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("call", ["weight", "long rows"])
def test_16_bits_are_computed_in_32_and_rounded_once(call, dtype, ops, device):
    name, inputs, _, _ = CALLS[call]
    inputs = [x.to(dtype) for x in inputs]
    xs = [x.to(device).requires_grad_() for x in map(torch.clone, inputs)]
    wide = [x.detach().double().requires_grad_() for x in xs]
    ys = [getattr(ops, name)(*each) for each in (xs, wide)]
    found, right = (
        [y, *torch.autograd.grad(y.sum(), x)] for y, x in zip(ys, (xs, wide), strict=True)
    )
    for result, exact in zip(found, right, strict=True):
        assert result.dtype == dtype
        room = 0.51 * torch.finfo(dtype).eps
        torch.testing.assert_close(result.double(), exact, rtol=room, atol=1e-5)


@pytest.mark.parametrize("architecture", ["sm_90", "gfx942"])
@pytest.mark.parametrize("call", ["outer product", "two axes", "long rows", "long labels"])
def test_ahead_of_time(call, architecture, ops, device):
    name, inputs, data, keywords = CALLS[call]
    xs = [x.float().requires_grad_() for x in inputs]
    with gpu.planned() as launches:
        y = getattr(ops, name)(*xs, *data, **keywords)
        torch.autograd.grad(y, xs, y.detach())
    assert len(launches) >= 2
    for launch in launches:
        assert launch.compile(architecture).kernel.startswith(b"\x7fELF")


def test_a_vocabulary(ops):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    z = normal(1, 256_000).float().to(device).requires_grad_()
    label, wide = torch.tensor([255_999], device=device), z.detach().double().requires_grad_()
    y, right = ops.softmax_cross_entropy(z, label), torch.nn.functional.cross_entropy(wide, label)
    (y.sum() + right).backward()
    torch.testing.assert_close(y.double().sum(), right, rtol=2e-7, atol=0)
    torch.testing.assert_close(z.grad.double(), wide.grad, rtol=2e-6, atol=0)


def test_places_past_32_bits(ops, device):
    x = torch.empty(2**31 + 8, dtype=torch.bfloat16, device=device).as_strided((3, 4), (2**30, 1))
    x.copy_(normal(3, 4))
    for op in (ops.tanh, ops.softmax):
        assert torch.equal(op(x), op(x.contiguous()))
        assert torch.equal(op(x.T), op(x.T.contiguous()))


def test_more_elements_than_32_bits_count(ops):
    with gpu.planned() as launches:
        ops.tanh(torch.empty(2**31 + 16, dtype=torch.bfloat16))
    [launch] = launches
    assert launch.source.programs * launch.source.numbers["COLUMNS"] >= 2**31 + 16
    assert "tl.int32" not in launch.source.text
    assert "ld.global.v4" in launch.compile("sm_90").asm["ptx"]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_tensors(shape, device, monkeypatch):
    from gen_ops.ops import torch_ops

    monkeypatch.setenv("GEN_OPS_BACKEND", "triton")
    for op in (torch_ops.swiglu, torch_ops.rms_norm):
        x, weight = (torch.ones(s, device=device, requires_grad=True) for s in (shape, shape[1:]))
        op(x, weight).sum().backward()
        assert x.grad.shape == shape
        assert torch.equal(weight.grad, torch.zeros_like(weight))


def test_a_weights_gradient_has_no_temporary_like_the_batch(ops):
    x, weight = torch.empty(4096, 4096), torch.empty(4096, requires_grad=True)
    for op in (ops.swiglu, ops.rms_norm):
        with gpu.planned() as launches:
            y = op(x, weight)
            torch.autograd.grad(y, weight, x)
        forward, backward, total = launches
        assert backward.arrays[0].data_ptr() == forward.arrays[0].data_ptr() == x.data_ptr()
        assert total.arrays[0].numel() <= x.numel() / 16
        assert "atomic" not in backward.source.text + total.source.text


def test_a_long_sum_keeps_its_digits(ops):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, bias = torch.ones(1_000_000, 2, device=device), torch.zeros(2, device=device)
    y = ops.add(x, bias.requires_grad_())
    [total] = torch.autograd.grad(y, bias, x.new_tensor(0.1).expand_as(x))
    assert total.tolist() == pytest.approx([1e5, 1e5], rel=1e-6)
