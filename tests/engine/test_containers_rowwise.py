import numpy as np
import pytest
from gen_ops import ops
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
CUBE = rng.normal(size=(4, 5, 6)).astype(np.float32)
Z = CUBE[0, :2, :3]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_dask_arrays_stay_lazy(axis):
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    weight = rng.normal(size=CUBE.shape[axis]).astype(np.float32)
    for op, others in [
        (ops.softmax, []),
        (ops.logsumexp, []),
        (ops.layer_norm, [weight, 0.5]),
        (ops.layer_norm, [CUBE[0], weight]),
        (ops.softmax_cross_entropy, [CUBE.argmin(axis)]),
        (ops.softmax_cross_entropy, [2]),
    ]:
        expected = op(CUBE, *others, axis=axis)
        for given in (others, [da.from_array(other, chunks=3) for other in others]):
            with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too early")):
                lazy = op(da.from_array(CUBE, chunks=2), *given, axis=axis)
            known = op(CUBE, *dask.compute(*given), axis=axis)
            assert (lazy.shape, lazy.dtype) == (expected.shape, known.dtype)
            assert_allclose(lazy.compute(), expected, rtol=1e-5, atol=1e-6)


def test_dask_rows_alone_and_out_of_range():
    da = pytest.importorskip("dask.array")
    assert ops.logsumexp(da.from_array(Z[0], chunks=1)).compute() == ops.logsumexp(Z[0])
    with pytest.raises(IndexError, match="out of range"):
        ops.softmax_cross_entropy(da.from_array(Z), [0, 3]).compute()


def test_xarray_keeps_the_coordinates_that_remain():
    xr = pytest.importorskip("xarray")
    z = xr.DataArray(Z, {"case": [7, 8], "kind": list("abc")}, name="z")
    xr.testing.assert_allclose(ops.softmax(z, axis="case"), np.exp(z) / np.exp(z).sum("case"))
    xr.testing.assert_allclose(ops.logsumexp(z), np.log(np.exp(z).sum("kind")))
    label = xr.DataArray([0, 2], {"case": [8, 7]})
    weight = xr.DataArray([3.0, 2, 1], {"kind": list("cba")})
    loss = ops.softmax_cross_entropy(z.T, label, axis="kind")
    assert_allclose(loss.sel(case=[7, 8]), ops.softmax_cross_entropy(Z, [2, 0]))
    normed = ops.layer_norm(z.T, weight, z, axis=0)
    assert_allclose(normed.T, ops.layer_norm(Z, [1.0, 2, 3], Z))
    with pytest.raises(TypeError, match=r"Dataset\.map"):
        ops.softmax(z.to_dataset())


def test_pandas_keeps_the_labels_that_remain():
    pd = pytest.importorskip("pandas")
    z = pd.DataFrame(Z, index=[7, 8], columns=list("abc"))
    pd.testing.assert_frame_equal(ops.softmax(z, axis=0), np.exp(z) / np.exp(z).sum())
    pd.testing.assert_series_equal(ops.logsumexp(z), np.log(np.exp(z).sum(axis=1)))
    pd.testing.assert_series_equal(ops.softmax(z["a"]), ops.softmax(z, axis=0)["a"])
    assert ops.logsumexp(z["a"]) == ops.logsumexp(Z[:, 0])
    label, weight = pd.Series({8: 0, 7: 2}), pd.Series({"c": 3.0, "b": 2, "a": 1})
    assert_array_equal(ops.softmax_cross_entropy(z, label), ops.softmax_cross_entropy(Z, [2, 0]))
    assert_array_equal(ops.softmax_cross_entropy(Z, label), ops.softmax_cross_entropy(Z, [0, 2]))
    assert_array_equal(ops.layer_norm(z, weight, z[::-1]), ops.layer_norm(Z, [1.0, 2, 3], Z))


def test_sparse_rows_are_dense_and_masks_are_refused():
    assert_array_equal(ops.softmax(sparse.csr_array(Z)), ops.softmax(Z), strict=True)
    with pytest.raises(TypeError, match="masked"):
        ops.softmax_cross_entropy(Z, np.ma.array([0, 1], mask=[0, 1]))
