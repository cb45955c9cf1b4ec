from collections import namedtuple

import numpy as np
import pytest
from gen_ops import Tensor, autograd, ops
from gen_ops.func import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

X, V = np.array([0.3, -1.2, 0.8]), np.array([1.0, 2.0, -0.5])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_each_transform_matches_scipys_rosenbrock():
    value, slope = value_and_grad(rosenbrock)(X)
    assert type(slope) is np.ndarray and slope.flags.writeable
    assert_allclose(value, optimize.rosen(X))
    assert_allclose(slope, optimize.rosen_der(X))
    assert_allclose(jvp(rosenbrock, (X,), (V,))[1], slope @ V)
    assert_allclose(vjp(rosenbrock, X)[1](2.0), [2 * slope])
    assert_allclose(hessian(rosenbrock)(X), optimize.rosen_hess(X))
    for product in hvp(rosenbrock, X, V), hvp(rosenbrock, (X,), (V,)), hvp(rosenbrock)(X, V):
        assert_allclose(product, optimize.rosen_hess_prod(X, V))


def test_scipy_minimises_with_them():
    fit = optimize.minimize(
        value_and_grad(rosenbrock), X, jac=True, hessp=hvp(rosenbrock), method="trust-ncg"
    )
    assert_allclose(fit.x, 1, atol=1e-4)


def test_nested_transforms_do_not_confuse_their_variables():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0) == 1
    assert grad(lambda x: grad(lambda y: x * y * y)(x))(3.0) == 12
    assert grad(lambda x: x * jvp(lambda y: x + y, (x,), (1.0,))[1])(1.0) == 1


def test_forward_and_reverse_nest_in_any_order():
    def forward(f):
        return lambda x: jvp(f, (x,), (1.0,))[1]

    for a in (forward, grad, jacobian):
        for b in (forward, grad, jacobian):
            assert_allclose(a(b(a(ops.sin)))(0.5), -np.cos(0.5))


def test_tangents_and_cotangents_are_differentiable():
    assert_allclose(grad(lambda v: jvp(ops.sin, (0.5,), (v,))[1])(2.0), np.cos(0.5))
    assert_allclose(grad(vjp_of_sin := lambda u: vjp(ops.sin, 0.5)[1](u)[0])(2.0), vjp_of_sin(1.0))


def test_a_zero_tangent_cancels_an_infinite_slope():
    assert_array_equal(
        jvp(ops.sqrt, (np.array([0.0, 4.0]),), (np.array([0.0, 1.0]),))[1], [0, 0.25]
    )


def test_argnums_aux_and_trees():
    Pair = namedtuple("Pair", "a b")

    def f(tree, label, scale, *, shift):
        return tree["w"][0].a * tree["b"] * scale + shift, {"label": label, "twice": 2 * scale}

    tree = {"w": [Pair(2.0, 5.0)], "b": 3.0, "none": None}
    slopes, aux = grad(f, argnums=(0, -1), has_aux=True)(tree, "text", 4, shift=1)
    assert slopes == ({"w": [Pair(12, 0)], "b": 8, "none": None}, 6)
    assert type(slopes[0]["w"][0]) is Pair
    assert aux == {"label": "text", "twice": 8} and not isinstance(aux["twice"], Tensor)


def test_tangents_follow_keys_not_their_order():
    _, tangent = jvp(lambda p: [p["a"] * 10 + p["b"]], ({"a": 0, "b": 0},), ({"b": 1, "a": 2},))
    assert tangent == [21]


def test_jacobian_blocks_have_the_outputs_axes_first():
    matrix = np.arange(6.0, dtype=np.float32).reshape(2, 3)
    blocks = jacobian(lambda m, x: {"y": m @ x, "none": x[:0]}, argnums=(0, 1))(matrix, X)
    assert_array_equal(blocks["y"][1], matrix)
    assert_allclose(blocks["y"][0], np.einsum("ij,k->ijk", np.eye(2), X), rtol=1e-6)
    assert (blocks["y"][0].dtype, blocks["none"][0].shape) == (np.float32, (0, 2, 3))


def test_a_constant_function_has_a_zero_gradient():
    assert_array_equal(grad(lambda x: 3.0)(X), np.zeros(3))


def test_a_transform_inside_record_is_recorded():
    w = Tensor(3.0)
    w.attach_grad()
    with autograd.record():
        slope = grad(lambda x: w * w * x)(1.0)
    slope.backward()
    assert w.grad.item() == 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grad(ops.sin)(X), "returns a scalar"),
        (lambda: grad(rosenbrock, argnums=1)(X), "1 positional"),
        (lambda: grad(rosenbrock, argnums=(0, -1))(X), "twice"),
        (lambda: grad(rosenbrock, has_aux=True)(X), "pair"),
        (lambda: grad(lambda x: None)(X), "returned None"),
        (lambda: jvp(ops.sin, X, V), "tuples"),
        (lambda: jvp(ops.sin, (X,), (V[:2],)), r"shape \(3,\)"),
        (lambda: vjp(lambda x: (x, x), X)[1](V), "length 2"),
    ],
)
def test_a_wrong_call_says_why(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
