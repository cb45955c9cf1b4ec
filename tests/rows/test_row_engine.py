import inspect
import pickle
import tracemalloc
from importlib import import_module

import numpy as np
import pytest
from gen_ops import Tensor, autograd, func, native
from gen_ops.native.runtime import usable_cpus
from gen_ops.runtime import RowOp
from gen_ops.symbolic.expr import dumps
from gen_ops.testing import check_grad, row_suite
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 4, 5))
backends = pytest.mark.parametrize("backend", ["c", "numpy"])


def case_of(op, formulas=None):
    texts = [dumps(formula) for formula in formulas or op.formulas]
    return row_suite.Case(op.__name__, texts, op.inputs, op.data, op.params, op.domains)


@pytest.mark.parametrize("implementation", ["c", "numpy", "numpy_ops", "torch", "jax"])
def test_every_formula_agrees_with_its_differences(rows, implementation, monkeypatch):
    if implementation == "torch":  # on its own, since the kernels have their turn
        pytest.importorskip("torch")
        monkeypatch.setattr(f"{rows.__name__}.torch_ops._library", lambda name: None)
    ops = [op for op in vars(rows).values() if isinstance(op, RowOp)]
    if implementation == "jax":  # which runs the program that torch does, and compiles slowly
        ops = [rows.masked, rows.frozen_scale, rows.hard_max, rows.range]
    for op in ops:
        row_suite.check_orders(rows.__name__, case_of(op), "float64", implementation)


def test_the_generated_check_can_fail(rows):
    with pytest.raises(AssertionError, match="result 0"):
        row_suite.check_orders(
            rows.__name__, case_of(rows.softmax, rows.softmin.formulas), "float32", "c"
        )
    undeclared = [rows.hard_max.formulas[0].args[0]]
    with pytest.raises(AssertionError, match="order 1, gradient of x"):
        row_suite.check_orders(rows.__name__, case_of(rows.hard_max, undeclared), "float32", "c")


@backends
def test_layer_norm_past_the_generated_order(rows, backend):
    def total(t):
        row = t * np.array([1.0, 0.0])
        return rows.layer_norm.on_backend(backend)(row, [1.0, 2.0], 0.0, eps=0.25).sum()

    for expected in (-0.54982008088526209, 0.77491420795909421, -0.71324797664499552):
        total = func.grad(total)
        assert_allclose(total(0.7), expected, rtol=1e-14)


def test_third_order_with_shared_weights_along_a_leading_axis(rows):
    x, label = X[:, :2, 0], np.array([2, 0])
    check_grad(lambda *a: rows.layer_norm(*a, axis=0), [x, X[:, 0, 1], X[:, 0, 2]], order=3)
    check_grad(lambda z: rows.softmax_cross_entropy(5 * z, label, axis=0), [x], order=3)
    check_grad(lambda a: rows.moments(a)[0] * rows.moments(a)[1], [x], order=3)


def test_the_hessian_of_a_norm_at_an_entry_of_zero(rows):
    hessian = func.hessian(lambda x: rows.norm(x, p=2.0))(np.array([0.0, 2.0]))
    assert_allclose(hessian, [[0.5, 0], [0, 0]], atol=1e-16)


@backends
def test_a_head_of_zero_gives_zero(rows, backend):
    x = Tensor([[-np.inf, -np.inf], [np.nan, 1.0], [0.0, 0.0]])
    x.attach_grad()
    with autograd.record():
        y = rows.softmax.on_backend(backend)(x)
    y.backward(Tensor([[0.0, 0], [0, 0], [1, 0]]))
    assert_array_equal(x.grad.numpy(), [[0, 0], [0, 0], [0.25, -0.25]])


@pytest.mark.parametrize("axis", [0, 1, -1, -3])
def test_any_axis(target, axis):
    length = X.shape[axis]
    along = [length if i == axis % 3 else 1 for i in range(3)]
    weight, label = np.arange(1.0, length + 1), np.argmin(X, axis)
    assert_allclose(target("softmax", [X], axis=axis)[0], special.softmax(X, axis))
    loss = target("softmax_cross_entropy", [X], label, axis=axis)[0]
    assert_allclose(loss, special.logsumexp(X, axis) - X.min(axis))
    unit = X / np.sqrt(np.mean(X**2, axis, keepdims=True))
    y, _, weight_grad = target("rms_norm", [X, weight], eps=0.0, axis=axis)
    assert_allclose(y, unit * weight.reshape(along))
    assert_allclose(weight_grad, np.moveaxis(unit, axis, 0).sum((1, 2)))


def test_one_number_a_row_drops_the_axis(target):
    per_row = np.array([[1.0], [2.0], [3.0], [4.0]])
    found = target("learnt_temperature", [X, per_row])
    assert_allclose(found[0], per_row[:, 0] * special.logsumexp(X / per_row, -1))
    assert found[2].shape == per_row.shape
    assert target("softmax", [X[..., :1]])[0].shape == (3, 4, 1)
    assert target("logsumexp", [X[..., :1]])[0].shape == (3, 4)


@pytest.mark.parametrize("label", [5, -1, 2**40, [0, 1, 2, 5]])
def test_a_label_out_of_range_is_an_error(target, label):
    with pytest.raises(IndexError, match="out of range for rows of length 5"):
        target("softmax_cross_entropy", [X[0]], label)


def test_misfit_arguments_are_named(target):
    with pytest.raises(TypeError, match="label indexes a row"):
        target("softmax_cross_entropy", [X[0]], [0.5, 1, 1, 1])
    with pytest.raises(ValueError, match=r"label \(4, 5\)"):
        target("softmax_cross_entropy", [X[0]], np.zeros((4, 5), int))
    with pytest.raises(ValueError, match=r"weight \(4,\)"):
        target("rms_norm", [X, np.ones(4)])
    with pytest.raises(ValueError, match="axis 3 is out of bounds"):
        target("softmax", [X], axis=3)
    with pytest.raises(ValueError, match="outside"):
        target("l2_normalize", [X], eps=-1.0)


@pytest.mark.parametrize("module", ["", ".numpy_ops"])
def test_arrays_give_arrays(rows, module):
    ops = import_module(rows.__name__ + module)
    assert ops.softmax([1, 1]).dtype == np.float64
    assert ops.softmax(X.astype("float16")).dtype == np.float16
    assert ops.softmax_cross_entropy(X.astype("float32"), np.uint8(1)).dtype == np.float32
    assert isinstance(ops.logsumexp([1.0, 2.0]), np.float64)
    assert_allclose(ops.tempered(X, T=np.full((4, 1), 0.5)), ops.tempered(X))
    assert inspect.signature(ops.softmax).parameters["axis"].default == -1
    assert pickle.loads(pickle.dumps(ops.softmax)) is ops.softmax
    with pytest.raises(ValueError, match="one number a row"):
        ops.tempered(X, T=np.ones(5))
    with pytest.raises(TypeError, match="row-wise"):
        ops.softmax.derivative("x")


def test_a_label_is_read_when_the_op_is_called(rows):
    z, label = Tensor([[0.0, 0.0]]), np.array([0])
    z.attach_grad()
    with autograd.record():
        loss = rows.softmax_cross_entropy(z, label) + rows.softmax_cross_entropy(z, Tensor([0]))
    label[0] = 1
    loss.backward()
    assert_array_equal(z.grad.numpy(), [[-1, 1]])


@pytest.mark.parametrize("length", [1, 31, 64, 1100])
def test_strided_and_broadcast_arguments(rows, length):
    x = RANDOM.normal(size=(length * 2, 6, 3)).T[::-1, ::2, ::-2]
    weight, bias = RANDOM.normal(size=(3, 1, length)), RANDOM.normal(size=(3, 1))
    results = [rows.layer_norm.on_backend(b)(x, weight, bias) for b in ("c", "numpy")]
    assert_allclose(*results, atol=1e-13)


def gradients_of_layer_norm(rows, x):
    weight = np.linspace(1, 2, x.shape[-1], dtype=x.dtype)
    return func.vjp(rows.layer_norm.on_backend("c"), x, weight, weight)[1](x)


def test_results_do_not_depend_on_the_threads(rows):
    x, results = RANDOM.normal(size=(5000, 200)).astype("float32"), []
    try:
        for threads in (1, 2, 5):
            native.set_num_threads(threads)
            results.append(b"".join(grad.tobytes() for grad in gradients_of_layer_norm(rows, x)))
    finally:
        native.set_num_threads(usable_cpus())
    assert len(set(results)) == 1
    assert_allclose(gradients_of_layer_norm(rows, x)[2], x.sum(0, float), atol=1e-4)


def test_a_shared_gradient_takes_no_array_of_the_batch(rows):
    x, weight = Tensor(RANDOM.normal(size=(2000, 512))), Tensor(np.ones(512))
    weight.attach_grad()
    with autograd.record():
        y = rows.rms_norm.on_backend("c")(x, weight)
    tracemalloc.start()
    try:
        autograd.grad(y, weight, x)
        assert tracemalloc.get_traced_memory()[1] < x.size * 8 / 4
    finally:
        tracemalloc.stop()
