"""Inputs that break other tools, each with its right value."""

import math

import numpy as np
import pytest
from gen_ops import Tensor, autograd

OPS = '''
[library]
targets = ["engine", "c"]

[ops.guarded_root]
expr = "sqrt(x) if x > 0 else x"
[ops.guarded_pole]
expr = "1/x + sin(1/x) if x > 0 else 0"
order = 1
[ops.fourth]
expr = "x**4"
[ops.power]
inputs = ["x", "y"]
expr = "x**y"
[ops.sinc]
expr = "sin(pi*x)/(pi*x)"
[ops.sinc4]
expr = "sin(pi*x)/(pi*x)"
order = 4
[ops.patched_sinc]
expr = "1 if x == 0 else sin(x)/x"
[ops.snake]
inputs = ["x", "a"]
expr = "x + sin(a*x)**2/a"
order = 1
[ops.softplus]
expr = "max(x, 0) + log1p(exp(-abs(x)))"
[ops.softplus_by_if]
expr = "(x if x > 0 else 0) + log1p(exp(-abs(x)))"
[ops.tanh]
expr = "tanh(x)"
[ops.expm1]
expr = "exp(x) - 1"
[ops.gelu]
expr = "x*(1 + erf(x/sqrt(2)))/2"
[ops.logaddexp]
inputs = ["x", "y"]
expr = "log(exp(x) + exp(y))"
[ops.logistic_loss]
inputs = ["f"]
data = ["y"]
domain = { y = "{0, 1}" }
expr = """
p = 1 / (1 + exp(-f))
-y*log(p) - (1 - y)*log(1 - p)
"""
[ops.focal]
inputs = ["f"]
data = ["y"]
params = { alpha = 0.25, gamma = 2.0 }
domain = { y = "{0, 1}", alpha = "(0, 1)", gamma = "[0, inf)" }
expr = """
p = 1 / (1 + exp(-f))
pt = y*p + (1 - y)*(1 - p)
-(alpha*y + (1 - alpha)*(1 - y)) * (1 - pt)**gamma * log(pt)
"""
[ops.hypot]
inputs = ["x", "y"]
expr = "sqrt(x**2 + y**2)"
[ops.asinh]
expr = "asinh(x)"
[ops.divide]
inputs = ["x", "y"]
expr = "x/y"
[ops.atan2]
inputs = ["a", "b"]
expr = "atan2(a, b)"
[ops.shifted]
expr = "exp(x - 800.0)"
[ops.scaled]
expr = "0.30000000000000004*x"
[ops.log10]
expr = "log(x)/log(10)"
[ops.square]
expr = "x**2"
[ops.greek]
inputs = ["x", "gamma", "beta", "E"]
expr = "gamma*x + beta*E"
order = 1
[ops.clashes]
inputs = ["x0", "t", "g", "int", "np"]
expr = "x0*t + g*int - np"
order = 1
[ops.chirp]
expr = "sin(10*(x + 5)**4)"
[ops.cos_of_root]
expr = "cos(sqrt(x))"
[ops.root_of_relu]
expr = "sqrt(max(x, 0))"
[ops.entropy]
expr = "x*log(x)"
[ops.log_of_expm1]
expr = "log(exp(x) - 1)"
[ops.box_cox]
params = { lam = 0.5 }
domain = { x = "(0, inf)" }
expr = "(x**lam - 1)/lam"
[ops.half_line]
domain = { x = "(0, inf)" }
expr = "log(1 + exp(x))"
[ops.kinks]
inputs = ["x", "y"]
expr = "abs(x) + max(x, y) + 4*clip(y, 0, 1)"
order = 1
'''

f16, f32, f64, inf, nan = np.float16, np.float32, np.float64, math.inf, math.nan
CASES = [
    ("guarded_root", f64, [-1], "x", 1),
    ("guarded_pole", f64, [0], "", 0),
    ("fourth", f64, [0], "x x x x", 24),
    ("fourth", f64, [0], "x x x x x", 0),
    ("power", f64, [23, 0], "x y", 1 / 23),
    ("power", f64, [23, 0], "y x", 1 / 23),
    ("power", f64, [0, 2], "x", 0),
    ("power", f64, [0, 2], "y", 0),
    ("power", f64, [-2, 3], "x x", -12),
    ("sinc", f64, [0], "", 1),
    ("sinc", f64, [0], "x", 0),
    ("sinc", f64, [0], "x x", -(math.pi**2) / 3),
    ("sinc", f64, [0], "x x x x", nan),
    ("sinc4", f64, [0], "x x x x", math.pi**4 / 5),
    ("sinc", f32, [1e-6], "x", -3.2898681e-6),
    ("sinc", f64, [-inf], "", 0),
    ("patched_sinc", f64, [0], "x x", -1 / 3),
    ("snake", f64, [2, 0], "", 2),
    ("snake", f64, [2, 0], "a", 4),
    ("softplus", f64, [0], "x", 0.5),
    ("softplus", f64, [0], "x x", 0.25),
    ("softplus_by_if", f64, [0], "x", 0.5),
    ("softplus_by_if", f64, [0], "x x", 0.25),
    ("tanh", f64, [20], "x", 1.6993417021166356e-17),
    ("tanh", f64, [nan], "x x", nan),
    ("expm1", f64, [-40], "x", 4.248354255291589e-18),
    ("gelu", f32, [-6], "", -5.9195259e-9),
    ("gelu", f64, [-inf], "x", 0),
    ("gelu", f64, [inf], "x", 1),
    ("logaddexp", f64, [0, 800], "", 800),
    ("logaddexp", f64, [0, 800], "x x", 0),
    ("logaddexp", f64, [-inf, 2], "x", 0),
    ("logaddexp", f64, [-inf, 2], "y", 1),
    ("logaddexp", f64, [-inf, -inf], "", -inf),
    ("logistic_loss", f64, [1e4, 0], "", 1e4),
    ("logistic_loss", f64, [1e4, 0], "f", 1),
    ("logistic_loss", f64, [1e4, 0], "f f", 0),
    ("logistic_loss", f64, [1, 0.9], "", nan),
    ("focal", f64, [-1e30, 1], "", 2.5e29),
    ("focal", f64, [-1e30, 1], "f", -0.25),
    ("hypot", f32, [3e30, 4e30], "", 5e30),
    ("hypot", f32, [3e30, 4e30], "x", 0.6),
    ("hypot", f64, [0, 0], "x", 0),
    ("asinh", f32, [1e22], "x", 1e-22),
    ("divide", f32, [1e-30, 1e-30], "y", -1e30),
    ("atan2", f16, [2e-3, 2e-3], "a", 249.9),
    ("shifted", f64, [800], "", 1),
    ("log10", f32, [2], "x", 0.5 / math.log(10)),
    ("log10", f64, [-1], "x", nan),
    ("square", f64, [3], "x x", 2),
    ("square", f64, [nan], "x x", nan),
    ("greek", f64, [2, 3, 5, 7], "", 41),
    ("greek", f64, [2, 3, 5, 7], "E", 5),
    ("clashes", f64, [2, 3, 5, 7, 11], "int", 5),
    ("chirp", f64, [-4], "x", 40 * math.cos(10)),
    ("cos_of_root", f64, [0], "x", -0.5),
    ("root_of_relu", f64, [-1], "x", 0),
    ("root_of_relu", f64, [-1], "x x x", 0),
    ("entropy", f64, [0], "", 0),
    ("log_of_expm1", f64, [-1e-30], "", nan),
    ("log_of_expm1", f64, [-1e-30], "x", nan),
    ("half_line", f64, [-800], "", 0),
    ("kinks", f64, [0, 0], "x", 0.5),
    ("kinks", f64, [1, 1], "y", 0.5),
]


@pytest.fixture(params=["c", "numpy"])
def op(request, generate):
    return lambda name: getattr(generate(OPS), name).on_backend(request.param)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "dtype", "point", "wrt", "right"), CASES)
def test_right_value_through_the_engine(op, name, dtype, point, wrt, right):
    function = op(name)
    arrays = [np.full(3, x, dtype) for x in point]
    inputs = dict(zip(function.inputs, map(Tensor, arrays), strict=False))
    for tensor in inputs.values():
        tensor.attach_grad()
    with autograd.record():
        result = function(*inputs.values(), *arrays[len(inputs) :])
        for variable in wrt.split():
            [result] = autograd.grad(result, inputs[variable], create_graph=True)
    assert (result.dtype, result.shape) == (dtype, (3,))
    rtol = {f16: 1e-3, f32: 5e-6, f64: 1e-14}[dtype]
    np.testing.assert_allclose(result.numpy().astype(f64), right, rtol=rtol, atol=0)


def test_a_decimal_literal_is_that_same_double(op):
    assert op("scaled")(1.0) == 0.30000000000000004


def test_a_limit_in_a_param(op):
    np.testing.assert_allclose(op("box_cox")(3.0, lam=0.0), math.log(3), rtol=1e-15)
    np.testing.assert_allclose(op("box_cox").derivative("x")(4.0, lam=0.0), 0.25, rtol=1e-15)
