"""Each archive is an ops.toml and its package, as the last release of that format wrote them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from gen_ops.runtime.package import FORMAT

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.tar.gz"))
# What the package's own tests do not reach: large arrays, and every gradient at once.
USE = """
import jax, numpy as np, stored
from gen_ops import func
from stored import jax_ops

def loss(x, y):
    return stored.blend(x, y).sum()

x = np.linspace(-2, 2, 60_000).reshape(200, 300)[:, :150]
assert stored.blend.backend == "c"
np.testing.assert_allclose(stored.blend(x, x[0]), 2 * np.sin(x) * np.exp(-x[0] ** 2))
by_x, by_y = func.grad(lambda x, y: sum(func.grad(loss, (0, 1))(x, y)), (0, 1))(1.0, 0.0)
np.testing.assert_allclose([by_x, by_y], [-2 * np.sin(1), -4 * np.sin(1)])

slope = jax.jit(jax.grad(lambda x: jax_ops.blend(x, 0 * x).sum()))
assert "gen_ops_v1" in slope.lower(x).as_text()
np.testing.assert_allclose(slope(x), 2 * np.cos(x), atol=1e-6)
"""


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def folder(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path


def python(folder, *arguments):
    run = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_every_earlier_format_is_stored():
    assert {f"format-{n}.tar.gz" for n in range(1, FORMAT)} <= {path.name for path in ARCHIVES}


def test_it_passes_its_own_tests(folder):
    assert " passed" in python(folder, "-m", "pytest", "stored")


def test_it_serves_large_arrays_and_joint_gradients(folder):
    pytest.importorskip("jax")
    assert python(folder, "-c", USE + "print('done')") == "done\n"


def test_it_can_be_generated_again(folder, gen_ops_command):
    assert gen_ops_command(folder, "--check").returncode == 1
    assert gen_ops_command(folder).returncode == 0
    assert gen_ops_command(folder, "--check").returncode == 0
