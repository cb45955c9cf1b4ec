import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def figures(tmp_path, gen_ops_command):
    """Those that an example prints."""
    pytest.importorskip("torch")

    def figures(example, *arguments):
        for name in ("ops.toml", "train.py"):
            shutil.copy(EXAMPLES / example / name, tmp_path)
        run = gen_ops_command(tmp_path)
        assert run.returncode == 0, run.stderr
        # On a busy machine, threads that wait for each other make small products much slower.
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        command = [sys.executable, tmp_path / "train.py", *arguments]
        output = subprocess.check_output(command, env=environment, text=True)
        return [float(line.split(": ")[1]) for line in output.splitlines()]

    return figures


def test_training_under_a_gradient_penalty_matches_plain_torch(figures):
    first, last, difference = figures("gradient_penalty")
    assert last < first / 5
    assert difference < 1e-10


def test_a_transformer_trains_and_exports_as_in_plain_torch(figures):
    *curves, exported = figures("transformer", "--depth=1", "--steps=60", "--backend=aot_eager")
    for (first, last, gap), tolerance in [(curves[:3], 1e-4), (curves[3:], 0.02)]:
        assert last < first / 2
        assert gap < tolerance
    assert exported < 1e-6
