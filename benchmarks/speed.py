"""gen-ops against PyTorch eager, torch.compile and jax.jit. The method is in docs/speed.md.

Usage: python benchmarks/speed.py --docs    (needs torch, jax and matplotlib)
"""

from __future__ import annotations

import itertools
import json
from pathlib import Path

import click
from harness import options, report
from harness.cells import DTYPES, OPS, POWERS, Cell
from harness.race import Race, check_agreement

CONTENDERS = {
    "gen-ops": "harness.with_gen_ops:engine",
    "eager": "harness.with_torch:eager",
    "compile": "harness.with_torch:compiled",
    "jit": "harness.with_jax:jitted",
    "g*x": "harness.with_torch:bare_pass",
}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--op", "ops", type=click.Choice(OPS), multiple=True, default=OPS)
@click.option("--dtype", "dtypes", type=click.Choice(DTYPES), multiple=True, default=DTYPES)
@click.option("--power", "powers", type=click.IntRange(10), multiple=True, default=POWERS)
@click.option(
    "--contender", "names", type=click.Choice(CONTENDERS), multiple=True, default=list(CONTENDERS)
)
@options.package
@options.seconds
@options.cache
@click.option("--warm", is_flag=True, help="Only compile, one contender after another.")
@click.option("--results", type=Path, help="A JSON file of times to merge with and update.")
@options.docs
def main(
    ops: tuple[str, ...],
    dtypes: tuple[str, ...],
    powers: tuple[int, ...],
    names: tuple[str, ...],
    package: str,
    seconds: float,
    cache: Path,
    warm: bool,
    results: Path | None,
    docs: bool,
) -> None:
    cells = [Cell(op, dtype, power) for power, dtype, op in itertools.product(powers, dtypes, ops)]
    chosen = {name: CONTENDERS[name] for name in names}
    if warm:
        for name, contender in chosen.items():
            with Race({name: contender}, package, cache) as race:
                for cell in cells:
                    race.prepare(cell)
                    click.echo(f"{cell}: {name} is ready", err=True)
        return

    saved = json.loads(results.read_text()) if results and results.exists() else {}
    with Race(chosen, package, cache) as race:
        for cell in cells:
            samples = race.prepare(cell)
            samples.pop(report.LIMIT, None)
            check_agreement(cell, samples)
            saved.setdefault(str(cell), {}).update(race.time(seconds, report.PEERS))
            click.echo(report.progress(cell, saved[str(cell)]), err=True)
            if results:
                results.write_text(json.dumps(saved, indent=1))
    times = {cell: saved[str(cell)] for cell in cells}
    click.echo(f"{report.details(times)}\n\n{report.summary(times)}")
    if docs:
        report.publish(times, options.DOCS)


if __name__ == "__main__":
    main()
