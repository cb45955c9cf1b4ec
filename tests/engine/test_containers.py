import subprocess
import sys
import textwrap

import numpy as np
import pytest
from gen_ops import Tensor, func, ops
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

pytestmark = pytest.mark.filterwarnings("error")

OPS = """
[ops.shifted]
params = { by = 0.0 }
domain = { by = "[0, inf)" }
expr = "sin(x + by)"

[ops.loss]
inputs = ["f"]
data = ["y"]
expr = "(f - y)**2"

[ops.both]
expr = "sin(x), cos(x)"
"""
DENSE = np.array([[0, 1.5, 0, 0], [-2, 0, 0, 0.5], [0, 0, 0, 0]])


@pytest.fixture(scope="module")
def lib(generate):
    return generate(OPS)


@pytest.fixture
def da():
    """Dask's arrays, with any computation an error until a scheduler is named."""
    dask = pytest.importorskip("dask")
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too early")):
        yield pytest.importorskip("dask.array")


def computed(array):
    return array.compute(scheduler="threads")


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_sparse_stays_sparse_where_zero_gives_zero(format, kind):
    x = getattr(sparse, f"{format}_{kind}")(DENSE.astype(np.float32))
    value, first, second = ops.sin.derivatives("x")(x)
    assert type(value) is type(second) is type(ops.cos.derivative("x")(x)) is type(x)
    assert type(first) is type(ops.cos(x)) is np.ndarray
    assert value.dtype == first.dtype == np.float32
    expected = np.sin(DENSE), np.cos(DENSE), -np.sin(DENSE)
    assert_allclose((value.toarray(), first, second.toarray()), expected, rtol=1e-6)


def test_sparse_is_never_made_dense_on_the_way():
    x = sparse.coo_array(([1, 0, -3], ([0, 5, 10**9], [7, 8, 10**9])))
    y = ops.relu(x)
    assert_array_equal(y.coords, x.coords)
    assert_array_equal(y.data, [1.0, 0, 0], strict=True)
    assert not np.shares_memory(y.row, x.row)


def test_duplicates_are_summed_on_a_copy():
    for x in (
        sparse.coo_array(([1.0, 2.0], ([0, 0], [1, 1]))),
        sparse.csr_array(([1.0, 2.0], [1, 1], [0, 2])),
    ):
        assert_allclose(ops.sin(x).toarray(), [[0, np.sin(3)]])
        assert_allclose(ops.cos(x), [[1, np.cos(3)]])
        assert_array_equal(x.data, [1, 2])


def test_the_arguments_of_each_call_decide_what_is_sparse(lib):
    x = sparse.csr_array(DENSE)
    for by, stays in [(0, True), (1, False), (np.zeros(4), True), (np.eye(3, 1), False)]:
        y = lib.shifted(x, by=by)
        assert sparse.issparse(y) == stays
        assert_allclose(y.toarray() if stays else y, np.sin(DENSE + by))
    beta = np.array([1.0, 2, 3, 4])
    assert_allclose(ops.softplus(x, beta=beta), ops.softplus(DENSE, beta=beta))
    assert [sparse.issparse(result) for result in lib.both(x)] == [True, False]
    assert_array_equal(lib.loss(x, 2 * x), DENSE**2, strict=True)
    assert_array_equal(ops.divide(1, x), ops.divide(1, DENSE), strict=True)
    assert np.isnan(ops.arccosh(x)[0, 0])


@pytest.mark.parametrize("dense", [np.zeros((0, 3)), np.zeros((2, 2)), np.array([0, 2.0])])
def test_empty_and_one_dimensional_sparse_arrays(dense):
    assert_allclose(ops.sin(sparse.coo_array(dense)).toarray(), np.sin(dense))


def test_masks_are_joined(lib):
    f = np.ma.array([1.0, 2, 3], mask=[1, 0, 0])
    y = np.ma.array([[0], [1]], mask=[[0], [1]])
    value, slope = lib.loss.derivatives("f", order=1)(f, y)
    assert value.tolist() == [[None, 4, 9], [None, None, None]]
    assert slope.tolist() == [[None, 4, 6], [None, None, None]]
    ops.sin(f)[1] = np.ma.masked
    assert f.mask.tolist() == [True, False, False]
    assert np.ma.is_masked(ops.sin(np.ma.masked))


def test_a_tensor_cannot_hold_a_mask_or_a_pattern(lib):
    with pytest.raises(TypeError, match=r"y: the mask .* would be lost"):
        lib.loss(Tensor([1.0]), np.ma.array([1.0], mask=True))
    with pytest.raises(TypeError, match=r"y: .*toarray"):
        lib.loss(Tensor(DENSE), sparse.csr_array(DENSE))


def test_dask_arrays_stay_lazy(lib, da):
    f, y = DENSE.astype(np.float32), np.arange(4)
    lazy = da.from_array(f, chunks=(2, 3))
    for target in (y, y.tolist(), da.from_array(y, chunks=2), da.from_array(DENSE).max(), 0.5):
        known = computed(target) if isinstance(target, da.Array) else target
        results = lib.loss.derivatives("f", order=3)(lazy, target)
        for result, expected in zip(results, lib.loss.derivatives("f", 3)(f, known), strict=True):
            assert (result.shape, result.dtype) == (f.shape, np.float32)
            assert_array_equal(computed(result), expected, strict=True)
    assert ops.sin(lazy).chunks == lazy.chunks
    assert_allclose([*map(computed, lib.both.derivative("x")(lazy))], lib.both.derivative("x")(f))


def test_dask_keys_tell_calls_apart(lib, da):
    x = da.ones(4, chunks=2)
    calls = [ops.sin, ops.sin.derivative("x"), lib.shifted, lambda x: lib.shifted(x, by=1)]
    assert len({call(x).name for call in calls}) == len(calls)
    assert ops.sin(x).name == ops.sin(x).name


def test_dask_arrays_of_unusual_shapes_and_chunks(da):
    x = da.from_array(DENSE.ravel(), chunks=5)
    assert_allclose(computed(ops.exp(x[x != 0])), np.exp(DENSE[DENSE != 0]))
    assert computed(ops.exp(x.sum())) == ops.exp(DENSE.sum())
    assert computed(ops.exp(x[:0])).shape == (0,)
    assert computed(ops.exp(da.ma.masked_equal(x, 0))).count() == 3
    chunks = da.from_array(DENSE, chunks=2).map_blocks(sparse.csr_array)
    assert_allclose(computed(ops.sin(chunks)).toarray(), np.sin(DENSE))
    assert_allclose(computed(ops.cos(chunks)), np.cos(DENSE))


def test_a_wrong_call_on_dask_arrays_raises_at_once(lib, da):
    with pytest.raises(ValueError, match="outside its domain"):
        lib.shifted(da.ones(3), by=-1)
    with pytest.raises(TypeError, match="complex"):
        ops.sin(da.ones(3, dtype=complex))
    with pytest.raises(ValueError, match="broadcast"):
        lib.loss(da.ones(3), np.ones(4))
    with pytest.raises(TypeError, match="not a Dask Delayed"):
        ops.sin(da.ones(3).to_delayed()[0])


CLUSTER = """
    import os
    import dask.array as da, numpy as np
    from distributed import Client, LocalCluster
    from gen_ops import ops
    from generated import both, loss

    if __name__ == "__main__":
        options = dict(n_workers=2, threads_per_worker=2, host="127.0.0.1", scheduler_port=0)
        with (
            LocalCluster(**options, processes=True, dashboard_address="127.0.0.1:0") as cluster,
            Client(cluster) as client,
        ):
            assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
            x = np.linspace(-3, 3, 1000)
            lazy = da.from_array(x, chunks=100)
            for function, others in [
                (ops.mish, []),
                (ops.mish.on_backend("numpy").derivative("x", "x", "x"), []),
                (loss.derivatives("f"), [1.0]),
                (both, []),
                (ops.logsumexp, []),
            ]:
                expected = function(x, *others)
                np.testing.assert_array_equal(*da.compute(function(lazy, *others)), expected)
                future = client.submit(function, x, *others)
                np.testing.assert_array_equal(future.result(), expected)
        print("agreed")
"""


def test_a_cluster_of_processes_runs_a_users_package(tmp_path, gen_ops_command):
    pytest.importorskip("distributed")
    (tmp_path / "ops.toml").write_text(OPS)
    (tmp_path / "job.py").write_text(textwrap.dedent(CLUSTER))
    assert gen_ops_command(tmp_path).returncode == 0
    run = subprocess.run(
        [sys.executable, tmp_path / "job.py"], capture_output=True, text=True, timeout=300
    )
    assert run.stdout == "agreed\n", run.stderr


def test_pandas_aligns_as_its_arithmetic_does(lib):
    pd = pytest.importorskip("pandas")
    series = pd.Series([1.0, 2, 3], index=pd.Index(["c", "a", "b"], name="key"), name="f")
    other = pd.Series([10, 20, 30], index=["a", "b", "z"], name="y")
    frame = pd.DataFrame({"b": [1.0, 2], "a": [3, 4]}, index=[7, 5])
    repeated = pd.Series([1.0, 2], index=["a", "a"])
    for f, y in [
        *((series, y) for y in (other, series[::-1], 2, np.arange(3), frame)),
        *((frame, y) for y in (series, frame[::-1], frame.T, np.arange(2))),
        (repeated, repeated),
        (repeated, other),
        (series.astype("float32"), 0.5),
        (np.arange(3), series),
    ]:
        same = (
            pd.testing.assert_frame_equal if (f - y).ndim == 2 else pd.testing.assert_series_equal
        )
        same(lib.loss(f, y), (f - y) ** 2.0)
        same(lib.loss.derivatives("f")(f, y)[1], 2.0 * (f - y))
    clipped = ops.clip(series, frame, other)
    assert list(clipped.columns) == ["a", "b", "c", "z"]
    assert_array_equal(clipped, [[3, 3, np.nan, np.nan], [4, 3, np.nan, np.nan]])


def test_pandas_missing_values_are_nan(lib):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"a": [2, None], "b": [True, None], "c": [0.5, 3]}).convert_dtypes()
    assert_array_equal(ops.square(frame), [[4, 1, 0.25], [np.nan, np.nan, 9]])
    with pytest.raises(TypeError, match="real numbers"):
        ops.square(frame.assign(d="1"))
    with pytest.raises(ValueError, match=r"labels of a Series of shape \(2,\)"):
        lib.loss(frame["c"], np.ones((3, 1)))
    assert_array_equal(func.grad(lambda f: lib.loss(f, frame["c"]).sum())(np.ones(2)), [1, -4])


def test_xarray_aligns_as_its_arithmetic_does(lib):
    xr = pytest.importorskip("xarray")
    f = xr.DataArray(DENSE, {"t": [1, 2, 3], "s": list("abcd")}, name="f")
    y = xr.DataArray([5.0, 6, 7], {"t": [3, 2, 9]})
    for a, b in [(f, y), (f, f.T), (y, f), (f, 2), (xr.Dataset({"u": f, "v": 2 * f}), y)]:
        xr.testing.assert_identical(lib.loss(a, b), np.subtract(a, b) ** 2)
        xr.testing.assert_equal(lib.loss.derivatives("f")(a, b)[1], 2 * (a - b))
    with xr.set_options(arithmetic_join="exact"), pytest.raises(ValueError, match="align"):
        lib.loss(f, y)
    with pytest.raises(TypeError, match="to_xarray"):
        lib.loss(y, y.to_series())


def test_xarray_around_dask_is_labelled_and_lazy(da):
    xr = pytest.importorskip("xarray")
    x = xr.DataArray(DENSE, {"t": [1, 2, 3], "s": list("abcd")})
    _, slope = ops.sin.derivatives("x", order=1)(x.chunk(t=2))
    assert isinstance(slope.data, da.Array)
    xr.testing.assert_allclose(computed(slope), np.cos(x))


def test_plain_arrays_import_no_container_library():
    code = """
        import sys, numpy as np
        from gen_ops import ops
        ops.sin([1.0]), ops.sin(np.float32(1)), ops.sin.derivative("x")(np.ones(2))
        print(sys.modules.keys() & {"dask", "numpy.ma", "pandas", "scipy.sparse", "xarray"})
    """
    run = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], capture_output=True)
    assert run.stdout == b"set()\n", run.stderr
