"""In float32, an op with shapes is right where its steps would overflow or underflow."""

import itertools

import numpy as np
import pytest
from gen_ops import func, ops
from gen_ops.testing.row_runners import runner
from numpy.testing import assert_allclose, assert_array_equal

FORMULAS = """
[ops.gravity]
inputs = ["a", "b"]
data = ["m", "M"]
shape = { a = [3], b = [3] }
expr = "-6.674e-11 * m * M * (a - b) / norm(a - b)**3"

[ops.reflect]
inputs = ["v", "n"]
shape = { v = [2], n = [2] }
expr = "v - 2 * dot(v, n) / dot(n, n) * n"

[ops.energy]
inputs = ["k"]
data = ["m"]
order = 1
shape = { k = [2] }
expr = "1.1e-68 * dot(k, k) / (2*m)"

[ops.log_share]
data = ["m"]
order = 1
shape = { x = [3], m = [3] }
domain = { m = "{0, 1}" }
expr = "log_softmax(where(m > 0, x, -inf))"
"""


@pytest.fixture(scope="module")
def package(generate):
    return generate(FORMULAS)


def single(*values):
    return [np.array(value, np.float32) for value in values]


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_si_units(package, backend):
    gravity, energy = package.gravity.on_backend(backend), package.energy.on_backend(backend)
    neptune = single([4.5e12, 0, 9e12], [0, 0, 0], 1e26, 2e30)
    wide = [x.astype(float) for x in neptune]
    pull = -6.674e-11 * wide[2] * wide[3] * wide[0] / np.linalg.norm(wide[0]) ** 3
    assert_allclose(gravity(*neptune), pull, rtol=3e-7)
    assert_allclose(gravity.derivative("a")(*neptune)[1, 1], pull[0] / 4.5e12, rtol=3e-7)
    assert_allclose(energy(*single([1e10, 0], 9.1e-31)), 1.1e-48 / 1.82e-30, rtol=3e-7)


@pytest.mark.parametrize("size", [1e-15, 1e15])
def test_an_inverse_whose_determinant_is_out_of_range(size):
    [matrix] = single(size * np.diag([1, 2, 4]))
    assert_allclose(ops.inv(matrix), np.diag([1, 0.5, 0.25]) / size, rtol=3e-7)
    assert_allclose(ops.inv.derivative("A")(matrix)[0, 0, 0, 0], -1 / size**2, rtol=3e-7)


def test_an_element_does_not_depend_on_its_neighbours():
    matrices = np.random.default_rng(0).normal(size=(200, 3, 3)).astype(np.float32)
    matrices[::3] *= 1e20
    matrices[70:130] *= 1e-20
    assert_array_equal(ops.inv(matrices), [ops.inv(matrix) for matrix in matrices])


@pytest.mark.parametrize("implementation", ["c", "numpy", "torch", "jax", "triton"])
@pytest.mark.parametrize("name", ["gravity", "reflect"])
def test_two_orders_at_any_size(package, name, implementation, monkeypatch):
    op, random, device = getattr(package, name), np.random.default_rng(0), "cpu"
    exact = runner(package.__name__, name, 2, "numpy")
    if implementation == "triton":
        pytest.importorskip("gen_ops.gpu")
        monkeypatch.setenv("GEN_OPS_BACKEND", "triton")
        torch = pytest.importorskip(implementation := "torch")
        device = "cuda" if torch.cuda.is_available() else "cpu"

    def draw(shape):
        sizes = 2.0 ** (random.uniform(-1, 1, 600) * random.choice([1, 20, 50, 100], 600))
        return (random.normal(size=(600, *shape)).T * sizes).T.astype(np.float32)

    vector = op.shapes[op.inputs[0]]
    arguments = [draw(op.shapes.get(each, ())) for each in (*op.inputs, *op.data)]
    given = arguments, [draw(vector)], [draw(vector), draw(vector)]
    found = runner(package.__name__, name, 2, implementation, device)(*given, {})
    right = exact(*([x.astype(float) for x in group] for group in given), {})
    for y, z in zip(*(itertools.chain(*orders) for orders in (found, right)), strict=True):
        size, error = (np.abs(x).max(-1) for x in (z, np.asarray(y) - z))
        is_in_range = (size > 1e-31) & (size < 1e38)
        assert is_in_range.sum() > 100
        assert np.max(error[is_in_range] / size[is_in_range]) < 1e-3


def test_a_log_softmax_of_a_vector_does_not_underflow(package):
    x, m = np.array([1000.0, 2, 3]), np.array([1.0, 1, 0])
    assert_allclose(package.log_share(x, m), [0, -998, -np.inf])
    assert_allclose(func.grad(lambda x: package.log_share(x, m)[1])(x), [-1, 1, 0])
    assert "NaN" not in package.log_share.__doc__
