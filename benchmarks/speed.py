"""gen-ops against PyTorch eager, torch.compile and jax.jit. The method is in docs/speed.md.

Usage: python benchmarks/speed.py --docs    (needs torch and jax)
"""

from __future__ import annotations

import itertools
from typing import Any

import click
from harness import options, report
from harness.cells import DTYPES, OPS, POWERS, Cell, passes
from harness.race import LIMIT, measure

CONTENDERS = {
    "gen-ops": "harness.with_gen_ops:engine",
    "eager": "harness.with_torch:eager",
    "compile": "harness.with_torch:compiled",
    "jit": "harness.with_jax:jitted",
    LIMIT: "harness.with_torch:bare_pass",
}
ENGINE = report.Comparison("The quickest peer", ["gen-ops"], ["eager", "compile", "jit"])


@click.command(help=__doc__, context_settings={"show_default": True})
@options.among("--op", "ops", OPS)
@options.among("--dtype", "dtypes", DTYPES)
@click.option("--power", "powers", type=click.IntRange(10), multiple=True, default=POWERS)
@options.among("--contender", "names", CONTENDERS)
@options.package
@options.seconds
@options.cache
@options.warm
@options.results
@options.docs
def main(ops: Any, dtypes: Any, powers: Any, names: Any, docs: bool, **rest: Any) -> None:
    cells = [Cell(op, dtype, power) for power, dtype, op in itertools.product(powers, dtypes, ops)]
    if times := measure(cells, {name: CONTENDERS[name] for name in names}, ENGINE.theirs, **rest):
        report.publish("engine", times, [ENGINE], passes, options.DOCS if docs else None)


if __name__ == "__main__":
    main()
