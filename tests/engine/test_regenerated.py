"""A package that is generated anew between its import and its first call."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

OPS = """
[ops.f]
params = {{ {} }}
expr = "{}"

[ops.g]
expr = "{} * sum(x)"
"""
OLD = OPS.format("a = 2.0, b = 3.0", "a * sin(x) + b", 2)
NEW = OPS.format("b = 3.0, a = 2.0", "a * cos(x) + b", 5)
SCRIPT = """
import importlib, shutil, sys
import numpy as np
from numpy.testing import assert_allclose
import generated
{before}
shutil.copytree(sys.argv[1], "generated", dirs_exist_ok=True)
x = np.linspace(0, 1, 5000)
old, new = 2 * np.sin(x) + 3, 2 * np.cos(x) + 3
{after}
"""
ENGINE = """
assert generated.f.backend == "c"
assert_allclose(generated.f(x), old)
assert_allclose(generated.g(x), 5000)
"""
TORCH = """
import torch
assert_allclose(generated.torch_ops.f(torch.tensor(x)), old)
assert_allclose(generated.torch_ops.g(torch.tensor(x)), 5000)
assert generated.torch_ops._library("f")
"""
JAX = """
import jax
assert "gen_ops" in jax.jit(generated.jax_ops.f).lower(x).as_text()
assert_allclose(generated.jax_ops.f(x), old, rtol=1e-6)
"""
RELOAD = """
importlib.reload(generated)
assert_allclose([generated.f.on_backend(name)(x) for name in ("c", "numpy")], [new, new])
assert_allclose(f.on_backend("numpy")(x), old)
"""
CHAIN = "assert_allclose(generated.f.derivatives('x', order=2)(x), [old, new - 3, 3 - old])"
CASES = {
    "engine": ("", ENGINE),
    "deleted": ("", "shutil.rmtree('generated')" + ENGINE),
    "chain": ("generated.f(1.0)", CHAIN),
    "numpy backend": ("", "assert_allclose(generated.f.on_backend('numpy')(x), old)"),
    "numpy_ops": ("", "assert_allclose(generated.numpy_ops.f(x), old)"),
    "reload": ("from generated import f, numpy_ops", RELOAD),
    "torch imported": ("import generated.torch_ops", TORCH),
    "torch later": ("", TORCH),
    "jax imported": ("import generated.jax_ops", JAX),
}


@pytest.mark.parametrize("case", CASES)
def test_the_imported_formula_is_the_one_that_runs(generate, tmp_path, case):
    if (library := case.split()[0]) in ("torch", "jax"):
        pytest.importorskip(library)
    [old], [new] = generate(OLD).__path__, generate(NEW).__path__
    shutil.copytree(old, tmp_path / "generated", ignore=shutil.ignore_patterns("__pycache__"))
    before, after = CASES[case]
    command = [sys.executable, "-c", SCRIPT.format(before=before, after=after), new]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_a_zipped_package_runs_on_numpy(generate, tmp_path):
    project = Path(generate(OLD).__file__).parents[1]
    archive = shutil.make_archive(tmp_path / "ops", "zip", project)
    script = f"import sys; sys.path[:0] = [{archive!r}]; from generated import f; print(f(0.0))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3.0\n"
