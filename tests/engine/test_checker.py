import numpy as np
import pytest
from gen_ops import autograd, ops
from gen_ops.testing import GradientError, check_grad

X = np.array([0.3, -1.2, 2.0])


def with_rule(value, rule):
    class Planted(autograd.Function):
        def forward(self, x):
            self.x = x
            return value(x)

        def backward(self, y_grad):
            return rule(y_grad, self.x)

    return Planted.apply


cos_with_wrong_sign = with_rule(ops.cos, lambda g, x: g * ops.sin(x))
FAULTS = {
    "wrong sign at order 2": (lambda g, x: g * cos_with_wrong_sign(x), "order 2, input 0"),
    "squared head gradient": (lambda g, x: g * g * ops.cos(x), "order 1, input 0"),
    "missing head gradient": (lambda g, x: ops.cos(x), "order 1, input 0"),
    "no gradient for the head": (lambda g, x: g.detach() * ops.cos(x), "order 2, input g1.* head"),
}


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_rejected_and_placed(fault, dtype):
    rule, place = FAULTS[fault]
    with pytest.raises(GradientError, match=rf"{place}.*, element \(0,\): .* gives .* give "):
        check_grad(with_rule(ops.sin, rule), [X.astype(dtype)])


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_a_small_value_has_no_absolute_tolerance_to_hide_behind(dtype):
    f = with_rule(lambda x: 1 + 2.2e-4 * x, lambda g, x: g * 4.8e-5)
    with pytest.raises(GradientError):
        check_grad(f, [X.astype(dtype)], order=1)


def test_a_large_output_does_not_excuse_a_small_one():
    f = with_rule(ops.exp, lambda g, x: g * ops.exp(x) * np.array([1, 1 + 1e-6]))
    with pytest.raises(GradientError, match=r"element \(1,\)"):
        check_grad(f, [np.array([40.0, -40.0])], order=1)


def test_the_tolerance_is_1e_9_unless_given():
    f = with_rule(ops.sin, lambda g, x: g * ops.cos(x) * (1 + 4e-9))
    with pytest.raises(GradientError):
        check_grad(f, [X])
    check_grad(f, [X], max_relative_error=1e-8)


def test_a_fault_of_the_narrow_dtype_alone_is_found():
    f = with_rule(ops.sin, lambda g, x: g * ops.cos(x) * (1.01 if x.dtype == "float32" else 1))
    with pytest.raises(GradientError):
        check_grad(f, [X.astype("float32")])


def softmax(x):
    return ops.exp(x) / ops.exp(x).sum()


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("f", [ops.tanh, softmax, lambda x: softmax(x).sum(), lambda x: x @ x * x])
def test_a_correct_rule_is_accepted(f, dtype):
    check_grad(f, [X.astype(dtype)])


@pytest.mark.parametrize(
    ("f", "at"),
    [
        (ops.log, [1e-12, 1e12]),
        (ops.sin, [0, 1e-9, np.pi / 2, 1e4]),
        (ops.tanh, [-30, 20]),
        (ops.abs, [1e-4]),
        (ops.arcsin, [0.9999]),
        (lambda x: np.stack([1 - ops.exp(x), ops.exp(x)]), [-40]),
        (lambda x: ops.exp(-((1000 * x) ** 2)), [1e-3]),
        (lambda x: ops.sin(x).astype("float32"), X),
        (lambda x: np.where(x > 0, ops.log(x), -np.inf), X),
    ],
)
def test_awkward_scales_are_accepted(f, at):
    check_grad(f, [np.array(at)], order=3)


def test_positions_choose_what_is_differentiated():
    def f(x, frozen, index):
        return (x * frozen.detach())[index]

    inputs = [X, X + 1, np.array([0, 0, 2])]
    check_grad(f, inputs, no_grad_set={1, 2})
    check_grad(f, inputs, inputs_to_check=[0])
    with pytest.raises(GradientError, match="input 1"):
        check_grad(f, inputs, no_grad_set={2})


@pytest.mark.parametrize(
    ("f", "message"), [(ops.log, "NaN"), (lambda x: x * 0 + (x > -1), "settle")]
)
def test_what_cannot_be_checked_does_not_pass(f, message):
    with pytest.raises(GradientError, match=message):
        check_grad(f, [-1.0])


@pytest.mark.parametrize(
    "options",
    [
        {"order": 0},
        {"no_grad_set": {0}},
        {"inputs_to_check": ["x"]},
        {"inputs_to_check": [0], "no_grad_set": [0]},
        {"max_relative_error": np.nan},
    ],
)
def test_options_that_would_check_nothing_are_refused(options):
    with pytest.raises(ValueError):
        check_grad(ops.sin, [X], **options)
