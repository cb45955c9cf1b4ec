"""A short run of each target. CI also runs it on the newest Python with the newest libraries."""

import numpy as np
import pytest
from gen_ops import func
from numpy.testing import assert_allclose

OPS = """
[ops.soft]
params = { k = 2.0 }
expr = "log(1 + exp(k*x))"

[ops.total]
expr = "log(sum(exp(x)))"
"""
X = np.linspace(-20, 20, 5000, dtype=np.float32)  # large enough for JAX to use the C kernels
EXACT = X.astype(float)
P, Q = 1 / (1 + np.exp(-2 * EXACT)), 1 / (1 + np.exp(2 * EXACT))
SOFT = [np.logaddexp(0, 2 * EXACT), 2 * P, 4 * P * Q]
TOTAL = [np.log(np.exp(EXACT).sum()), np.exp(EXACT) / np.exp(EXACT).sum()]


@pytest.fixture
def package(generate, monkeypatch):
    monkeypatch.delenv("GEN_OPS_BACKEND", raising=False)
    return generate(OPS)


def check(soft, total, grad, x):
    def slope(f):
        return grad(lambda x: f(x).sum())

    assert_allclose([f(x) for f in (soft, slope(soft), slope(slope(soft)))], SOFT, rtol=1e-5)
    for f, expected in zip((total, slope(total)), TOTAL, strict=True):
        assert_allclose(f(x), expected, rtol=1e-5)


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_the_engine(package, backend):
    check(package.soft.on_backend(backend), package.total.on_backend(backend), func.grad, X)


def test_numpy(package):
    assert_allclose(package.numpy_ops.soft.derivatives("x", order=2)(X), SOFT, rtol=1e-5)
    assert_allclose(package.numpy_ops.total(X), TOTAL[0], rtol=1e-5)


def test_the_c_chain_kernel(package):
    assert_allclose(package.soft.on_backend("c").derivatives("x", order=2)(X), SOFT, rtol=1e-5)


@pytest.mark.filterwarnings("error:.*without compiled kernels")
def test_torch(package):
    torch = pytest.importorskip("torch")
    ops, x = package.torch_ops, torch.tensor(X, requires_grad=True)
    check(ops.soft, ops.total, torch.func.grad, x.detach())
    (ops.soft(x).sum() + ops.total(x)).backward()
    assert_allclose(x.grad, SOFT[1] + TOTAL[1], rtol=1e-5)


@pytest.mark.filterwarnings("error:.*without compiled kernels")
@pytest.mark.parametrize("jit", [False, True])
def test_jax(package, jit):
    jax = pytest.importorskip("jax")
    grad = (lambda f: jax.jit(jax.grad(f))) if jit else jax.grad
    check(package.jax_ops.soft, package.jax_ops.total, grad, jax.numpy.asarray(X))
