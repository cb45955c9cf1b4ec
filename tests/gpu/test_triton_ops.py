"""`torch_ops` through Triton: accuracy, errors, and the compiler."""

import importlib
import math
import sys

import pytest
from gen_ops.testing import row_suite, suite

torch = pytest.importorskip("torch")
gpu = pytest.importorskip("gen_ops.gpu")
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["mish", "swiglu", "sinc", "spike", "layer_norm"])
def test_the_generated_tests_pass(name, dtype, ops):
    kind = "rowwise" if name == "layer_norm" else "elementwise"
    cases = importlib.import_module(f"gen_ops.ops.tests.test_{kind}").CASES
    [case] = (case for case in cases if case.name == name)
    check = row_suite.check_orders if kind == "rowwise" else suite.check_every_order
    check("gen_ops.ops", case, dtype, "torch")


@pytest.mark.parametrize("architecture", ["sm_90", "gfx942"])
@pytest.mark.parametrize("name", ["swiglu", "mod"])
def test_rare_branches_compile(name, architecture, ops):
    x = torch.ones(8)
    with gpu.planned() as launches:
        getattr(ops, name)(x, x)
    compiled = launches[0].compile(architecture)
    assert "rare0" in compiled.asm["llir"]
    assert ".ftz" not in compiled.asm.get("ptx", "")


@pytest.mark.parametrize(
    ("dtype", "a", "b"), [(torch.float32, -120.0, 1e30), (torch.float64, -900.0, 1e300)]
)
def test_a_step_that_leaves_the_range_takes_the_slow_path(dtype, a, b, ops, device):
    y = ops.swiglu(*torch.tensor([[a, 1.0], [b, 1.0]], dtype=dtype, device=device))
    right = [a * (math.exp(a / 2) * b) * math.exp(a / 2), 1 / (1 + math.exp(-1))]
    assert y.tolist() == pytest.approx(right, rel=4 * torch.finfo(dtype).eps, abs=0)


@pytest.mark.parametrize(("b", "a", "head"), [(3.3e38, 2.4, 0.25), (1e3, -120.0, 1e30)])
def test_a_head_gradient_brings_a_float32_slope_back_into_range(a, b, head, ops, device):
    x, y = (torch.tensor([k, 1.0], device=device, requires_grad=True) for k in (a, b))
    [found] = torch.autograd.grad(ops.swiglu(x, y), x, torch.full_like(x, head))
    p = 1 / (1 + math.exp(-a))
    assert found[0].item() == pytest.approx(head * b * p * (1 + a * (1 - p)), rel=1e-6, abs=0)


def test_past_the_order_and_in_forward_mode(device, monkeypatch):
    from gen_ops.ops import torch_ops

    monkeypatch.setenv("GEN_OPS_BACKEND", "triton")
    x, grad = torch.tensor([0.3, -1.0], dtype=torch.float64, device=device), torch.func.grad
    torch.testing.assert_close(torch.vmap(grad(grad(grad(torch_ops.sin))))(x), -x.cos())
    for ours, theirs in ((torch_ops.sin, torch.sin), (torch_ops.softmax, torch.nn.Softmax(-1))):
        torch.testing.assert_close(torch.func.jacfwd(ours)(x), torch.func.jacfwd(theirs)(x))


def test_a_label_out_of_range(ops, monkeypatch):
    z, labels = torch.ones(2, 3), torch.tensor([0, 3])
    with pytest.raises(IndexError, match="label = 3 is out of range for rows of length 3"):
        ops.softmax_cross_entropy(z, labels)
    # On a GPU the host does not look, and the kernel stops itself.
    monkeypatch.setattr(ops._RowRule, "check_labels", lambda *arguments: None)
    with pytest.raises(Exception, match="a label is out of range"):
        ops.softmax_cross_entropy(z, labels)
    with gpu.planned() as launches:
        ops.softmax_cross_entropy(z, labels)
    assert "__assertfail" in launches[0].compile("sm_90").asm["ptx"]


def test_a_compiled_graph_keeps_the_kernels(ops, device):
    def loss(x, weight):
        return ops.rms_norm(ops.swiglu(*x.chunk(2, -1)), weight).sum()

    x, weight = (torch.rand(shape, device=device, requires_grad=True) for shape in ((3, 10), 5))
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    found, right = (torch.autograd.grad(f(x, weight), (x, weight)) for f in (compiled, loss))
    torch.testing.assert_close(found, right)


@needs_a_gpu
def test_a_cuda_graph_replays_with_no_wait_for_the_host(ops):
    z, labels = torch.randn(4, 9000, device="cuda"), torch.arange(4, device="cuda")

    def step():
        x = z.detach().requires_grad_()
        loss = ops.softmax_cross_entropy(ops.softplus(x, beta=2.0), labels)
        return torch.autograd.grad(loss.sum(), x)[0]

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # in which a wait is an error
        captured = step()
    z.normal_()
    graph.replay()
    assert torch.equal(captured, step())


def test_without_triton_the_other_kernels_serve(monkeypatch):
    from gen_ops import ops
    from gen_ops.ops import torch_ops

    monkeypatch.setenv("GEN_OPS_BACKEND", "triton")
    monkeypatch.setitem(sys.modules, "gen_ops.gpu", None)
    monkeypatch.setattr(torch_ops, "_triton_kernels", torch_ops._triton_kernels.__wrapped__)
    with pytest.warns(UserWarning, match="runs without Triton kernels"):
        assert torch_ops.square(torch.tensor(3.0)) == 9
    assert ops.rcbrt(8.0) == 0.5  # the engine has no use for the setting


@pytest.mark.parametrize(("name", "dtype"), [("rotate", "float32"), ("inv", "float64")])
def test_an_op_with_shapes_passes_its_generated_test(name, dtype, ops, device):
    cases = importlib.import_module("gen_ops.ops.tests.test_rowwise").CASES
    [case] = (case for case in cases if case.name == name)
    row_suite.check_orders("gen_ops.ops", case, dtype, "torch", device)


def test_an_op_with_shapes_is_one_launch_a_direction_and_broadcasts(ops, device):
    w = torch.tensor([0.0, 0.0, math.pi / 2], device=device, requires_grad=True)
    v = torch.eye(3, device=device).T.repeat(2, 1, 1).requires_grad_()
    with gpu.planned() as launches:
        torch.autograd.grad(ops.rotate(w, v), (w, v), v.detach())
    assert len(launches) == 2
    turned = ops.rotate(w, v)
    assert turned[1].flatten().tolist() == pytest.approx([0, 1, 0, -1, 0, 0, 0, 0, 1], abs=1e-6)
    [slope] = torch.autograd.grad(turned[:, 0, 0].sum(), w)
    assert slope.tolist() == pytest.approx([0, 0, -2], abs=1e-6)


def test_a_launcher_repeats_a_compiled_kernel_only_for_aligned_arrays(monkeypatch):
    from gen_ops.gpu import launch

    calls, source = [], launch.Source("", {"length": 8}, programs=3, warps=4)

    def through_triton(self, device):
        calls.append("dispatched")
        return {(3, 1, 1): lambda *arguments: calls.append(arguments[1:])}

    monkeypatch.setattr(launch.Launch, "run", through_triton)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    launcher, x = launch.Launcher(source, torch.device("cuda", 0)), torch.ones(9)
    for array in (x[1:], x, x, x[1:]):
        launcher([array, 0.5])
    assert calls == ["dispatched", "dispatched", (0.5, 8), "dispatched"]
