"""Broadcasting, derivatives and every transform, on the standard ops."""

import pickle
from functools import partial

import numpy as np
import pytest
from gen_ops import Tensor, boosting, func, ops
from gen_ops.testing import check_grad
from numpy.testing import assert_allclose, assert_array_equal

random = np.random.default_rng(0)
W, V = random.normal(size=(2, 5, 3))


def module(name):
    if name != "numpy":
        pytest.importorskip(name)
    return getattr(ops, f"{name}_ops")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "leading",
    [((), ()), ((0,), ()), ((131,), ()), ((7, 1), (67,)), ((3, 1, 70), (2, 1)), ((9000,), (9000,))],
)
def test_the_leading_axes_broadcast(leading, dtype):
    w, v = (random.normal(size=(3, *shape[::-1])).astype(dtype).T for shape in leading)
    found, eps = ops.rotate(w, v), np.finfo(dtype).eps
    assert (found.shape, found.dtype) == ((*np.broadcast_shapes(*leading), 3), dtype)
    assert_allclose(found, ops.numpy_ops.rotate(w, v), rtol=0, atol=30 * eps)
    assert_allclose(found, ops.inv(ops.so3_exp(-w)) @ v[..., None] @ [1], rtol=0, atol=100 * eps)


def test_a_derivative_has_the_results_axes_then_each_inputs():
    for op in (ops.rotate, ops.numpy_ops.rotate):
        assert_allclose(op.derivative("v")(W, V[0]), ops.so3_exp(W))
        assert_allclose(op.derivative("v", "w")(W, V), ops.so3_exp.derivative("w")(W), atol=1e-15)
    p, t = ops.numpy_ops.quaternion_multiply(*np.eye(4)[2:]), np.linspace(0, 1, 5)
    assert ops.slerp.derivative("t", "p")(p, p, t).shape == (5, 4, 4)
    assert ops.inv.derivative("A", "A")(np.eye(3)).shape == (3,) * 6
    assert_allclose(func.jacobian(ops.so3_exp)(W[0]), ops.so3_exp.derivative("w")(W[0]))
    assert isinstance(ops.det.derivative("A")(Tensor(np.eye(3))), Tensor)
    assert_array_equal(pickle.loads(pickle.dumps(ops.rotate))(W, V), ops.rotate(W, V))


def test_gradients_of_any_order_are_summed_to_their_inputs():
    check_grad(ops.rotate, [W[0], V[:2]], order=3)
    check_grad(partial(ops.rotate.derivative("w"), W[:2]), [V[0]], order=2)


def test_an_unselected_element_leaks_no_nan():
    F = np.stack([np.eye(3) * 2, -np.eye(3)])
    for op in (ops.neo_hookean, ops.neo_hookean.on_backend("numpy")):
        gradient = func.grad(lambda F, op=op: op(F)[0])(F)
        assert gradient[0, 0, 0] > 0
        assert_array_equal(gradient[1], 0)


def test_a_huge_angle_takes_the_slow_sine():
    w = np.float32([[0, 0, 2.0**40], [0, 0, 1]])
    assert_allclose(ops.so3_exp(w)[:, 1, 0], np.sin([2.0**40, 1]), rtol=1e-6)


@pytest.mark.parametrize("name", ["engine", "numpy", "torch", "jax"])
def test_a_wrong_shape_is_refused(name):
    rotate = ops.rotate if name == "engine" else module(name).rotate
    array = pytest.importorskip("torch").tensor if name == "torch" else np.asarray
    with pytest.raises(ValueError, match=r"rotate: v must end in shape \(3,\), .* \(5, 2\)"):
        rotate(array(W), array(V[:, :2]))
    with pytest.raises(ValueError, match=r"rotate: v must end in shape \(3,\), .* \(\)"):
        rotate(array(W), 1.0)
    with pytest.raises(ValueError, match=r"rotate: .* not broadcast: w \(5, 3\), v \(4, 3\)"):
        rotate(array(W), array(V[:4]))


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_every_mode_of_a_framework_gives_the_hessian(name):
    rotate, library = module(name).rotate, pytest.importorskip(name)
    transforms, array = (library.func, library.tensor) if name == "torch" else (library, np.asarray)
    w, v = array(W[:2].astype("float32")), array(V[:3].astype("float32"))

    def loss(w):
        return ((rotate(w, v) - 1) ** 2).sum() / 2

    slope, curve = (ops.rotate.derivative(*"w" * k)(W[:2, None], V[:3]) for k in (1, 2))
    rest = ops.rotate(W[:2, None], V[:3]) - 1
    expected = np.einsum("bnia,bnic->bac", slope, slope) + np.einsum("bni,bniac->bac", rest, curve)
    for outer in (transforms.jacfwd, transforms.jacrev):
        for inner in (transforms.jacfwd, transforms.jacrev):
            assert_allclose(transforms.vmap(outer(inner(loss)))(w), expected, atol=1e-4)


def test_torch_traces_one_node_and_keeps_16_bits():
    torch, energy = pytest.importorskip("torch"), module("torch").neo_hookean
    F = (torch.eye(3) + torch.tensor(W[:, None] * V[..., None] / 9).float()).requires_grad_()
    expected = ops.neo_hookean.derivative("F")(F.detach().numpy(), mu=2)
    compiled = torch.compile(lambda F: energy(F, mu=2).sum(), backend="aot_eager", fullgraph=True)
    assert_allclose(torch.autograd.grad(compiled(F), F)[0], expected, atol=1e-6)
    torch.library.opcheck(energy.operator, (F, torch.tensor(1.0), torch.tensor(1.0)))
    assert energy(F.bfloat16()).dtype == torch.bfloat16
    assert energy(F.detach().to("meta")).shape == (5,)


def test_data_has_no_gradient_and_a_declared_one_is_kept(shapes):
    op, f, y = shapes.two_scores.on_backend("numpy"), V[:, :2], W[:, :2]
    assert_allclose(op(f, y), ((f - y).prod(1) + 1) ** 2 / 2)
    assert_allclose(boosting.objective(op)(y, f), [f - y, np.ones((5, 2))])
    assert_allclose(boosting.objective(op).starting_score(y[:1]), y[0], atol=1e-8)
    jax = pytest.importorskip("jax")
    with pytest.raises(TypeError, match="y is being differentiated"):
        jax.grad(shapes.jax_ops.two_scores, 1)(f[0], y[0])
