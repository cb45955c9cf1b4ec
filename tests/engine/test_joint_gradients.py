"""An op's gradients share a node on the C backend. NumPy's, one node each, are the reference."""

import itertools

import numpy as np
import pytest
from gen_ops import Tensor, autograd
from gen_ops.testing import check_grad
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("error")

# Narrow domains keep the search for stable forms short.
OPS = """
[library]
targets = ["engine", "c"]

[ops.three]
inputs = ["a", "b", "c"]
domain = { a = "[1, 2]", b = "[1, 2]", c = "[1, 2]" }
params = { k = 0.5 }
expr = "k * a**2 * b * c**3"

[ops.frozen]
inputs = ["a", "b", "c"]
domain = { a = "[1, 2]", b = "[1, 2]", c = "[1, 2]" }
expr = "stop_grad(a) * a * b * b * c"

[ops.pair]
inputs = ["a", "b", "c"]
domain = { a = "[1, 2]", b = "[1, 2]", c = "[1, 2]" }
expr = "a + b + c, a * b * c"

[ops.root]
inputs = ["a", "b"]
expr = "sqrt(a) * b"
"""


@pytest.fixture(scope="module")
def lib(generate):
    return generate(OPS)


def attached(*arrays):
    tensors = [Tensor(array) for array in arrays]
    for tensor in tensors:
        tensor.attach_grad()
    return tensors


def first_order(op, shapes, dtype=np.float64):
    """The inputs with the head gradient after them, and the recorded gradients."""
    rng = np.random.default_rng(0)
    shapes = [*shapes, np.broadcast_shapes(*shapes)]
    *inputs, head = leaves = attached(*(rng.uniform(1, 2, s).astype(dtype) for s in shapes))
    with autograd.record():
        y = op(*inputs)[1] if op.returns_tuple else op(*inputs)
    return leaves, autograd.grad(y, inputs, head, create_graph=True)


@pytest.mark.parametrize("name", ["three", "frozen", "pair"])
@pytest.mark.parametrize("shapes", [[(), (), ()], [(5,)] * 3, [(4, 1), (70,), ()]])
@pytest.mark.parametrize("create_graph", [False, True])
def test_any_gradients_by_any_variables(lib, name, shapes, create_graph):
    def second_order(backend, heads, variables):
        leaves, grads = first_order(getattr(lib, name).on_backend(backend), shapes)
        vector = [np.cos(np.arange(grads[i].size) + i).reshape(grads[i].shape) for i in heads]
        chosen = [grads[i] for i in heads], [leaves[i] for i in variables]
        return autograd.grad(*chosen, vector, create_graph=create_graph)

    for subsets in itertools.product([(0, 1, 2), (2, 0), (1,)], [(0, 1, 2, 3), (3,), (2, 1)]):
        pairs = zip(second_order("c", *subsets), second_order("numpy", *subsets), strict=True)
        for got, wanted in pairs:
            assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-12, atol=1e-13, strict=True)


def test_a_double_backward_is_one_pass(lib, monkeypatch):
    op, calls = lib.three.on_backend("c"), []
    leaves, grads = first_order(op, [(9,)] * 3, np.float32)
    [family] = op._families
    by_head, by_inputs = family.products
    monkeypatch.setattr(family, "products", (by_head, lambda *a: calls.append(a) or by_inputs(*a)))
    results = autograd.grad(grads, leaves[:3])
    assert len(calls) == 1
    assert [result.dtype for result in results] == [np.float32] * 3


def test_each_gradient_frees_only_its_own_graph(lib):
    op = lib.three.on_backend("c")
    (a, b, c, head), grads = first_order(op, [(3,)] * 3)
    for name, grad in zip("abc", grads, strict=True):
        wanted = head.numpy() * op.derivative(name, "b")(a.numpy(), b.numpy(), c.numpy())
        assert_allclose(autograd.grad(grad, b)[0].numpy(), wanted, rtol=1e-14)
    with pytest.raises(RuntimeError, match="freed"):
        autograd.grad(grads[0], b)


def test_a_zero_in_the_head_or_the_vector_gives_zero_against_an_infinite_slope(lib):
    a, b, head = attached([0.0, 0.0], [1.0, 1.0], [0.0, 1.0])
    with autograd.record():
        y = lib.root.on_backend("c")(a, b)
    grads = autograd.grad(y, [a, b], head, create_graph=True)
    by_a, by_b, by_head = autograd.grad(grads, [a, b, head], [np.array([1.0, 0.0]), np.zeros(2)])
    assert_array_equal([by_a.numpy(), by_b.numpy()], 0)
    assert_array_equal(by_head.numpy(), [np.inf, 0])


def test_higher_orders_pass_through_the_shared_node(lib):
    inputs = list(np.random.default_rng(0).uniform(1, 2, (3, 4)))
    check_grad(lib.three.on_backend("c"), inputs, order=3)
