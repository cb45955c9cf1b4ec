import math
import pickle

import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("error")


def test_derivatives_of_any_order(numpy_ops, known):
    name, exact = known
    op, [variable] = getattr(numpy_ops, name), {"sine": "x", "spike": "u"}[name]
    expected = [exact(0.5, order) for order in range(9)]
    assert [op.derivative(*variable * order)(0.5) for order in range(9)] == pytest.approx(expected)
    assert op.derivatives(variable, order=8)(0.5) == pytest.approx(expected)


def test_a_derivative_takes_the_ops_arguments_and_pickles(numpy_ops):
    slope = pickle.loads(pickle.dumps(numpy_ops.loss.derivative("f")))
    assert slope(0.0, y=1, scale=4) == pytest.approx(-2)
    assert slope(0.0, 1) == pytest.approx(-0.25)


def test_several_results_are_tuples_throughout(numpy_ops):
    c, s = math.cos(1), math.sin(1)
    assert numpy_ops.polar(2, 1) == pytest.approx((2 * c, 2 * s))
    assert numpy_ops.polar.derivative("t", "r")(2, 1) == pytest.approx((-s, c))
    value, first = numpy_ops.polar.derivatives("r", order=1)(2, 1)
    assert (*value, *first) == pytest.approx((2 * c, 2 * s, c, s))


@pytest.mark.parametrize(
    ("f", "y", "dtype"),
    [
        (np.ones(2, "float32"), np.ones(2), "float32"),
        (np.ones(2, "float16"), 1, "float16"),
        (np.ones(2, "int8"), np.ones(2, "float32"), "float64"),
        (0.5, np.ones(2, "float32"), "float32"),
        ([1, 2], True, "float64"),
        (1, 0, "float64"),
    ],
)
def test_the_inputs_decide_the_dtype_as_in_the_engine(package, numpy_ops, f, y, dtype):
    assert numpy_ops.loss(f, y).dtype == package.loss(f, y).dtype == dtype
    assert numpy_ops.loss.derivative("f", "f", "f")(f, y).dtype == dtype


def test_bad_arguments_are_named(numpy_ops):
    with pytest.raises(TypeError, match="sine: x is complex128"):
        numpy_ops.sine(1j)
    with pytest.raises(ValueError, match=r"loss: scale = 0.0 is outside \(0, inf\)"):
        numpy_ops.loss(1, 1, scale=0)
    with pytest.raises(ValueError, match="'y' is not one of the inputs"):
        numpy_ops.loss.derivative("y")


@pytest.mark.parametrize("rows", [0, 3, 300])
def test_kernels_give_fresh_arrays_of_the_broadcast_shape(numpy_ops, rows):
    x = np.linspace(-1, 1, rows * 100, dtype="float32").reshape(100, rows).T
    value, first, second = numpy_ops._KERNELS["square"]["chain0"](x)
    np.testing.assert_array_equal([value, first, second], [x * x, 2 * x, np.full_like(x, 2)])
    [same] = numpy_ops._KERNELS["identity"]["value"](x)
    assert not np.shares_memory(same, x)
    by_r, by_t = numpy_ops._KERNELS["polar"]["r1_gradient"](x, np.float32(0))
    np.testing.assert_array_equal([by_r, by_t], [np.zeros_like(x), x])
    assert by_r.dtype == second.dtype == np.float32


def test_a_losing_branch_is_quiet(numpy_ops):
    assert numpy_ops.root_or_line.derivatives("x", order=3)(-1.0) == (-1, 1, 0, 0)
