"""Steps that overflow or underflow on the way to a finite result, and params far from default."""

import importlib

import numpy as np
import pytest
from gen_ops import func, ops

OPS = """
[library]
targets = ["engine", "numpy", "c", "torch", "jax"]
order = 1

[ops.product]
inputs = ["a", "b"]
data = ["c"]
expr = "a*b*b/c"

[ops.decay]
inputs = ["a"]
data = ["b", "c"]
expr = "exp(a)*b*c"

[ops.squared]
inputs = ["x", "z"]
data = ["y"]
domain = { x = "(0, inf)", z = "(0, inf)" }
expr = "(z*x*y)**2"

[ops.positive]
inputs = ["a", "b", "c"]
domain = { a = "(0, inf)", b = "(0, inf)" }
expr = "log(a + b)*c*c/b"

[ops.van_leer]
inputs = ["a", "b"]
expr = "2*a*b/(a + b) if a*b > 0 else 0"

[ops.larger]
inputs = ["a", "b"]
expr = "a if a*a > b*b else b"

[ops.rectified]
inputs = ["a", "b"]
expr = "max(a*b, 0)"

[ops.shared_exponential]
inputs = ["x"]
data = ["y", "z"]
expr = "z*softplus(x)/expm1(y)"

[ops.charbonnier]
inputs = ["f"]
data = ["y"]
params = { c = 1.0, a = 0.45 }
domain = { c = "(0, inf)", a = "(0, 2)" }
expr = "((f - y)**2 + c**2)**a"

[ops.k3_divergence]
inputs = ["logp"]
data = ["reference"]
expr = "exp(reference - logp) - (reference - logp) - 1"

[ops.barrier]
params = { w = 0.1 }
domain = { x = "[0, inf)" }
expr = "x - w*log(x)"

[ops.scaled_product]
inputs = ["f"]
data = ["y"]
params = { eps = 1e-6 }
expr = "(f*y/eps)/sigmoid(softplus(y))"

[ops.one_variable]
expr = "asinh(x*exp(x))"

[ops.blurred_domain]
domain = { x = "(0, inf)" }
expr = "log(cosh(x)*sinh(x) - x)"

[ops.log_cosh]
inputs = ["f"]
data = ["y"]
expr = "log(cosh(f - y))"
order = 2

[ops.p_norm]
inputs = ["x", "p"]
expr = "sum(abs(x)**p)**(1/p)"

[ops.relative_entropy]
inputs = ["w", "r"]
expr = "sum(w*(log(w) - r))"

[ops.projection]
inputs = ["a", "b"]
expr = "sum(a*b)/sqrt(sum(b**2))"

[ops.minmod]
inputs = ["a", "b"]
expr = "sum((a if abs(a) < abs(b) else b) if a*b > 0 else 0)"

[ops.kinks]
inputs = ["a"]
data = ["b"]
expr = "sum(max(a*b, 0) + 4*min(0, -a*b) + 16*abs(a*b))"

[ops.norms]
inputs = ["x", "y"]
expr = "sqrt(max(sum(x**2)*sum(y**2), 0))"
"""


@pytest.fixture(scope="module")
def package(generate):
    return generate(OPS)


@pytest.fixture(params=["c", "numpy", "torch", "jax"])
def call(request, package):
    """Calls an op of one target. A tracer makes the frameworks run their own operations."""
    target = request.param
    if target == "c":
        return lambda name, *arrays: getattr(package, name)(*arrays)
    library = pytest.importorskip(target)
    module = importlib.import_module(f"{package.__name__}.{target}_ops")

    def call(name, *arrays):
        op = getattr(module, name)
        if target == "torch":
            return op(*map(library.tensor, arrays)).numpy()
        if target == "jax":
            with library.enable_x64(arrays[0].dtype == np.float64):
                return np.asarray(library.jit(op)(*arrays))
        return op(*arrays)

    return call


@pytest.mark.parametrize(("dtype", "big"), [("f4", 2.0**100), ("f8", 2.0**900)])
def test_a_product_keeps_its_range(call, dtype, big):
    rows = [(3 / big, big, big), (big, 1 / big, 1 / big), (0, big, 1), (2, 3, 6), (big, big, 1)]
    assert call("product", *np.array(rows, dtype).T).tolist() == [3, 1, 0, 3, np.inf]


@pytest.mark.parametrize(("dtype", "power"), [("f4", 100), ("f8", 900)])
def test_an_exponential_keeps_its_range(call, dtype, power):
    sign = np.array([1, -1], dtype)
    a, factor = sign * power * 1.25, 2.0 ** (-sign * power)
    exact = (np.exp(a.astype("f8") / 2) * factor) ** 2
    np.testing.assert_allclose(call("decay", a, factor, factor), exact, 16 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "small"), [("f4", 2.0**-90), ("f8", 2.0**-900)])
def test_a_condition_on_a_product_keeps_its_range(call, dtype, small):
    a, b = np.array([[1, -1, 1, 0], [3, -3, -3, 3]], dtype)
    assert (call("van_leer", a * small, b * small) / small).tolist() == [1.5, -1.5, 0, 0]
    for scale in (small, 1 / small):
        assert (call("larger", b * scale, a * scale) / scale).tolist() == b.tolist()


@pytest.mark.parametrize(("dtype", "small"), [("f4", 2.0**-90), ("f8", 2.0**-900)])
def test_a_slope_takes_the_side_of_a_kink_that_an_underflow_hides(package, dtype, small):
    a, b = np.array([[1, -1], [3, 3]], dtype) * small
    np.testing.assert_allclose(package.van_leer.derivative("a")(a, b), [1.125, 0], 1e-6)
    assert package.rectified.derivative("a")(a, b).tolist() == [3 * small, 0]


@pytest.mark.parametrize(("dtype", "small"), [("f4", 2.0**-90), ("f8", 2.0**-900)])
def test_a_row_compares_a_product_with_zero_by_its_signs(call, package, dtype, small):
    a, b = np.array([[1, -4, 1, 0], [3, -3, -3, 3]], dtype) * small
    assert call("minmod", a, b) == -2 * small
    slopes = func.grad(package.kinks)(a, b)
    assert (np.asarray(slopes) / b).tolist() == [13, 13, -16, -1.5]


def test_a_vast_exponential_leaves_the_other_factors_whole(call):
    rows = [(-21940.3, -6e35, -82526.25), (-4.2e11, -1.5e29, 0.4), (50, -1e200, 3)]
    assert call("shared_exponential", *np.array(rows).T).tolist() == pytest.approx([0, 0, -150])


def test_a_slope_that_overflows_keeps_its_sign(package):
    assert package.k3_divergence.derivative("logp")(1.66448e-79, 3.5597e118) == -np.inf


def test_a_power_of_a_sum_of_squares_keeps_its_digits(call):
    f = np.array([1e160, 3e250, -1e308])
    np.testing.assert_allclose(call("charbonnier", f, np.ones(3)), abs(f) ** 0.9, 2e-15)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_weight_of_zero_hides_a_pole(package, dtype):
    x = np.zeros(1, dtype)
    assert (package.barrier(x, w=0), package.barrier.derivative("x")(x, w=0)) == (0, 1)
    assert package.scaled_product(x, x, eps=0) == 0


def single(*values):
    return [np.float32(value) for value in values]


def test_a_curvature_outlives_the_underflow_of_its_steps(package):
    got = package.log_cosh.derivative("f", "f")(*single(-52.035397, -22.312944))
    assert got == pytest.approx(6.10191e-26, rel=1e-5, abs=0)


def test_an_underflow_is_seen_where_its_bound_overflows(package):
    x, z, y = single(1.2257455e18, 3.0058636e-23, 1.1698527e18)
    assert package.squared.derivative("x")(x, z, y) == pytest.approx(3031316200, rel=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_one_variable_keeps_its_range(call, dtype):
    x = np.array([200, 1e3, 1e5, 1e30], dtype)
    np.testing.assert_allclose(call("one_variable", x), x + np.log(2 * x), 16 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_does_not_put_a_point_outside_the_domain(call, dtype):
    x = np.geomspace(1e-30, 1e-9, 300, dtype=dtype)
    np.testing.assert_allclose(call("blurred_domain", x), 3 * np.log(x) + np.log(2 / 3), 1e-6)


def test_a_compiled_slow_path_leaves_a_nan_outside_the_domain(package, monkeypatch):
    torch = pytest.importorskip("torch")
    module = importlib.import_module(f"{package.__name__}.torch_ops")
    monkeypatch.setattr(module, "_library", lambda name: None)
    a, b, c = torch.tensor([[-3.0, 1.0], [1.0, 1e30], [1.0, 1e30]])
    compiled = torch.compile(lambda a: module.positive(a, b, c), backend="aot_eager")
    [slope] = torch.autograd.grad(compiled(a.requires_grad_()).sum(), a)
    assert slope.tolist() == pytest.approx([np.nan, 1], nan_ok=True)


def test_a_param_may_be_far_from_its_default():
    slope = ops.tweedie.derivative("f")(*single(-10, 3), power=1.001)
    assert slope == pytest.approx(-3.030106, rel=1e-6)
    assert ops.pseudo_huber.derivative("f", "f")(*single(1, 0), delta=1e15) == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "rows", "exact"),
    [
        ("p_norm", [[3e4, 1], 10], 3e4),
        ("relative_entropy", [[0, 1], [-np.inf, -2]], 2),
        ("projection", [[1e-3] * 2, [2e38] * 2], 1.4142136e-3),
        ("norms", [[3, 4], [5, 12]], 65),
    ],
)
def test_a_row_keeps_its_range(call, name, rows, exact):
    assert call(name, *single(*rows)) == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_a_branch_for_a_factor_of_zero_does_not_hide_its_underflow(backend):
    x = np.array([4.5e-218, 1e-230])
    slope = ops.power.on_backend(backend).derivative("x", "y")(x, 1.5)
    np.testing.assert_allclose(slope, np.sqrt(x) * (1 + 1.5 * np.log(x)), rtol=1e-14)
