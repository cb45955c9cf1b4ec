import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "gradient_penalty"


def test_training_under_a_gradient_penalty_matches_plain_torch(tmp_path, gen_ops_command):
    pytest.importorskip("torch")
    for name in ("ops.toml", "train.py"):
        shutil.copy(EXAMPLE / name, tmp_path)
    run = gen_ops_command(tmp_path)
    assert run.returncode == 0, run.stderr
    # On a busy machine, threads that wait for each other make small products much slower.
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(
        [sys.executable, tmp_path / "train.py"], env=environment, text=True
    )
    first, last, difference = (float(line.split(": ")[1]) for line in output.splitlines())
    assert last < first / 5
    assert difference < 1e-10
