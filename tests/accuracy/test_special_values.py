"""`isnan`, `isinf` and `isfinite`, in every target."""

import importlib

import numpy as np
import pytest
from gen_ops import func
from gen_ops.accuracy.reference import Reference
from gen_ops.codegen.read import read_formula
from gen_ops.codegen.stabilise import subject_of

OPS = """
[library]
order = 1
[ops.kind]
expr = "isinf(x) + 2*np.isnan(x) + 4*isfinite(x)"
[ops.tamed]
expr = "x*x if isfinite(x) else 0"
[ops.root]
expr = "0 if isnan(sqrt(x)) else sqrt(x)"
[ops.nanmean]
expr = "sum(0 if isnan(x) else x*x) / sum(not isnan(x))"
"""
X = np.array([-np.inf, -4, 4, np.inf, np.nan])


@pytest.mark.parametrize("target", ["c", "numpy", "numpy_ops", "torch_ops", "jax_ops"])
def test_values(generate, target):
    package = generate(OPS)

    def run(name, x):
        if target in ("c", "numpy"):
            return getattr(package, name).on_backend(target)(x)
        if target == "torch_ops":
            x = pytest.importorskip("torch").tensor(x)
        if target == "jax_ops":
            pytest.importorskip("jax")
        module = importlib.import_module(f"{package.__name__}.{target}")
        return np.asarray(getattr(module, name)(x))

    assert run("kind", X).tolist() == [1, 4, 4, 1, 2]
    assert run("tamed", X).tolist() == [0, 16, 16, 0, 0]
    assert run("root", X).tolist() == [0, 0, 2, np.inf, 0]
    assert run("nanmean", np.array([1, np.nan, 3])) == 5


def test_a_masked_nan_has_slope_0_at_every_order(generate):
    package = generate(OPS)
    assert package.tamed.derivative("x")(X).tolist() == [0, -8, 8, 0, 0]
    assert package.tamed.derivative("x", "x")(X).tolist() == [0, 2, 2, 0, 0]
    assert func.grad(package.nanmean)(np.array([1, np.nan, 3])).tolist() == [1, 0, 3]


def test_the_reference_decides_a_test_at_infinity_and_not_on_the_way_there():
    spec = read_formula("5 if isinf(x) else exp(-x)")
    reference = Reference(subject_of(spec, spec.results[0]))
    assert float(reference((np.inf,)).known[()].value) == 5
    assert float(reference((0.0,)).known[()].value) == 1
