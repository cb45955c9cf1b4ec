"""Layers through torch_ops and jax_ops, against each library's own. The method is in docs/speed.md.

Usage: python benchmarks/layers.py --docs    (needs torch, jax and matplotlib)
"""

from __future__ import annotations

import itertools
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import click
from harness import options, report
from harness.cells import Cell
from harness.cpu_layers import DTYPES, LAYERS, POWERS, SMALL_CALL, WORKS, passes
from harness.race import LIMIT, measure

CONTENDERS = {
    "torch_ops": "harness.with_torch:our_layer",
    "torch_ops compiled": "harness.with_torch:our_compiled_layer",
    "eager": "harness.with_torch:layer",
    "compile": "harness.with_torch:compiled_layer",
    "jax_ops": "harness.with_jax:our_layer",
    "jit": "harness.with_jax:layer",
    LIMIT: "harness.with_torch:bare_pass",
}
COMPARISONS = [
    report.Comparison("PyTorch, both eager", ["torch_ops"], ["eager"]),
    report.Comparison(
        "PyTorch, each at its best", ["torch_ops", "torch_ops compiled"], ["eager", "compile"]
    ),
    report.Comparison("JAX, both under jit", ["jax_ops"], ["jit"]),
]


def generate(folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_suffix(".toml"), folder / "ops.toml")
    subprocess.run([sys.executable, "-m", "gen_ops.codegen"], cwd=folder, check=True)
    sys.path.insert(0, str(folder.absolute()))
    return "generated"


@click.command(help=__doc__, context_settings={"show_default": True})
@options.among("--layer", "layers", LAYERS)
@options.among("--dtype", "dtypes", DTYPES)
@click.option("--power", "powers", type=click.IntRange(18), multiple=True, default=POWERS)
@options.among("--work", "works", WORKS)
@options.among("--contender", "names", CONTENDERS)
@options.seconds
@options.cache
@options.warm
@options.results
@options.docs
def main(
    layers: Any, dtypes: Any, powers: Any, works: Any, names: Any, docs: bool, **rest: Any
) -> None:
    product = itertools.product(powers, works, dtypes, layers)
    cells = [SMALL_CALL, *(Cell(op, dtype, power, work) for power, work, dtype, op in product)]
    contenders, package = {n: CONTENDERS[n] for n in names}, generate(rest["cache"] / "layers")
    if times := measure(cells, contenders, (), package, **rest):
        small = 1 / COMPARISONS[0].ratio(times.pop(SMALL_CALL))
        note = (
            f"A step of `torch_ops.mish` on 8 elements takes {small:.2f} times the built-in's time."
        )
        report.publish("layers", times, COMPARISONS, passes, options.DOCS if docs else None, note)
        if docs:
            report.draw(times, COMPARISONS, options.DOCS / "speed.svg")


if __name__ == "__main__":
    main()
