import numpy as np
import pytest
from gen_ops import autograd, func, ops
from gen_ops.testing import check_grad
from numpy.testing import assert_allclose

X = np.array([0.3, -1.2])


class Sigmoid(autograd.Function):
    def forward(self, x):
        y = 1 / (1 + ops.exp(-x))
        self.save_for_backward(y)
        return y

    def backward(self, y_grad):
        [y] = self.saved_tensors
        return y_grad * y * (1 - y)


class Polar(autograd.Function):
    @staticmethod
    def forward(ctx, radius, angle, turns):
        ctx.angle, ctx.turns = angle, turns
        ctx.xy = radius * np.cos(turns * angle), radius * np.sin(turns * angle)
        return ctx.xy

    @staticmethod
    def backward(ctx, x_grad, y_grad):
        (x, y), angle = ctx.xy, ctx.turns * ctx.angle
        radius_grad = x_grad * np.cos(angle) + y_grad * np.sin(angle)
        return radius_grad, ctx.turns * (y_grad * x - x_grad * y), None


class InNumpy(autograd.Function):
    def forward(self, x):
        self.x = x.numpy()
        return np.sin(self.x)

    def backward(self, y_grad):
        return y_grad.numpy() * np.cos(self.x)


class SavesAnArray(InNumpy):
    def backward(self, y_grad):
        return y_grad * np.cos(self.x)


class SavesItsSlope(autograd.Function):
    def forward(self, x):
        self.slope = ops.cos(x)
        return ops.sin(x)

    def backward(self, y_grad):
        return y_grad * self.slope


def test_a_rule_on_saved_outputs_holds_at_every_order_and_an_instance_can_be_reused():
    sigmoid = Sigmoid()
    check_grad(lambda x: sigmoid(sigmoid(x)), [X], order=3)


def test_several_outputs_a_broadcast_input_and_an_option():
    check_grad(lambda radius, angle: Polar.apply(radius, angle, 2), [1.5, X], order=2)


@pytest.mark.parametrize("function", [InNumpy, SavesAnArray, SavesItsSlope])
def test_a_first_order_rule_raises_at_the_second(function):
    assert_allclose(func.grad(function.apply)(0.5), np.cos(0.5))
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        func.hessian(function.apply)(0.5)


@pytest.mark.parametrize(
    ("shares", "message"), [((), "returned 0 gradients"), (np.ones(3), r"shape \(3,\)")]
)
def test_a_malformed_gradient_is_named(shares, message):
    class Malformed(Sigmoid):
        def backward(self, y_grad):
            return shares

    with pytest.raises(ValueError, match=message):
        func.jacobian(Malformed.apply)(X)


def test_a_tensor_that_could_get_no_gradient_is_refused():
    with pytest.raises(TypeError, match="positional"):
        func.grad(lambda x: Sigmoid.apply(x=x))(1.0)
