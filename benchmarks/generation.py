"""Time the generator: cold, checking, after one edit, with ten times the ops, and on import.

    python benchmarks/generation.py [--config OPS_TOML] [--scaling]

Everything happens in a temporary folder with an empty cache.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCALED = (
    "log(1 + exp({k}*x))",
    "x*tanh({k}*x)",
    "sqrt({k} + x**2) - x",
    "(exp({k}*x) - 1)/x",
    "x/(1 + exp(-{k}*x))",
    "log(cosh({k}*x))",
)
IMPORT = (
    "import time, numpy; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
)


def run(folder: Path, *arguments: str) -> tuple[float, str]:
    environment = os.environ | {"GEN_OPS_CACHE_DIR": str(folder / "cache")}
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, check=True
    )
    return time.perf_counter() - start, done.stdout.decode()


def gen_ops(folder: Path, text: str, *arguments: str) -> float:
    (folder / "ops.toml").write_text(text, encoding="utf-8")
    return run(folder, "-m", "gen_ops.codegen", *arguments)[0]


def copies(count: int) -> str:
    """Ops of the same kinds, each with its own constant so that the cache cannot share them."""
    formulas = [formula.format(k=1 + (k + 1) / 16) for k in range(count) for formula in SCALED]
    return "".join(f'[ops.op{i}]\nexpr = "{formula}"\n' for i, formula in enumerate(formulas))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--config", type=Path, default=Path("ops.toml"))
    parser.add_argument("--scaling", action="store_true")
    options = parser.parse_args()
    text = options.config.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        count = len(re.findall(r"^\[ops\.", text, re.MULTILINE))
        print(f"{count} ops, cold, kernels built: {gen_ops(folder, text):.1f} s")
        print(f"--check, unchanged: {gen_ops(folder, text, '--check'):.2f} s")
        [package] = (lock.parent.name for lock in folder.glob("*/gen-ops.lock"))
        imports = [float(run(folder, "-c", IMPORT.format(package))[1]) for _ in range(7)]
        print(f"import, after NumPy: {1000 * statistics.median(imports):.0f} ms")
        edited = text + '\n[ops.edited]\nexpr = "x*tanh(log(1 + exp(2*x)))"\n'
        print(f"one op changed: {gen_ops(folder, edited):.1f} s")
    if options.scaling:
        times = []
        for count in (1, 10):
            with tempfile.TemporaryDirectory() as name:
                times.append(gen_ops(Path(name), copies(count)))
        print(f"6 ops: {times[0]:.1f} s; 60 ops: {times[1]:.1f} s; {times[1] / times[0]:.1f} times")


if __name__ == "__main__":
    main()
