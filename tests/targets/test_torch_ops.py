import itertools
import math

import pytest

torch = pytest.importorskip("torch")
func, forward_ad = torch.func, torch.autograd.forward_ad
# PyTorch's forward mode and compiler use parts of itself that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
POINTS = [0.25, 0.5, 1.5]


@pytest.fixture(params=["native", "torch"])
def ops(request, torch_ops, monkeypatch):
    """The module with its compiled kernels, then as it runs on any other device."""
    if request.param == "torch":
        monkeypatch.setattr(torch_ops, "_library", lambda name: None)
    return torch_ops


def leaf(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def derivative(y, *variables):
    for variable in variables:
        (y,) = torch.autograd.grad(y.sum(), variable, create_graph=True)
    return y


def assert_matches(got, exact, order):
    assert got.tolist() == pytest.approx([exact(x, order) for x in POINTS], rel=1e-12)


def test_backward_to_any_order(ops, known):
    name, exact = known
    x = leaf(POINTS)
    for order in range(6):
        assert_matches(derivative(getattr(ops, name)(x), *[x] * order), exact, order)


def test_forward_ad(ops, known):
    name, exact = known
    x = leaf(POINTS)
    with forward_ad.dual_level():
        y = getattr(ops, name)(forward_ad.make_dual(x, torch.ones_like(x)))
        tangent = forward_ad.unpack_dual(y).tangent
    assert_matches(tangent, exact, 1)
    assert_matches(derivative(tangent, x), exact, 2)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_every_nesting_of_jacfwd_and_jacrev(ops, known, order):
    name, exact = known
    for transforms in itertools.product([func.jacfwd, func.jacrev], repeat=order):
        function = getattr(ops, name)
        for transform in transforms:
            function = transform(function)
        result = function(leaf(POINTS).detach())
        assert_matches(result[(range(3),) * (order + 1)], exact, order)
        assert result.count_nonzero() == 3


def test_vmap_of_grad(ops, known):
    name, exact = known
    x = leaf(POINTS)
    second = func.vmap(func.grad(func.grad(getattr(ops, name))))(x)
    assert_matches(second, exact, 2)
    assert_matches(derivative(second, x), exact, 3)


def test_vmap_aligns_operands_of_unequal_rank(ops):
    f, y = torch.randn(3, 5, dtype=torch.float64), torch.tensor([[0], [1]])
    mapped = func.vmap(ops.loss, in_dims=(1, None))(f, y)
    torch.testing.assert_close(mapped, ops.loss(f.T[:, None, :], y))
    scales = torch.tensor([1.0, 2.0])
    by_param = func.vmap(lambda scale: ops.loss(f, 1, scale=scale))(scales)
    torch.testing.assert_close(by_param[1], ops.loss(f, 1, scale=2))


def test_vectorised_jacobian_keeps_its_graph(ops, known):
    name, exact = known
    x = leaf(POINTS)
    jacobian = torch.autograd.functional.jacobian(
        getattr(ops, name), x, create_graph=True, vectorize=True
    )
    assert_matches(jacobian.diagonal(), exact, 1)
    assert_matches(derivative(jacobian, x), exact, 2)


def test_gradcheck_with_broadcasting_and_two_results(ops):
    inputs = leaf([[0.5], [1.5]]), leaf(POINTS)
    batched = {"check_batched_grad": True}
    assert torch.autograd.gradcheck(
        ops.polar, inputs, check_forward_ad=True, check_batched_forward_grad=True, **batched
    )
    assert torch.autograd.gradgradcheck(ops.polar, inputs, check_fwd_over_rev=True, **batched)


def test_compile(torch_ops, known):
    name, exact = known
    compiled = torch.compile(getattr(torch_ops, name), fullgraph=True)
    x = leaf(POINTS)
    y = compiled(x)
    y.sum().backward()
    assert_matches(y, exact, 0)
    assert_matches(x.grad, exact, 1)


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
def test_compile_of_transforms(torch_ops, known, outer):
    name, exact = known
    third = func.vmap(outer(outer(outer(getattr(torch_ops, name)))))
    compiled = torch.compile(lambda x: third(x), fullgraph=True, backend="aot_eager")
    assert_matches(compiled(leaf(POINTS).detach()), exact, 3)


def test_compile_follows_a_changing_shape_and_param(torch_ops):
    compiled = torch.compile(torch_ops.loss, fullgraph=True, backend="aot_eager")
    for size, scale in [(2, 0.5), (3, 1.5), (4, 2.5), (4, 3)]:
        f, y = leaf([0.5] * size), torch.ones(size, dtype=torch.int64)
        compiled(f, y, scale=scale).sum().backward()
        assert f.grad.tolist() == pytest.approx([-scale / (1 + math.exp(0.5))] * size)
    with pytest.raises(Exception, match="outside"):
        compiled(f, y, scale=-1.0)


def test_compiled_autograd(torch_ops):
    x = leaf(POINTS)
    total = torch_ops.sine(x).sum()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: total.backward(), backend="aot_eager")()
    torch.testing.assert_close(x.grad, x.cos())


def test_checkpoint(ops, known):
    name, exact = known
    x = leaf(POINTS)
    y = torch.utils.checkpoint.checkpoint(getattr(ops, name), x, use_reentrant=False)
    assert_matches(derivative(y, x, x), exact, 2)


def test_mixed_partials_need_not_commute(ops):
    a, b = leaf(2.0), leaf(3.0)
    y = ops.frozen(a, b)
    assert [derivative(y, *wrt).item() for wrt in [(a,), (b,), (a, a), (b, b)]] == [12, 12, 12, 4]
    assert [derivative(y, *wrt).item() for wrt in [(a, a, a), (b, a), (b, b, a)]] == [6, 0, 0]


def test_past_the_order_nothing_leaks_and_nothing_is_silently_zero(ops):
    x = leaf([-1.0, 4.0])
    assert derivative(ops.root_or_line(x), x, x, x).tolist() == [0, 3 / 256]
    assert derivative(ops.root(x), x, x, x)[0].isnan()
    zero = leaf(0.0)
    fourth = derivative(ops.sinc(zero), *[zero] * 4).item()
    assert math.isnan(fourth) or fourth == pytest.approx(1 / 5)
    assert derivative(ops.square(zero), *[zero] * 4).item() == 0


def test_where_around_an_op_is_safe(ops):
    x = leaf([-1.0, 4.0])
    y = torch.where(x > 0, ops.root(x), 0)
    assert derivative(y, x).tolist() == [0, 0.25]
    assert derivative(y, x, x).tolist() == [0, -1 / 32]


def test_a_zero_head_gradient_has_a_gradient(ops):
    x, head = leaf(0.5), leaf(0.0)
    (x_grad,) = torch.autograd.grad(ops.sine(x), x, head, create_graph=True)
    assert derivative(x_grad, head).item() == pytest.approx(math.cos(0.5))


def test_differentiating_data_or_a_param_raises(ops):
    f, y = torch.tensor(0.5), torch.tensor(1.0)
    attempts = [
        lambda: ops.loss(f, leaf(1.0)),
        lambda: ops.loss(f, y, scale=leaf(1.0)),
        lambda: func.grad(ops.loss, 1)(f, y),
        lambda: func.jacfwd(ops.loss, 1)(f, y),
        lambda: func.grad(lambda y: func.grad(ops.loss)(f, y))(y),
        lambda: func.vmap(ops.loss)(f[None], leaf([1.0])).sum().backward(),
    ]
    for attempt in attempts:
        with pytest.raises(TypeError, match="declare it under `inputs`, or detach it"):
            attempt()
    with torch.no_grad():
        assert ops.loss(f, leaf(1.0)) == ops.loss(f, y)


def test_bad_arguments_are_named(ops):
    for scale in (0, -1.0, torch.tensor(-1.0)):
        with pytest.raises(ValueError, match=r"loss: scale = .* is outside \(0, inf\)"):
            ops.loss(1.0, 1, scale=scale)
    with pytest.raises(TypeError, match=r"sine: x is torch\.complex64"):
        ops.sine(torch.tensor(1j))
    with pytest.raises(RuntimeError, match=r"do not broadcast: f \(2,\), y \(3,\)"):
        ops.loss(torch.ones(2), torch.ones(3))


def test_the_inputs_decide_the_dtype(ops):
    single, double = torch.ones(2), torch.ones(2, dtype=torch.float64)
    assert ops.loss(single, double).dtype == torch.float32
    assert ops.loss(0.5, single).dtype == torch.float32
    assert ops.frozen(single, double).dtype == torch.float64
    assert ops.sine(torch.arange(2)).dtype == ops.sine(2).dtype == torch.float64


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(ops, dtype):
    f = torch.linspace(-8, 8, 33, dtype=dtype, requires_grad=True)
    wide = f.detach().float().requires_grad_()
    y = ops.loss(f, 1)
    assert torch.equal(y, ops.loss(wide, 1).to(dtype))
    assert torch.equal(derivative(y, f), derivative(ops.loss(wide, 1), wide).to(dtype))


def test_any_layout(ops):
    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    for x in (
        image,
        image[..., ::2].mT,
        image[:0],
        image[0, 0, 0, 0],
        image[:1].expand(3, -1, -1, -1),
    ):
        torch.testing.assert_close(ops.sine(x), torch.sin(x))
    assert ops.sine(image).is_contiguous(memory_format=torch.channels_last)


def test_results_are_fresh_and_inputs_untouched(ops):
    x = torch.ones(2)
    ops.identity(x).add_(1)
    assert x.tolist() == [1, 1]
    x.resize_(100)
    second = derivative(ops.square(x.requires_grad_()), x, x)
    assert second.shape == (100,)


def test_only_the_inputs_are_saved(ops):
    f, y, saved = leaf(POINTS, torch.bfloat16), torch.tensor([0, 1, 1]), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        ops.loss(f, y)
    assert [tensor.data_ptr() for tensor in saved] == [f.data_ptr(), y.data_ptr()]


def test_an_input_changed_in_place_raises(ops):
    x = leaf(POINTS) * 1
    y = ops.sine(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_work_stays_on_the_tensors_device(torch_ops):
    # A meta tensor has no values, so any trip to the host would raise.
    f = torch.empty(3, device="meta", requires_grad=True)
    y = torch_ops.loss(f, torch.tensor(1), scale=2)
    assert derivative(y, f, f, f).device == f.device


def test_cpu_tensors_use_the_compiled_kernels(torch_ops, monkeypatch):
    monkeypatch.delattr(torch_ops, "_filled_in_torch")
    x = leaf(POINTS)
    assert derivative(torch_ops.sine(x), x, x).tolist() == pytest.approx((-x.sin()).tolist())


def test_a_tracer_sees_the_work(torch_ops):
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = make_fx(lambda x: torch_ops.sine(x))(torch.zeros(3))
    torch.testing.assert_close(traced(torch.ones(3)), torch.ones(3).sin())


def test_the_operator_keeps_a_tangent_where_no_gradient_is_recorded():
    from gen_ops.ops import torch_ops

    x = torch.tensor([0.5, -1.0])
    with torch.no_grad(), forward_ad.dual_level():
        y = torch_ops.sin.operator(forward_ad.make_dual(x, torch.ones(2)))
        torch.testing.assert_close(forward_ad.unpack_dual(y).tangent, x.cos())
