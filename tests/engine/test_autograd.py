import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from gen_ops import Tensor, autograd, ops
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("error")


def attached(values, **options):
    tensor = Tensor(values)
    tensor.attach_grad(**options)
    return tensor


def derivatives(f, at, order):
    x, found = attached(at), []
    with autograd.record():
        y = f(x)
        for _ in range(order):
            [y] = autograd.grad(y, x, create_graph=True)
            found.append(y.numpy())
    return found


def test_the_head_gradient_has_a_gradient():
    x, y_grad = attached([2.0]), attached([0.5])
    with autograd.record():
        y = ops.log(x)
        [x_grad] = autograd.grad(
            heads=y, variables=x, head_grads=y_grad, create_graph=True, retain_graph=True
        )
    x_grad.backward(Tensor([0.6]))
    assert_allclose(x.grad.numpy(), [-0.075])
    assert_allclose(y_grad.grad.numpy(), [0.3])


def test_fifth_derivative_of_tanh():
    t = np.tanh(0.7)
    expected = 8 * (1 - t**2) * (15 * t**4 - 15 * t**2 + 2)
    assert_allclose(derivatives(ops.tanh, 0.7, 5)[-1], expected, rtol=1e-12)


def test_a_gradient_has_the_shape_and_dtype_of_its_variable():
    x, w = attached(np.float32([2.0])), attached(np.ones((5, 4)))
    with autograd.record():
        y = x * w
    y.backward()
    assert (x.grad.shape, x.grad.dtype, x.grad.item()) == ((1,), np.float32, 20)
    assert_array_equal(w.grad, np.full((5, 4), 2.0))


def test_repeated_indices_add_up():
    assert_array_equal(derivatives(lambda x: x[[0, 0]].sum(), [1.0, 1.0], 1), [[2, 0]])


def test_a_constant_gradient_has_zero_derivatives():
    assert_array_equal(derivatives(lambda x: 2 * x, 3.0, 3), [2, 0, 0])


def test_backward_from_a_constant_gradient_overwrites_the_old_one():
    x = attached(3.0)
    with autograd.record():
        y = 2 * x
    y.backward(create_graph=True)
    x.grad.backward()
    assert x.grad.item() == 0


def test_a_recorded_head_that_ignores_a_variable_gives_zeros():
    x, w = attached([1.0, 2.0]), attached(1.0)
    with autograd.record():
        heads = [w * 2, Tensor(1.0) * 2]
    for head in heads:
        assert_array_equal(autograd.grad(head, x)[0], [0, 0])


@pytest.mark.parametrize(
    "unselected",
    [
        lambda x: ops.sqrt(ops.sqrt(x)),
        lambda x: x * ops.log(x),
        lambda x: x * (1 / (x + 1)),
        lambda x: (ops.log(x)[:, None] @ x[None, :])[0],
        lambda x: ops.log(x).max(),
    ],
)
def test_an_unselected_branch_leaks_nothing(unselected):
    found = derivatives(lambda x: np.where(x > 0, unselected(x), 0), [-1.0], 3)
    assert_array_equal(found, np.zeros((3, 1)))


def test_a_masked_row_of_nan_does_not_reach_the_weights():
    rows = np.array([[1.0, 2.0], [np.nan, np.inf]])
    [slope] = derivatives(lambda w: np.where([True, False], rows @ w, 0), [1.0, 1.0], 1)
    assert_array_equal(slope, [1, 2])


def test_grad_leaves_the_grad_attribute_alone():
    x = attached(3.0)
    with autograd.record():
        y = x * x
    assert autograd.grad(y, [x, y]) == [6, 1]
    assert x.grad.item() == 0


def test_several_heads_with_their_own_head_gradients():
    x = attached([1.0, 2.0])
    with autograd.record():
        square = x * x
        heads = [square, square.sum(), square]
    autograd.backward(heads, [np.array([1.0, 10.0]), 100, None])
    assert_array_equal(x.grad, [204, 444])


@pytest.mark.parametrize(("grad_req", "expected"), [("write", 6), ("add", 12)])
def test_grad_req(grad_req, expected):
    x = attached(3.0, grad_req=grad_req)
    for _ in range(2):
        with autograd.record():
            y = x * x
        y.backward()
    assert x.grad.item() == expected
    x.zero_grad()
    assert x.grad.item() == 0


def test_an_attached_intermediate_keeps_its_gradient_and_passes_it_on():
    x = attached(3.0)
    with autograd.record():
        middle = 2 * x
        middle.attach_grad()
        y = middle * middle
    y.backward()
    assert (middle.grad.item(), x.grad.item()) == (12, 24)


def test_pause_and_detach_freeze_a_factor():
    def paused(x):
        with autograd.pause():
            frozen = x * 1
        return frozen * x

    assert derivatives(paused, 3.0, 1) == derivatives(lambda x: x.detach() * x, 3.0, 1) == [3]


def test_recording_belongs_to_one_thread():
    seen = []
    with autograd.record():
        thread = threading.Thread(target=lambda: seen.append(autograd.is_recording()))
        thread.start()
        thread.join()
        assert autograd.is_recording()
    assert seen == [False]


class TestChangesAfterRecording:
    @pytest.mark.parametrize("square", [lambda x: x**2, lambda x: x * x, lambda x: x @ x])
    def test_to_the_tensor_or_its_source(self, square):
        source = np.array([3.0])
        x = attached(source)
        with autograd.record():
            y = square(x)
        source[0] = 4
        x[0] = 5
        x += 1
        y.backward()
        assert (x.item(), x.grad.item()) == (6, 6)

    @pytest.mark.parametrize(
        "f", [lambda x, a: x * a, lambda x, a: a @ x, lambda x, a: ops.divide(x, a) * 9]
    )
    def test_to_an_array_operand(self, f):
        x, array = attached([1.0]), np.array([3.0])
        with autograd.record():
            y = f(x, array)
        array[0] = 5
        y.backward()
        assert x.grad.item() == 3

    def test_to_an_index_a_mask_or_a_head_gradient(self):
        x, index, mask = attached([1.0, 2.0]), [0, 0], np.array([True, False])
        head_grad = np.array([1.0, 1.0])
        with autograd.record():
            picked, shifted = np.where(mask, x[index], 0), x + 1
        index[0], mask[1] = 1, True
        assert_array_equal(autograd.grad(picked, x)[0], [1, 0])
        shifted.backward(head_grad)
        head_grad[0] = 7
        assert_array_equal(x.grad, [1, 1])


class TestMisuse:
    def test_a_second_backward(self):
        x = attached(1.0)
        with autograd.record():
            y = ops.sin(x)
        y.backward(retain_graph=True)
        y.backward()
        with pytest.raises(RuntimeError, match="retain_graph=True"):
            y.backward()

    def test_a_head_gradient_of_the_wrong_shape(self):
        x = attached([1.0, 2.0])
        with autograd.record():
            y = x * 2
        with pytest.raises(ValueError, match=r"\(1,\) but its head has shape \(2,\)"):
            y.backward(Tensor([1.0]))
        with pytest.raises(ValueError, match="2 heads and 1 head gradients"):
            autograd.grad([y, y], x, [None])

    def test_a_variable_that_was_not_attached_or_attached_too_late(self):
        x, w = Tensor(1.0), attached(1.0)
        with autograd.record():
            y = x * w
        with pytest.raises(RuntimeError, match="call attach_grad"):
            autograd.grad(y, x)
        x.attach_grad()
        with pytest.raises(RuntimeError, match="attach it first"):
            autograd.grad(y, x)

    def test_a_head_computed_outside_record(self):
        y = attached(1.0) * 2
        with autograd.record():
            z = y * 2
        for head in (y, z):
            with pytest.raises(RuntimeError, match=r"autograd\.record"):
                head.backward()

    def test_a_gradient_made_without_create_graph(self):
        x = attached(1.0)
        with autograd.record():
            [x_grad] = autograd.grad(ops.sin(x), x)
            penalty = (x_grad**2).sum()
        for head in (x_grad, penalty):
            with pytest.raises(RuntimeError, match="create_graph=True"):
                autograd.grad(head, x)


class TestResources:
    def test_a_long_chain_differentiates_and_is_freed(self):
        x = attached(1.0)
        with autograd.record():
            y = x
            for _ in range(100_000):
                y = y + 1
        y.backward(retain_graph=True)
        del y
        assert x.grad.item() == 1

    def test_memory_returns_without_the_cycle_collector(self):
        x = attached(np.ones(3))
        gc.disable()
        try:
            with autograd.record():
                inner = ops.exp(x)
                y = ops.sin(inner) * inner
            [x_grad] = autograd.grad(y, x, create_graph=True)
            y.backward(create_graph=True)
            arrays = [weakref.ref(t.numpy().base) for t in (x, inner, y, x_grad, x.grad)]
            del x, inner, y, x_grad
            assert [array() for array in arrays] == [None] * 5
        finally:
            gc.enable()

    def test_saved_arrays_are_released_as_the_walk_passes(self):
        class Probe(autograd.Function):
            def forward(self, x):
                return x

            def backward(self, grad):
                alive.append(saved() is not None)
                return grad

        alive, x = [], attached(np.ones(3))
        with autograd.record():
            inner = ops.exp(Probe.apply(x))
            y, saved = ops.sin(inner), weakref.ref(inner.numpy().base)
        del inner
        y.backward()
        assert alive == [False]

    def test_a_gradient_nobody_asked_for_is_not_computed(self):
        class Unwanted(autograd.Function):
            def forward(self, x):
                return x

        x, w = attached(2.0), attached(3.0)
        with autograd.record():
            y = x * Unwanted.apply(w)
        assert autograd.grad(y, x)[0].item() == 3

    def test_a_double_backward_allocates_only_its_results(self):
        op = ops.mish.on_backend("c")
        size = 1 << 16
        x, y_grad, head = attached(np.ones(size)), attached(np.ones(size)), np.ones(size)
        derivatives(op, 1.0, 2)
        tracemalloc.start()
        with autograd.record():
            y = op(x)
        [x_grad] = autograd.grad(y, x, y_grad, create_graph=True)
        x_grad.backward(head)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 4.5 * head.nbytes  # y, x_grad, x.grad and y_grad.grad


def test_backward_makes_its_results_in_a_fixed_order():
    leaves = [Tensor(1.0) for _ in range(50)]
    for leaf in leaves:
        leaf.attach_grad()
    with autograd.record():
        total = sum(leaves[1:], leaves[0])
    total.backward(create_graph=True)
    serials = [leaf.grad._node.serial for leaf in leaves]
    assert serials == sorted(serials)
