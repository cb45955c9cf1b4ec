"""Under a compiler, the gradients of a tensor's chunks need no `cat`."""

import pytest

torch = pytest.importorskip("torch")
from gen_ops.ops import torch_ops as ops  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def halves(x):
    return ops.swiglu(*x.chunk(2, -1))


# A call, and whether its gradients lie side by side.
CALLS = {
    "halves": (halves, True),
    "the other way round": (lambda x: ops.swiglu(*x.chunk(2, -1)[::-1]), True),
    "channels": (lambda x: ops.swiglu(*x.chunk(2, 1)), True),
    "a weight between": (lambda x: ops.layer_norm(x[..., :3], x[0, 0, :3], x[..., 3:]), True),
    "two thirds": (lambda x: ops.swiglu(*x.chunk(3, -1)[:2]), False),
    "one half twice": (lambda x: ops.swiglu(x[..., :3], x[..., :3]), False),
    "whole tensors": (lambda x: ops.swiglu(x, x + 1), False),
}


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), requires_grad=True)


@pytest.mark.parametrize("call", CALLS)
def test_the_gradients_are_those_of_eager_mode(call):
    from functorch.compile import aot_function, make_boxed_func

    (function, is_joined), x, graphs = CALLS[call], normal(3, 4, 6), []
    compiled = aot_function(function, lambda g, _: graphs.append(g.code) or make_boxed_func(g))
    for scale in (1.0, -2.0):  # the second call repeats the first one's job
        losses = (f(x * scale).sin().sum() for f in (compiled, function))
        torch.testing.assert_close(*(torch.autograd.grad(loss, x) for loss in losses))
    assert ["gen_ops.joined" in code for code in graphs] == [False, is_joined]


@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor_copies_nothing(dynamic):
    from torch._inductor.utils import run_fw_bw_and_get_code

    torch.compiler.reset()
    x = normal(5, 16)
    _, (_, backward) = run_fw_bw_and_get_code(lambda: torch.compile(halves, dynamic=dynamic)(x))
    assert "cpp_fused" not in backward
    torch.testing.assert_close(x.grad, torch.autograd.grad(halves(x).sum(), x)[0])
