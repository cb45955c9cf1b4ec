"""A C kernel has a shorter form for ordinary rows, and must leave it wherever that matters."""

import math

import numpy as np
import pytest
from gen_ops import Tensor, autograd
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from numpy.testing import assert_allclose

FORMULAS = """
[ops.normal]
inputs = ["x", "s"]
data = ["y"]
domain = { s = "(0, inf)" }
expr = "mean(log(s) + (y - x)**2/(2*s**2))"

[ops.deviance]
data = ["y"]
domain = { x = "(0, inf)", y = "[0, inf)" }
expr = "sum(y*log(y/x) - y + x)"

[ops.labelled]
data = ["y"]
domain = { x = "(0, 1)", y = "{0, 1}" }
expr = "-mean(y*log(x) + (1 - y)*log(1 - x))"

[ops.either]
data = ["y"]
domain = { y = "{0, 1}" }
expr = "mean(y*exp(x) + (1 - y)*erf(x))"

[ops.entropy]
expr = "-sum(softmax(x)*log_softmax(x))"

[ops.wave]
expr = "sum(cos(x)*lgamma(x))"

[ops.power]
params = { p = 3.0 }
expr = "sum(x**p)"

[ops.dice]
data = ["y"]
expr = "(sum((1 - 1/(1 + exp(-x)))*y) + 1e-30)/(sum(sigmoid(x)) + 1)"

[ops.gate]
expr = "sigmoid(x)/sum(sigmoid(x))"
"""


@pytest.fixture(scope="module")
def rows(generate):
    return generate(FORMULAS)


def passes(op, arrays):
    """The value, the gradients, and a double backward."""
    xs = list(map(Tensor, arrays[: len(op.inputs)]))
    for x in xs:
        x.attach_grad()
    with autograd.record():
        value = op(*xs, *arrays[len(xs) :])
        slopes = autograd.grad(value, xs, create_graph=True)
    head = Tensor(np.cos(np.arange(37.0)) * np.ones_like(arrays[0]))
    return [t.numpy() for t in (value, *slopes, *autograd.grad(slopes[0], xs, head))]


# The first entry of each argument, in one row each.
ODD_ENTRIES = {
    "normal": [(1e200, 1e200, 0), (1e-200, 1e-150, 0), (0.5, -1, 0), (1, math.inf, 0)],
    "deviance": [(2, 0), (1e-300, 1e10), (0, 0), (-1, -2)],
    "labelled": [(0.5, 0.25), (0, 0), (1, 1), (0, 1), (2, 1)],
    "entropy": [(-math.inf,), (50,), (-1e4,)],
    "wave": [(1e20,), (-2.5,)],
}


@pytest.mark.parametrize(("name", "entries"), ODD_ENTRIES.items(), ids=ODD_ENTRIES)
def test_one_odd_entry_changes_its_own_row_alone(rows, name, entries):
    op, count = getattr(rows, name), len(entries[0])
    arrays = np.random.default_rng(0).uniform(0.1, 0.9, (count, 2 * len(entries), 37))
    arrays[-1] = arrays[-1].round() if name == "labelled" else arrays[-1]
    before = passes(op.on_backend("c"), arrays.copy())
    arrays[:, ::2, 0] = np.transpose(entries)
    found, wanted = (passes(op.on_backend(backend), arrays) for backend in ("c", "numpy"))
    for got, full, ordinary in zip(found, wanted, before, strict=True):
        assert_allclose(got, full, rtol=1e-10)
        assert np.array_equal(got[1::2], ordinary[1::2])


@pytest.mark.parametrize("longest", [64, 32], ids=["in registers", "in passes"])
@pytest.mark.parametrize("name", ["normal", "labelled"])
def test_triton_takes_a_rare_branch_for_one_element(rows, name, longest, monkeypatch):
    torch, launch = map(pytest.importorskip, ("torch", "gen_ops.gpu.launch"))
    monkeypatch.setenv("GEN_OPS_BACKEND", "triton")
    monkeypatch.setattr(launch, "INTERPRETER", launch.Limits(tile=1024, row=longest, block=32))
    op, entries = getattr(rows, name), ODD_ENTRIES[name]
    arrays = np.random.default_rng(0).uniform(0.1, 0.9, (len(entries[0]), 2 * len(entries), 37))
    arrays[-1] = arrays[-1].round()
    arrays[:, ::2, 0] = np.transpose(entries)
    tensors = list(map(torch.tensor, arrays))
    xs = [x.requires_grad_() for x in tensors[: len(op.inputs)]]

    def step():
        value = getattr(rows.torch_ops, name)(*tensors)
        return value, *torch.autograd.grad(value, xs, torch.ones_like(value), create_graph=True)

    value, *slopes = step()
    seconds = torch.autograd.grad(slopes[0], xs, torch.arange(37.0).double().cos().expand_as(xs[0]))
    wanted = passes(op.on_backend("numpy"), arrays)
    for got, full in zip((value, *slopes, *seconds), wanted, strict=True):
        assert_allclose(got.detach(), full, rtol=1e-10)
    with launch.planned() as launches:
        step()
    assert all("each(rare" in each.source.text for each in launches)


@pytest.mark.parametrize("p", [0.0, 1.0, 2.5, 3.0, 4.0, 5.0, -1.0])
def test_a_power_whatever_its_default(target, p):
    x = np.array([0.5, 3.0])
    value, slopes = target("power", [x], p=p)
    assert_allclose([value, *slopes], [sum(x**p), *(p * x ** (p - 1))], rtol=1e-14)


def test_a_step_out_of_range_is_rescued(target):
    value, by_x, _ = target("normal", [[1e200, 1.0], [1e200, 1.0]], [0.0, 1.0])
    assert_allclose([value, *by_x], [100 * math.log(10) + 0.25, 0.5e-200, 0], rtol=1e-14)


def test_a_float32_sum_that_overflows_is_computed_again(rows):
    ones = np.ones(4, np.float32)
    assert_allclose(rows.either.on_backend("c")(88 * ones, ones), math.exp(88), rtol=1e-6)


def test_a_sigmoid_beside_a_constant_keeps_its_tails_and_its_slope_at_zero(target):
    tail, both = math.exp(-40), [1.0, 1.0]
    value, slopes = target("dice", [[40.0, 40.0]], both)
    assert_allclose([value, *slopes], [(2 * tail + 1e-30) / 3, -tail / 3, -tail / 3], rtol=1e-14)
    value, slopes = target("dice", [[0.0, 0.0]], both)
    assert_allclose([value, *slopes], [0.5, -3 / 16, -3 / 16], rtol=1e-14)


def test_a_bare_sum_of_sigmoids_is_still_shifted(target):
    value, _ = target("gate", [[-2000.0, -2000.0 - math.log(3)]])
    assert_allclose(value, [0.75, 0.25], rtol=1e-12)


def kernels(expr, **table):
    return build_op(read_table("f", {"expr": expr, **table})).rows["float32"].kernels


def test_a_gated_norm_has_one_exponential():
    expr = "h = x*z*sigmoid(z)\nh/sqrt(mean(h**2) + eps)"
    for kernel in kernels(expr, inputs=["x", "z"], params={"eps": 1e-6}):
        assert [step.op for step in kernel.program.steps].count("exp") == 1


def test_the_slope_of_a_divergence_needs_no_logarithm():
    value, backward, _ = kernels("sum(p*log(p/x))", data=["p"])
    assert [[s.op for s in k.program.steps].count("log") for k in (value, backward)] == [1, 0]


def test_an_ordinary_row_leaves_out_the_slow_path():
    for kernel in kernels("mean(log(s) + (y - x)**2/(2*s**2))", inputs=["x", "s"], data=["y"]):
        full, usual = ({step.op for step in p.steps} for p in (kernel.program, kernel.usual))
        assert "exp2" in full - usual


def test_an_ordinary_row_takes_the_error_of_a_product_in_one_step():
    value, *_ = kernels("mean(exp(a*(x - y)) - a*(x - y) - 1)", data=["y"], params={"a": 0.5})
    assert "product_error" in {step.op for step in value.usual.steps}
    assert "product_error" not in {step.op for step in value.program.steps}
