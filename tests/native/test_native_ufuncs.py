"""The run time: any layout, any thread count, the same bits."""

import ctypes
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gen_ops import native
from gen_ops.codegen.graph.machine import RARELY
from gen_ops.native.runtime import runtime, usable_cpus
from gen_ops.symbolic.expr import call, number, select, variable
from numpy.testing import assert_allclose, assert_array_equal

x, y, k = map(variable, "xyk")
PATCHED = select(call(RARELY, call("lt", 3, x)), -x, x * y)
KERNELS = {
    "mixed": call("sin", x) * PATCHED + call("exp", y) * call("lgamma", k) / call("sqrt", k),
    "patched": PATCHED,
    "quotient": x / y,
    "sum": x + y,
    "power": x ** (k - 1),
    "constant": number(2),
    "switched": select(call("lt", call("exp", k), 2), x, y),
    "chain0": (PATCHED, call("cos", x), k),
}
dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(scope="module")
def source(write_c):
    return write_c(KERNELS, params=("k",))


@pytest.fixture(scope="module")
def library(source):
    yield native.load(source)
    native.set_num_threads(usable_cpus())


def operands(dtype, count):
    """Two heads, x and y. Some x take the kernel's rare branch, and some that of `sin`."""
    values = np.random.default_rng(0).normal(0, 2, (4, count)).astype(dtype)
    values[2, ::97] *= 1e14
    return values


@dtypes
@pytest.mark.parametrize("heads", [0, 1, 2])
def test_results_are_the_partials_times_the_heads(library, dtype, heads):
    *given, a, b = operands(dtype, 1001)[2 - heads :]
    results = library.ufunc("chain0", heads)(*given, a, b, dtype(3))
    for result, wanted in zip(results, [np.where(a > 3, -a, a * b), np.cos(a), 3], strict=True):
        assert result.dtype == dtype
        assert_allclose(result, wanted * np.prod(given, axis=0), rtol=8 * np.finfo(dtype).eps)


def in_the_loop(source, kernel):
    """The text of a kernel's loop, and of the function that it calls."""
    text = source.read_text()
    loop = text.partition(f"LOOP(loop_{kernel},")[2].partition("\n}")[0]
    assert f"GEN_T(usual_{kernel})" in loop
    return loop + text.partition(f"gen_real GEN_T(usual_{kernel})")[2].partition("\n}")[0]


def test_steps_on_params_alone_leave_the_loop(library, source):
    loop = in_the_loop(source, "mixed")
    assert "gen_exp" in loop and "gen_lgamma" not in loop
    got = library.ufunc("mixed")(0.0, 1.0, np.array([3.0, 4.0]))
    assert_allclose(got, np.e * np.log([2, 6]) / np.sqrt([3, 4]), rtol=1e-15)


def test_a_condition_on_params_alone_leaves_the_loop(library, source):
    loop = in_the_loop(source, "switched")
    assert "gen_select" in loop and "gen_exp" not in loop
    ufunc = library.ufunc("switched")
    assert [ufunc(1.0, 2.0, 0.0), ufunc(1.0, 2.0, 1.0)] == [1, 2]
    assert_array_equal(ufunc(1.0, 2.0, np.arange(100.0) % 2), [1, 2] * 50)


@dtypes
def test_a_zero_head_gives_zero_against_anything(library, dtype):
    wild = np.array([np.inf, np.nan, 1], dtype)
    zero, one = dtype(0), dtype(1)
    assert_array_equal(library.ufunc("quotient", 1)(zero, wild, zero, one), 0)
    assert_array_equal(library.ufunc("patched", 2)(wild, zero, wild, one, one), 0)
    assert_array_equal(library.ufunc("patched", 2)(zero, wild, wild, one, one), 0)
    assert_array_equal(library.ufunc("quotient", 1)(one, wild, zero, one), wild * np.inf)


def test_no_floating_point_warning_leaks(library):
    with np.errstate(all="raise"), warnings.catch_warnings(action="error"):
        got = library.ufunc("quotient")([0, 1, 1e300, 1e-300], [0, 0, 1e-300, 1e300], 0.0)
    assert_array_equal(got, [np.nan, np.inf, np.inf, 0])


@dtypes
def test_layout_never_changes_a_bit(library, dtype):
    ufunc, values, param = library.ufunc("mixed", 2), operands(dtype, 6000), dtype(2.5)
    whole = ufunc(*values, param)
    pieces = [
        slice(start, start + n) for start in (0, 1, 7) for n in (0, 1, 31, 32, 65, 2049, 5000)
    ]
    for piece in [*pieces, slice(None, None, 3), slice(None, None, -1)]:
        assert_array_equal(ufunc(*values[:, piece], param), whole[piece])
    assert_array_equal(ufunc(*values, np.full(6000, param)), whole)
    grid = values.reshape(4, 60, 100)
    assert_array_equal(ufunc(*(v.T for v in grid), param), whole.reshape(60, 100).T)
    shrunk = [grid[0, 0, 0], grid[1, :, :1], grid[2, 0], grid[3], abs(grid[0, :, :1])]
    assert_array_equal(ufunc(*shrunk), ufunc(*map(np.array, np.broadcast_arrays(*shrunk))))


def random_view(rng, values, shape):
    """Something that broadcasts to `shape`, with axes reordered, cut, reversed or of length 1."""
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, -1, 2], len(shape))
    wide = [shape[axis] * abs(steps[axis]) + rng.integers(2) for axis in order]
    view = np.resize(values, wide).transpose(np.argsort(order))
    view = view[tuple(slice(None, None, step) for step in steps)]
    return view[tuple(slice(n if rng.random() < 0.8 else 1) for n in shape)]


@dtypes
@pytest.mark.parametrize("shape", [(20000, 3), (37, 1501), (300, 130), (90, 7, 61), (9, 5, 2, 500)])
def test_large_arrays_give_the_ufuncs_results_in_any_layout(library, dtype, shape):
    rng, values = np.random.default_rng(0), operands(dtype, 10_007)
    for threads, name in [(1, "mixed"), (3, "mixed"), (2, "chain0")] * 4:
        native.set_num_threads(threads)
        head, a, b = (random_view(rng, row, shape) for row in values[1:])
        param = abs(random_view(rng, values[0], shape)) if threads == 3 else dtype(2.5)
        arrays = np.broadcast_to(head, shape), a, b, param
        got, wanted = library.kernel(name, 1)(*arrays), library.ufunc(name, 1)(*arrays)
        assert type(got) is type(wanted)
        assert_array_equal(got, wanted, strict=True)


def test_large_arrays_are_cast_and_checked_as_the_ufunc_does(library):
    kernel, columns = library.kernel("sum"), np.arange(90_000.0).reshape(300, 300)[:, :200]
    for other in (2, np.arange(200), np.ones(200, ">f8"), np.ones(200, np.float32)):
        assert_array_equal(kernel(columns, other, np.float64(1)), columns + other, strict=True)
    assert kernel(columns, np.ones((0, 1, 1)), np.float64(1)).shape == (0, 300, 200)
    with pytest.raises(ValueError, match="broadcast"):
        kernel(columns, np.ones(3), np.float64(1))


@dtypes
def test_out_may_be_strided_or_overlap_an_input(library, dtype):
    ufunc, (a, b), one = library.ufunc("patched"), operands(dtype, 300_000)[2:], dtype(1)
    wanted = ufunc(a, b, one)
    spaced = np.zeros(2 * a.size, dtype)
    ufunc(a, b, one, out=spaced[::2])
    assert_array_equal(spaced.reshape(-1, 2).T, [wanted, np.zeros_like(wanted)])
    for read, write in [(0, 0), (1, 0), (0, 1)]:
        buffer = np.zeros(a.size + 1, dtype)
        buffer[read:][: a.size] = a
        got = ufunc(buffer[read:][: a.size], b, one, out=buffer[write:][: a.size])
        assert_array_equal(got, wanted)


def test_reductions_see_each_earlier_result(write_c):
    ufunc, values = native.load(write_c({"sum": x + y})).ufunc("sum"), np.arange(100.0)
    assert ufunc.reduce(values) == values.sum()
    assert_array_equal(ufunc.accumulate(values), values.cumsum())


@dtypes
@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, -1, 2.5])
def test_a_whole_power_is_the_same_alone_and_among_others(library, dtype, exponent):
    ufunc, a = library.ufunc("power"), abs(operands(dtype, 500)[0])
    params = np.full_like(a, exponent + 1)
    alone = ufunc(a, a, params[0])
    assert_allclose(alone, a**exponent, rtol=4 * np.finfo(dtype).eps)
    params[1::2] = 0.5
    assert_array_equal(ufunc(a, a, params)[::2], alone[::2])
    assert_allclose(ufunc(a, a, params)[1::2], a[1::2] ** -0.5, rtol=4 * np.finfo(dtype).eps)


def test_a_constant_result_has_the_broadcast_shape(library):
    assert_array_equal(library.ufunc("constant")(np.ones((2, 1)), np.ones(3), 1), [[2] * 3] * 2)


def test_many_operands_fit_in_the_scratch_space(write_c):
    names = [f"p{i}" for i in range(58)]
    total = sum((call("sqrt", variable(name)) * x for name in names), PATCHED)
    ufunc = native.load(write_c({"value": total}, params=names)).ufunc("value")
    a = np.arange(4.0, 3000)
    assert_array_equal(ufunc(a, 1, *[4] * 58), 115 * a)


@dtypes
def test_threads_and_concurrent_callers_never_change_a_bit(library, dtype):
    ufunc, values = library.ufunc("mixed", 2), operands(dtype, 200_003)
    native.set_num_threads(1)
    alone = ufunc(*values, dtype(2.5))
    for threads in (2, 3, 8):
        native.set_num_threads(threads)
        with ThreadPoolExecutor(3) as callers:
            for result in callers.map(lambda _: ufunc(*values, dtype(2.5)), range(12)):
                assert_array_equal(result, alone)


def test_the_plain_c_entry_point(library):
    a, out = np.arange(50.0), np.empty(50)
    pointers = (ctypes.c_void_p * 4)(*(array.ctypes.data for array in (a, a, a, out)))
    steps = (ctypes.c_ssize_t * 4)(8, 8, 0, 8)
    kernel = ctypes.byref(library.descriptors("sum")[1])
    runtime().gen_ops_run(kernel, 0, ctypes.c_ssize_t(50), pointers, steps)
    assert_array_equal(out, 2 * a)


def test_large_results_reuse_memory_only_once_it_is_free(library):
    kernel, a, one = library.kernel("sum"), np.arange(100_000.0), np.float64(1)
    first = kernel(a, one, one)
    address, view = first.ctypes.data, first[5:]
    del first
    second = kernel(a, a, one)
    assert_array_equal(view, a[5:] + 1)
    del view
    assert kernel(a, a, one).ctypes.data == address
    second.resize(150_000, refcheck=False)
    assert_array_equal(second, np.pad(2 * a, (0, 50_000)))
    assert not native.recycling(np.zeros, a.size).any()
    assert np._core.multiarray.get_handler_name() == "default_allocator"


@pytest.mark.parametrize("offset", [0, 1])
def test_results_that_bypass_the_cache_are_the_same(library, offset):
    a = np.arange(2**22 + 37.0)
    out = np.full(a.size + 2, -1.0)
    library.ufunc("sum")(a, a, 1.0, out=out[offset : offset + a.size])
    assert_array_equal(out, np.pad(2 * a, (offset, 2 - offset), constant_values=-1))


def test_sizes_used_in_turn_do_not_evict_each_other(library):
    kernel, one = library.kernel("sum"), np.float64(1)
    large, small = np.ones(2**23), np.ones(2**15)
    kernel(large, one, one)
    kernel(small, one, one)
    assert native.recycling(np.empty, large.size)[-1] == 2  # fresh pages would hold 0
