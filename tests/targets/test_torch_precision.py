"""Mixed precision, and what an op saves for its backward pass."""

import pytest

torch = pytest.importorskip("torch")
from gen_ops.ops import torch_ops  # noqa: E402
from torch.nn import functional  # noqa: E402

HALVES = [torch.bfloat16, torch.float16]
LABEL = torch.arange(8)


@pytest.fixture(params=["native", "torch"])
def ops(request, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(torch_ops, "_library", lambda name: None)
    return torch_ops


def random(*shape, dtype):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(dtype).requires_grad_()


def eagerly(function):
    return function


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("run", [eagerly, compiled])
def test_a_loss_is_float32_under_autocast(ops, run):
    f = torch.tensor([400.0], dtype=torch.float16, requires_grad=True)
    with torch.autocast("cpu", torch.float16):
        loss = run(ops.squared_error)(f, torch.zeros_like(f))
    loss.backward()
    assert (loss.dtype, loss.item()) == (torch.float32, 8e4)
    assert (f.grad.dtype, f.grad.item()) == (torch.float16, 400)


@pytest.mark.parametrize("run", [eagerly, torch.vmap])
def test_structure_or_a_declaration_decides_the_dtype_under_autocast(ops, run):
    z = random(8, 8, dtype=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        loss = run(ops.softmax_cross_entropy)(z, LABEL)
        wide = [loss, run(ops.logsumexp)(z), run(ops.gaussian_nll)(z, z, z.abs())]
        narrow = [run(ops.swiglu)(z, z), run(ops.softmax)(z), run(ops.rms_norm)(z, z)]
        assert run(ops.logsumexp)(z.double()).dtype == torch.float64
    assert {y.dtype for y in wide} == {torch.float32}
    assert {y.dtype for y in narrow} == {torch.bfloat16}
    assert torch.equal(loss, ops.softmax_cross_entropy(z.float(), LABEL))
    assert ops.softmax_cross_entropy(z, LABEL).dtype == torch.bfloat16


def test_a_tensor_with_no_axes_does_not_promote(ops):
    x, number = random(3, dtype=torch.bfloat16), torch.tensor(1.001)
    results = ops.softplus(x, beta=number), ops.prelu(x, number), ops.rms_norm(x, number)
    assert {y.dtype for y in results} == {torch.bfloat16}
    assert torch.equal(results[1], ops.prelu(x.float(), number).bfloat16())
    assert ops.prelu(x, number[None]).dtype == torch.float32


@pytest.mark.parametrize("dtype", HALVES)
def test_the_kernels_load_and_round_every_16_bit_number_as_pytorch_does(dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    for factor in (1.0, 1.5, 1 + 2.0**-8, 1 + 2.0**-11, 0.3, 2.0**-12):
        for view in (x, x[1::3], x.view(256, 256).T):
            found, expected = torch_ops.multiply(view, factor), (view.float() * factor).to(dtype)
            torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


LAYERS = {
    "swiglu": (lambda x, w, b: (x, x + 1), lambda a, b: functional.silu(a) * b),
    "rms_norm": (lambda x, w, b: (x, w), lambda x, w: functional.rms_norm(x, w.shape, w)),
    "layer_norm": (lambda *a: a, lambda x, w, b: functional.layer_norm(x, w.shape, w, b)),
    "softmax_cross_entropy": (
        lambda x, w, b: (x, LABEL),
        lambda z, label: functional.cross_entropy(z, label, reduction="none"),
    ),
}


def saved_bytes(function, arguments):
    saved = {}

    def keep(x):
        saved[x.untyped_storage().data_ptr()] = x.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: None):
        function(*arguments)
    return sum(storage.nbytes() for storage in saved.values())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", LAYERS)
def test_no_more_is_saved_than_by_pytorch(ops, name, dtype):
    choose, plain = LAYERS[name]
    arguments = choose(*(random(*shape, dtype=dtype) for shape in [(8, 64), (64,), (64,)]))
    ours = saved_bytes(getattr(ops, name), arguments)
    assert ours == sum(x.nbytes for x in arguments) <= saved_bytes(plain, arguments)


@pytest.mark.parametrize("name", LAYERS)
def test_the_kernels_make_no_float32_copy(name):
    shapes = (8, 4096), (4096,), (4096,)
    arguments = LAYERS[name][0](*(random(*shape, dtype=torch.bfloat16) for shape in shapes))
    inputs = [x for x in arguments if x.requires_grad]
    with torch.profiler.profile(profile_memory=True) as profile:
        y = getattr(torch_ops, name)(*arguments)
        torch.autograd.grad(y, inputs, y)
    assert max(event.cpu_memory_usage for event in profile.events() if "empty" in event.name) == (
        arguments[0].nbytes
    )


def test_a_result_can_be_resized(ops):
    for y in (ops.tanh(torch.zeros(2)), ops.log_softmax(torch.zeros(2, 1))):
        assert y.resize_(100_000)[:2].tolist() == [0, 0]
