"""An op is one operator of `torch.library`, which keeps its rule under every tracer."""

import io
import math
import subprocess
import sys

import pytest
from gen_ops import ops as engine
from gen_ops.runtime.op import BaseOp

torch = pytest.importorskip("torch")
from gen_ops.ops import torch_ops as ops  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
STANDARD = [name for name, op in vars(engine).items() if isinstance(op, BaseOp)]
LABEL = torch.tensor([2, 0])


class Model(torch.nn.Module):
    """Differentiating its kernels would give the slopes 1, NaN and 0 in the first three places."""

    def forward(self, x, z):
        parts = ops.softplus(x[0]), ops.mish(x[1]), ops.round_ste(x[2])
        return sum(parts) + ops.softmax_cross_entropy(ops.rms_norm(z, 2.0, dim=0), LABEL).sum()


def arguments(scale=1.0):
    x, z = torch.tensor([0.0, 100.0, 0.3]), torch.arange(6.0).reshape(2, 3) - scale
    return (x * scale).requires_grad_(), z.requires_grad_()


def saved_and_loaded(model, *example):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no TorchScript")
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(model, example), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


TRACERS = {
    "export": lambda model, *a: torch.export.export(model, a).module(),
    "strict export": lambda model, *a: torch.export.export(model, a, strict=True).module(),
    "core export": lambda model, *a: torch.export.export(model, a).run_decompositions().module(),
    "make_fx": lambda model, *a: make_fx(model)(*a),
    "symbolic make_fx": lambda model, *a: make_fx(
        model, tracing_mode="symbolic", _allow_non_fake_inputs=True
    )(*a),
    "pre-dispatch make_fx": lambda model, *a: make_fx(model, pre_dispatch=True)(*a),
    "functionalize": lambda model, *a: make_fx(torch.func.functionalize(model))(*a),
    "fx": lambda model, *a: torch.fx.symbolic_trace(model),
    "jit": saved_and_loaded,
}


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_op_is_one_node_that_keeps_its_rule(tracer):
    traced, (x, z) = TRACERS[tracer](Model(), *arguments(0.5)), arguments()
    assert traced.code.count("ops.gen_ops.") == 5
    found, expected = traced(x, z), Model()(x, z)
    assert found == expected
    x_grad, z_grad = torch.autograd.grad(found, (x, z), create_graph=True)
    assert x_grad.tolist() == [0.5, 1, 1]
    assert torch.equal(z_grad, torch.autograd.grad(expected, z)[0])
    assert torch.autograd.grad(x_grad[0], x)[0].tolist() == [0.25, 0, 0]
    if tracer != "jit":
        nested = torch.func.jacfwd(torch.func.jacfwd(traced))(x.detach(), z.detach())
        assert nested.diagonal().tolist() == [0.25, 0, 0]


def test_functionalize_inside_and_outside_a_gradient():
    functionalize, grad, (x, z) = torch.func.functionalize, torch.func.grad, arguments()
    for slope in (functionalize(grad(Model())), grad(functionalize(Model()))):
        assert slope(x.detach(), z.detach()).tolist() == [0.5, 1, 1]


def test_a_saved_program_loads_in_a_new_process(tmp_path):
    class Rows(torch.nn.Module):
        def forward(self, x):
            return ops.logsumexp(ops.softplus(x))

    shapes = [{0: torch.export.Dim("rows"), 1: torch.export.Dim("length", min=2)}]
    program = torch.export.export(Rows(), (torch.ones(2, 3),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "rows.pt2")
    script = """
import torch, gen_ops.ops.torch_ops
x = torch.zeros(5, 4, requires_grad=True)
torch.export.load("rows.pt2").module()(x).sum().backward()
print(*x.grad.unique().tolist())
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"0.125\n"


def test_two_packages_may_define_the_same_name(generate):
    tables = '[library]\ntargets = ["torch"]\norder = 1\n[ops.square]\nexpr = "{}"'
    modules = [ops]
    for formula in ("x**2", "3*x"):
        name = generate(tables.format(formula)).__name__
        modules.append(__import__(f"{name}.torch_ops").torch_ops)
    x = torch.tensor(2.0)
    assert make_fx(lambda x: [module.square(x) for module in modules])(x)(x) == [4, 4, 6]


def operands(name, shape=(2, 3)):
    """Inside every domain, with a broadcast and a transposed one among them."""
    op, found = getattr(engine, name), []
    for i, (variable, domain) in enumerate(op.domains.items()):
        value = next(v for v in (op.params.get(variable, 0.3), 1.0, 1.5) if v in domain)
        if variable in getattr(op, "labels", ()):
            found.append(LABEL)
        elif variable in op.params:
            found.append(torch.tensor(value, dtype=torch.float64))
        else:
            x = torch.full(shape[-1:], value) if i == 1 else torch.full(shape[::-1], value).T
            if trailing := getattr(op, "shapes", {}).get(variable):
                x = torch.rand(x.shape + trailing, generator=torch.Generator().manual_seed(i))
                x += torch.eye(3) if len(trailing) == 2 else 0
            found.append(x.requires_grad_(variable in op.inputs))
    return (*found, *[[-1]] * hasattr(op, "labels"))


@pytest.mark.parametrize("name", STANDARD)
def test_opcheck(name):
    # Tracing is the slow check. It runs the same code for all ops of one signature.
    def signature(op):
        return len(op.inputs), len(op.data), bool(op.params), hasattr(op, "labels") and op

    alike = [
        n for n in STANDARD if signature(getattr(engine, n)) == signature(getattr(engine, name))
    ]
    checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
    checks += ["test_aot_dispatch_dynamic"] * (name == alike[0])
    torch.library.opcheck(getattr(ops, name).operator, operands(name), test_utils=checks)


@pytest.mark.parametrize("has_kernels", [True, False])
def test_a_changing_param_compiles_twice_at_most(monkeypatch, has_kernels):
    from torch._dynamo.backends.common import aot_autograd

    if not has_kernels:
        monkeypatch.setattr(ops, "_library", lambda name: None)
    graphs = []

    def keep(graph, _):
        graphs.append(graph.code)
        return graph.forward

    def f(x, beta):
        return ops.softplus(x, beta=beta) + ops.l2_normalize(x, eps=beta)

    torch.compiler.reset()
    compiled = torch.compile(f, fullgraph=True, backend=aot_autograd(fw_compiler=keep))
    for beta in (0.5 + step / 4 for step in range(12)):
        x = torch.tensor([0.25], requires_grad=True)
        compiled(x, beta).backward()
        assert x.grad.item() == pytest.approx(1 / (1 + math.exp(-beta / 4)) + 1 / beta)
    assert len(graphs) <= 4  # a forward and a backward one for each compilation
    # Without the C kernels, as on a GPU, the compiler gets the steps to fuse.
    assert all(("gen_ops.softplus" in graph) == has_kernels for graph in graphs)
    with pytest.raises(Exception, match="outside"):
        compiled(x, -1.0)


def compiled_graphs(function, *inputs):
    """The forward and backward graphs as Inductor would get them, and the gradients."""
    from functorch.compile import aot_function, min_cut_rematerialization_partition

    graphs = []
    compiled = aot_function(
        function,
        lambda graph, _: graphs.append(graph) or graph,
        partition_fn=min_cut_rematerialization_partition,
    )
    y = compiled(*inputs)
    return graphs, torch.autograd.grad(y, inputs, torch.full_like(y, 2))


@pytest.mark.parametrize("shape", [(3, 4), (0, 4), ()])
def test_compiled_steps_save_only_the_arguments(monkeypatch, shape):
    monkeypatch.setattr(ops, "_library", lambda name: None)
    a, b = (torch.full(shape, x, requires_grad=True) for x in (0.0, 3.0))
    (forward, _), slopes = compiled_graphs(ops.swiglu, a, b)
    saved = forward.graph.output_node().args[0][1:]
    assert sum(node.meta["val"].nbytes for node in saved) == a.nbytes + b.nbytes
    torch.testing.assert_close(slopes, (b.detach(), a.detach()))


def test_a_compiler_gets_the_steps_of_a_cheap_gradient_alone():
    a, b, t = (torch.tensor([x, math.nan], requires_grad=True) for x in (1.0, 4.0, 0.25))
    graphs, slopes = compiled_graphs(lambda *xs: ops.mish(ops.lerp(*xs)), a, b, t)
    assert [graph.code.count("ops.gen_ops.lerp") for graph in graphs] == [1, 0]
    assert [graph.code.count("ops.gen_ops.mish") for graph in graphs] == [1, 1]
    eager = torch.autograd.grad(2 * ops.mish(ops.lerp(a, b, t)).sum(), (a, b, t))
    torch.testing.assert_close(slopes, eager, equal_nan=True)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_graph_takes_the_slow_path_only_where_it_must(monkeypatch, backend):
    monkeypatch.setattr(ops, "_library", lambda name: None)
    torch.compiler.reset()
    compiled = torch.compile(lambda a, b: ops.swiglu(a, b), fullgraph=True, backend=backend)
    a = torch.tensor([[-110.0], [1.0], [math.nan]], requires_grad=True)
    b = torch.tensor([1e38, 2.0])
    value = compiled(a, b)
    wide = a.detach().double().requires_grad_()
    exact = wide * wide.sigmoid() * b.double()
    slopes = [torch.autograd.grad(y[:, 0].sum(), x)[0] for y, x in ((value, a), (exact, wide))]
    for got, want in ((value, exact), slopes):
        torch.testing.assert_close(got, want.float(), rtol=1e-5, atol=1e-44, equal_nan=True)

    scaled = []
    monkeypatch.setattr(ops._MATHS, "scaled", lambda value, *_: scaled.append(1) or 0.0)
    compiled(torch.ones_like(a, requires_grad=True), b / 1e38)
    assert not scaled
    compiled(a, b)
    assert scaled


DTENSOR = """
import sys, torch, torch.distributed as dist
from gen_ops.ops import torch_ops as ops
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

dist.init_process_group("gloo", "file://" + sys.argv[1], rank=int(sys.argv[2]), world_size=2)
mesh = init_device_mesh("cpu", (2,))
torch.manual_seed(0)
x, w, label = torch.randn(3, 4), torch.randn(4), torch.tensor([3, 0, 1])
calls = [
    (lambda x, w, y: ops.swiglu(x, w) + ops.softplus(x, beta=2.0) + ops.prelu(x, 0.1), (0, 1)),
    (lambda x, w, y: ops.layer_norm(x, w, 0.5), (0,)),
    (lambda x, w, y: ops.softmax_cross_entropy(x * w, y), (0,)),
    (lambda x, w, y: ops.softmax_cross_entropy(x * w, label), (0,)),
    (lambda x, w, y: ops.softmax(x * w, dim=0), (1,)),
]

def results(call, *arguments):
    leaves = [a.requires_grad_() for a in arguments[:2]]
    y = call(*arguments)
    return y, *torch.autograd.grad((y * y).sum(), leaves)

for call, kept in calls:
    for axis in (0, 1):
        pairs = zip((x, w, label), (Shard(axis), Replicate(), Shard(0)))
        found = results(call, *(distribute_tensor(a.detach(), mesh, [p]) for a, p in pairs))
        assert (found[0].placements == (Shard(axis),)) == (axis in kept)
        torch.testing.assert_close([a.full_tensor() for a in found], results(call, x, w, label))
dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_dtensors_on_two_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-c", DTENSOR, tmp_path / "store"]
    with subprocess.Popen([*command, "1"]) as other:
        try:
            subprocess.run([*command, "0"], check=True, timeout=300)
            assert other.wait(60) == 0
        finally:
            other.kill()
