"""The speed benchmark keeps working. Nothing here asserts a time."""

import json
import runpy
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return lambda name: import_module(f"harness.{name}")


def test_one_cell_is_timed_and_merged_with_saved_results(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    results = tmp_path / "times.json"
    results.write_text(json.dumps({"tanh float32 2^10": {"compile": 1.0}}))
    command = [sys.executable, ROOT / "benchmarks" / "speed.py", "--seconds=0.003"]
    command += ["--op=tanh", "--dtype=float32", "--power=10"]
    command += ["--contender=gen-ops", "--contender=eager", "--contender=jit"]
    command += [f"--results={results}", f"--cache={tmp_path}"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    [times] = json.loads(results.read_text()).values()
    assert set(times) == {"gen-ops", "eager", "jit", "compile"}
    assert "\ntanh float32 2^10," in run.stdout


@pytest.mark.parametrize("wrong", [[1.0, 2.01], [1.0, np.nan], [1.0]])
def test_a_contender_with_another_result_stops_the_run(harness, wrong):
    cell = harness("cells").Cell("tanh", "float32", 10)
    samples = {"first": [np.array([1.0, 2.0])], "second": [np.array(wrong)]}
    with pytest.raises(AssertionError, match="result 0 of second"):
        harness("race").check_agreement(cell, samples)


@pytest.mark.parametrize("work", ["step", "penalty"])
def test_every_layer_agrees_with_pytorchs_own(harness, generate, work):
    pytest.importorskip("torch")
    package = generate((ROOT / "benchmarks" / "layers.toml").read_text(encoding="utf-8")).__name__
    for name in harness("cpu_layers").LAYERS:
        cell, race = harness("cells").Cell(name, "float32", 18, work), harness("race")
        contenders = (f"harness.with_torch:{each}" for each in ("layer", "our_layer"))
        race.check_agreement(cell, {c: race._prepare(c, cell, package) for c in contenders})


def test_figures_replace_the_last_ones_on_the_page(harness, tmp_path):
    for package in ("matplotlib", "torch", "jax"):
        pytest.importorskip(package)
    page, report = Path(shutil.copy(ROOT / "docs" / "speed.md", tmp_path)), harness("report")
    log, sin = (harness("cells").Cell(op, "float64", 10) for op in ("log", "sin"))
    comparisons = [report.Comparison("Peers", ["gen-ops"], ["eager", "jit"])]
    for ours in (1.0, 2.0):
        times = {
            log: {"gen-ops": ours, "eager": 1.0, "jit": 3.0, "g*x": 0.3},
            sin: {"gen-ops": ours, "eager": 20.0, "jit": 16.0, "g*x": 0.3},
        }
        report.publish("engine", times, comparisons, harness("cells").passes, tmp_path)
    text = page.read_text(encoding="utf-8")
    assert text.count("| Peers |") == 1
    assert "| **2.00** | 1 of 2 | 0.50, `log float64 2^10` |" in text
    assert (tmp_path / "speed-engine.csv").read_text(encoding="utf-8").endswith(",8.00,0.45\n")
    report.draw(times, comparisons, tmp_path / "speed.svg")
    assert "<svg" in (tmp_path / "speed.svg").read_text(encoding="utf-8")


def test_the_gpu_benchmark_runs_and_counts(monkeypatch):
    torch = pytest.importorskip("torch")
    pytest.importorskip("triton")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setenv("GEN_OPS_BACKEND", "triton")
    script = runpy.run_path(str(ROOT / "benchmarks" / "gpu.py"))
    layers = script["LAYERS"]
    assert all(script["race"](layers["rms_norm"], 64, torch.bfloat16)[:2])
    # Launches, reads and writes: no more than Liger's.
    limits = {"rms_norm": ["1; 1; 1", "2; 1; 1"], "cross_entropy": ["1; 2; 0", "1; 1; 1"]}
    for name, counts in limits.items():
        layer = layers[name]._replace(width=min(layers[name].width, 3 * 4096))
        *found, _, spilled = script["count"](layer, 8192, torch.bfloat16)
        assert (found, spilled) == (counts, "0")
