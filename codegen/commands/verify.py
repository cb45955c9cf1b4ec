"""`gen-ops verify`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..driver import build_ops, cache
from ..driver.workers import Failure, run_with_progress
from ..errors import BadInput, Problem
from ..program import Op
from ..read import Library
from ..targets.describe import call_text
from .project import TAKES_A_FORMULA, bare_command, config_option, count, open_library, quiet_option

if TYPE_CHECKING:
    from ..holes.findings import Findings
    from ..holes.plan import Job

HOLE = 1

_EXAMPLES = """\b
Examples:
  gen-ops verify
  gen-ops verify softplus mish
  gen-ops verify --quick "x - log1p(x)"

Exit status: 0 no hole, 1 a hole, 2 bad input.
"""


@click.command("verify", epilog=_EXAMPLES, context_settings=TAKES_A_FORMULA)
@click.argument("names", nargs=-1, metavar="[OP]...")
@click.option("--quick", is_flag=True, help="Take a small share of the points.")
@click.option("--allow-warned", is_flag=True, help="Pass a hole that is inside a warned range.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Take other random points.")
@config_option
@quiet_option
def verify(
    names: Sequence[str], quick: bool, allow_warned: bool, seed: int, config: Path, quiet: bool
) -> None:
    """Find each partial's worst error, in roundings, in the generated kernels.

    OP is an op of ops.toml, a standard op, or a formula in quotes; with none, every op of
    ops.toml is verified. An op of one variable is tried at all 2^32 float32 inputs.
    """
    from ..holes.package import fingerprint
    from ..holes.plan import FULL, QUICK, jobs
    from .lookup import find_op

    for name in names:
        if name.startswith("--"):
            raise click.NoSuchOption(name)
    libraries = [find_op(name, config) for name in dict.fromkeys(names)] or [open_library(config)]
    holed, warned = [], []
    with ExitStack() as stack:
        work = [item for each in libraries for item in _kernels(each, config, quiet, stack)]
        for library, op, folder in work:
            found = findings_of(jobs(op, folder, QUICK if quick else FULL, seed), quiet)
            click.echo("\n".join([f"{call_text(op.spec)}: {found.method}", *found.lines(), ""]))
            if library.package != Path():  # a bare formula has no report
                cache.store(fingerprint(library.package, op.spec), found)
            kinds = {error.is_warned for error in found.errors if error.is_hole}
            holed += [op.spec.name] * (False in kinds)
            warned += [op.spec.name] * (kinds == {True})
    endings = [f"holes in {', '.join(holed)}"] if holed else []
    endings += [f"holes only inside the warned ranges of {', '.join(warned)}"] * bool(warned)
    click.echo(f"{count(len(work), 'op')}: {'; '.join(endings) or 'no holes'}.")
    if holed or (warned and not allow_warned):
        raise click.exceptions.Exit(HOLE)


def findings_of(jobs: Sequence[Job], quiet: bool = True) -> Findings:
    """Of one op, from as many processes as there are cores."""
    from ..holes.findings import Findings
    from ..holes.plan import run

    name = jobs[0].op.spec.name
    found = Findings()
    outcomes = run_with_progress(run, jobs, f"Verifying {name}", not quiet)
    # In the order of the jobs, so that a tie is settled the same way each time.
    for _, outcome in sorted(outcomes, key=lambda pair: jobs.index(pair[0])):
        if isinstance(outcome, Failure):
            raise BadInput(Problem(outcome.cause, op=name))
        found.add(outcome)
    if not found.counts["real"]:
        raise BadInput(
            Problem("the formula is real at no point tried; give it a `domain`", op=name)
        )
    return found


def _kernels(
    library: Library, config: Path, quiet: bool, stack: ExitStack
) -> Iterator[tuple[Library, Op, Path]]:
    """Each op, with a package that runs its kernels."""
    from gen_ops.native import Unavailable

    from ..holes.package import scratch_package, shipped

    folder = library.package if library.package != Path() else None
    if folder and not (folder / "__init__.py").is_file():
        raise BadInput(
            Problem(f"there is no package yet; run `{bare_command(config)}`", str(folder))
        )
    ops = build_ops(library, progress=not quiet)
    if not folder or "engine" not in library.targets:
        folder = stack.enter_context(scratch_package(ops, folder))
    for op in ops:
        function = shipped(folder, op.spec)
        try:
            function.backend  # noqa: B018  (compiles the kernels once, for all the workers)
        except (Unavailable, RuntimeError, ValueError) as reason:
            raise BadInput(Problem(str(reason), op=op.spec.name)) from None
        if function.formulas != op.spec.results:
            cause = f"the package has another formula than {config}; run `{bare_command(config)}`"
            click.echo(f"warning: {op.spec.name}: {cause}", err=True)
        yield library, op, folder
