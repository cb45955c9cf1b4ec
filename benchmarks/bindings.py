"""Forward plus backward through torch_ops and jax_ops, against the formula typed into each.

Usage: python benchmarks/bindings.py --docs    (needs torch and jax)
"""

from __future__ import annotations

import itertools
from pathlib import Path

import click
from harness import options, report
from harness.cells import DTYPES, Cell
from harness.race import Race, check_agreement

CONTENDERS = {
    "torch_ops": "harness.with_torch:binding",
    "typed, eager": "harness.with_torch:typed",
    "typed, compiled": "harness.with_torch:typed_compiled",
    "jax_ops": "harness.with_jax:binding",
    "typed, jit": "harness.with_jax:typed",
}
RIVALS = {"typed, eager": "torch_ops", "typed, compiled": "torch_ops", "typed, jit": "jax_ops"}


@click.command(help=__doc__, context_settings={"show_default": True})
@options.package
@options.seconds
@options.cache
@options.docs
def main(package: str, seconds: float, cache: Path, docs: bool) -> None:
    rows = []
    with Race(CONTENDERS, package, cache) as race:
        for op, dtype in itertools.product(("mish", "focal"), DTYPES):
            cell = Cell(op, dtype, 20)
            check_agreement(cell, race.prepare(cell))
            times = race.time(seconds)
            rows.append([str(cell), *(_entry(name, times) for name in CONTENDERS)])
    table = report.table(["cell", *CONTENDERS], rows)
    click.echo(table)
    if docs:
        report.fill(options.DOCS, "bindings", f"Measured on {report.machine()}.\n\n{table}")


def _entry(name: str, times: report.Seconds) -> str:
    ratio = f" ({times[name] / times[RIVALS[name]]:.1f}x)" if name in RIVALS else ""
    return report.microseconds(times[name]) + ratio


if __name__ == "__main__":
    main()
