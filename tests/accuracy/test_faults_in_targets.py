"""A wrong kernel or rule in the output of any target must fail the generated tests."""

import importlib
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from gen_ops.symbolic.expr import dumps, variable
from gen_ops.testing import suite

OPS = """
[ops.wave]
expr = "gamma(x)"

[ops.pooled]
expr = "log(sum(exp(x)))"
"""
TESTS = {"wave": ("elementwise", "every_order"), "pooled": ("rowwise", "to_second_order")}
SECOND_ORDER = r"(def _wave_d0_0\(.*?\n    return )"
HEADS = r"(operands\.append\()y_grad\)"
# For each fault: the op, the file, a pattern, its replacement, and the run that must find it.
FAULTS = {
    "C loop's sign": ("wave", "c/wave.c", r"(LOOP\(loop_d0_0,.*?out\[0]\[i] = )", r"\1-", "c"),
    "C head dropped": ("wave", "c/wave.c", r"(LOOP\(loop_d0,.*?)head\[0]\[i]", r"\1 1", "c"),
    "C chain's sign": ("wave", "c/wave.c", r"(LOOP\(loop_chain0,.*?out\[2]\[i] = )", r"\1-", "c"),
    "C rare path's sign": ("wave", "c/wave.c", r"(\(rare_d0_0,.*?out\[0]\[i] = )", r"\1-", "c"),
    "C row's sign": ("pooled", "c/pooled.c", r"(GEN_WRITE\(out_x_grad, )", r"\1-", "c"),
    "NumPy sign": ("wave", "numpy_ops.py", SECOND_ORDER, r"\1-", "numpy_ops"),
    "NumPy sign in the engine": ("wave", "numpy_ops.py", SECOND_ORDER, r"\1-", "numpy"),
    "NumPy row's sign": ("pooled", "numpy_ops.py", r"(_backward2\(.*?return \[)", r"\1-", "numpy"),
    "NumPy row's sum": ("pooled", "numpy_ops.py", r"\.sum\(-1", ".mean(-1", "numpy_ops"),
    "torch sign": ("wave", "torch_ops.py", SECOND_ORDER, r"\1-", "torch_alone"),
    "torch head frozen": ("wave", "torch_ops.py", HEADS, r"\1y_grad.detach())", "torch"),
    "torch row's head": ("pooled", "torch_ops.py", HEADS, r"\1-y_grad)", "torch"),
    "torch row's sum": ("pooled", "torch_ops.py", r"x\.sum\(-1", "x.mean(-1", "torch_alone"),
    "JAX sign": ("wave", "jax_ops.py", SECOND_ORDER, r"\1-", "jax"),
    "JAX order stuck": ("wave", "jax_ops.py", r"\(\*wrt, i\)", "(i,)", "jax"),
    "JAX row's sum": (
        "pooled",
        "jax_ops.py",
        r"jnp\.sum\(x",
        "jnp.sum(jax.lax.stop_gradient(x)",
        "jax",
    ),
}


@pytest.fixture
def copy(generate, tmp_path, monkeypatch):
    """The package again, under a name that nothing has imported."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("GEN_OPS_BACKEND", raising=False)
    clean, no_bytecode = Path(generate(OPS).__file__).parent, shutil.ignore_patterns("*.pyc")
    return shutil.copytree(clean, tmp_path / f"planted_{tmp_path.name}", ignore=no_bytecode)


def run_generated_test(package, op, implementation, monkeypatch):
    kind, name = TESTS[op]
    module = importlib.import_module(f"{package.name}.tests.test_{kind}")
    assert implementation in module.IMPLEMENTATIONS
    getattr(module, f"test_{name}")(*module.CASES, "float64", implementation, monkeypatch)


@pytest.mark.parametrize("implementation", sorted({fault[-1] for fault in FAULTS.values()}))
def test_the_package_passes_as_generated(copy, implementation, monkeypatch):
    for op in TESTS:
        run_generated_test(copy, op, implementation, monkeypatch)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(copy, fault, monkeypatch):
    op, name, pattern, wrong, implementation = FAULTS[fault]
    text, count = re.subn(pattern, wrong, (copy / name).read_text("utf-8"), flags=re.DOTALL)
    assert count
    (copy / name).write_text(text, "utf-8")
    with pytest.raises((AssertionError, pytest.fail.Exception), match=f"{op}, "):
        run_generated_test(copy, op, implementation, monkeypatch)


def test_backends_may_differ_by_a_rounding_beside_the_largest_float():
    points = suite._Points(suite.Case("same", dumps(variable("x"))), "float64")
    points.expected[()].status[:] = suite.Status.UNKNOWN
    huge = np.full(len(points.rows), 1e306)
    points.expected[()].exact[:] = points.expected[()].tolerance[:] = 0
    suite._require_agreement(points, (), huge * (1 + 1e-15), huge, "C")
    with pytest.raises(AssertionError, match="times the tolerance"):
        suite._require_agreement(points, (), huge * (1 + 1e-11), huge, "C")
