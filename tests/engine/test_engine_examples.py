import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def figures(script):
    """The `name: number` lines that a script prints."""
    # On a busy machine, BLAS threads that wait for each other make small products ten times slower.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert run.returncode == 0, run.stderr
    lines = (line.rpartition(": ") for line in run.stdout.splitlines())
    return {name: float(number) for name, _, number in lines}


def test_digits_with_a_gradient_penalty():
    pytest.importorskip("sklearn")
    found = figures(EXAMPLES / "digits.py")
    assert found["penalised held-out accuracy"] > 0.95
    assert found["penalised squared input gradient"] < 0.8 * found["plain squared input gradient"]


def test_beam_equation():
    assert figures(EXAMPLES / "beam.py")["largest error over largest deflection"] < 1e-3


def test_student_t_matches_scipy(tmp_path, gen_ops_command):
    for name in ("ops.toml", "fit.py"):
        shutil.copy(EXAMPLES / "student_t" / name, tmp_path)
    run = gen_ops_command(tmp_path)
    assert run.returncode == 0, run.stderr
    found = figures(tmp_path / "fit.py")
    for name in ("df", "loc", "scale"):
        assert found[f"gen-ops {name}"] == pytest.approx(found[f"scipy.stats {name}"], rel=1e-3)


def test_focal_loss_finds_the_rare_class():
    for package in ("sklearn", "xgboost", "lightgbm"):
        pytest.importorskip(package)
    found = figures(EXAMPLES / "focal_boosting.py")
    assert found["share of eights"] < 0.1
    for booster in ("XGBoost", "LightGBM"):
        assert found[f"{booster} average precision"] > 0.9
        assert found[f"{booster} held-out loss"] < found["starting held-out loss"]


def test_newton_fits_a_rotation_from_the_identity():
    found = figures(EXAMPLES / "fit_rotation.py")
    assert found["steps"] < 10
    assert found["distance from SciPy's fit"] < 1e-12


def test_a_mean_and_a_dispersion_are_boosted(tmp_path, gen_ops_command):
    pytest.importorskip("lightgbm")
    shutil.copytree(EXAMPLES / "negative_binomial", tmp_path, dirs_exist_ok=True)
    run = gen_ops_command(tmp_path)
    assert run.returncode == 0, run.stderr
    found = figures(tmp_path / "fit.py")
    assert found["boosted held-out loss"] < found["true held-out loss"] + 0.02
    assert found["constant held-out loss"] > found["true held-out loss"] + 0.2
    assert found["mean error of the log dispersion"] < 0.2
