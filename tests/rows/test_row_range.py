"""A row-wise op is right where its sums of powers are out of range."""

import numpy as np
import pytest
from gen_ops import func
from gen_ops.testing.row_runners import runner
from numpy.testing import assert_allclose, assert_array_equal

# Each formula, and the degree of its result when both rows are scaled alike.
FORMULAS = {
    "rejection": ("a - sum(a*b)/sum(b*b) * b", 1),
    "kurtosis": ("d = a*b - mean(a*b)\nmean(d**4) / mean(d**2)**2", 0),
    "skewness": ("d = a - b\nmean(d**3) * mean(d**2)**-1.5", 0),
    "jaccard": ("sum(a*b) / (sum(a*a) - sum(a*b) + sum(b*b))", 0),
    "field": ("(a - b) / norm(a - b)**3", -2),
    "log_ratio": ("log(sum(a*a)) - log(sum(b*b))", 0),
    "pooled": ("sum(a/b**2) / sum(1/b**2) / mean(b)", 0),
    "harmonic": ("1 / sum(b/a)", 0),
    "smoothed": ("(2*sum(a*b) + 1e-60) / (sum(a**2 + b**2) + 1e-60)", 0),
}
ROWS, SECOND = np.array([[[1, -2, 3, 0.5], [2, 1, 4, -1]], [[1, 1, -2, 3], [-1, 2, 1, 1]]])


@pytest.fixture(scope="module")
def package(generate):
    table = "[ops.{}]\ninputs = ['a', 'b']\nexpr = '''{}'''\n"
    return generate("".join(table.format(name, text) for name, (text, _) in FORMULAS.items()))


def two_orders(package, name, implementation, dtype, scale):
    """In units in which they do not depend on `scale`."""
    degree, run = FORMULAS[name][1], runner(package.__name__, name, 2, implementation)
    head = np.array([1, -3, 2, 0.5] if degree else 0.5, dtype)
    rows, second = ([*(scale * x).astype(dtype)] for x in (ROWS, SECOND))
    [y], gradients, (*seconds, along) = run(rows, [head], second, {})
    units = [degree] * 2 + [degree - 1] * 4
    found = zip([y, along, *gradients, *seconds], units, strict=True)
    return np.concatenate([np.ravel(np.asarray(x, float)) / scale**k for x, k in found])


@pytest.mark.parametrize("implementation", ["c", "numpy", "jax"])
@pytest.mark.parametrize(
    ("name", "scale"),
    [
        *((name, 2.0**k) for name in ("rejection", "jaccard") for k in (-70, 70)),
        *((name, 2.0**k) for name in ("kurtosis", "skewness") for k in (-48, 48)),
        ("field", 2.0**-40),
        ("smoothed", 2.0**70),
    ],
)
def test_float32_far_from_1(package, name, scale, implementation):
    right = two_orders(package, name, "numpy", np.float64, 1.0)
    found = two_orders(package, name, implementation, np.float32, scale)
    assert_allclose(found, right, rtol=1e-5, atol=1e-5 * np.abs(right).max())


@pytest.mark.parametrize("implementation", ["c", "numpy", "torch"])
@pytest.mark.parametrize("scale", [2.0**-70, 2.0**70])
@pytest.mark.parametrize("name", ["log_ratio", "pooled"])
def test_a_row_that_no_rule_scales_is_computed_in_float64(package, name, scale, implementation):
    test_float32_far_from_1(package, name, scale, implementation)


@pytest.mark.parametrize("implementation", ["c", "numpy", "torch"])
def test_one_tiny_entry_takes_its_row_to_float64(package, implementation):
    run, ones = runner(package.__name__, "harmonic", 2, implementation), np.ones(3, "f4")
    _, (slope, _), _ = run([np.float32([1e-30, 1, 2]), ones], [np.float32(1)], [ones] * 2, {})
    assert_allclose(slope, [1, 0, 0], rtol=1e-6)


@pytest.mark.parametrize(("count", "length"), [(600, 4), (40, 64), (3, 2000)])
def test_only_the_far_rows_of_a_batch_go_to_float64(package, count, length):
    a, b = np.random.default_rng(0).normal(size=(2, count, length)).astype(np.float32)
    slope = func.grad(lambda a: package.log_ratio(a, b).sum())
    near = slope(a)
    a[1::7] *= 2.0**70
    found = slope(a)
    found[1::7] *= 2.0**70
    assert_allclose(found, near, rtol=1e-6)
    assert_array_equal(found[::7], near[::7])


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
def test_float64_far_from_1(package, scale):
    a, b = scale * ROWS
    assert_allclose(package.rejection(a, b), a - 11.5 / 22 * b, rtol=1e-14)
    assert_allclose(package.jaccard(a, b), 11.5 / (14.25 - 11.5 + 22), rtol=1e-14)


def test_a_power_of_a_norm_that_overflows(package):
    a = np.float32([3, 4]) * 2**50
    assert_allclose(package.field(a, 0 * a), np.array([3, 4]) / 125 * 2.0**-100, rtol=1e-6)


def test_a_floor_serves_for_rows_that_are_tiny_or_0(package):
    assert package.smoothed(np.zeros(3), np.zeros(3)) == 1
    assert_allclose(package.smoothed(*1e-200 * ROWS), 1, rtol=1e-15)
    assert_allclose(package.smoothed(*1e-30 * ROWS), 24 / 37.25, rtol=1e-14)
