"""`gen-ops report`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from ..atomic import write_all
from ..driver import build_ops, cache
from ..driver.workers import Failure, run_with_progress
from ..errors import BadInput, Problem, did_you_mean
from ..program import Op
from ..read import Library
from ..stamp import is_stamped
from .project import config_option, count, open_library, quiet_option


@click.command("report")
@click.argument("names", nargs=-1, metavar="[OP]...")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write the page.  [default: report.html, beside ops.toml]",
)
@config_option
@quiet_option
def report(names: Sequence[str], output: Path | None, config: Path, quiet: bool) -> None:
    """Write an HTML page of each op's maths, plots and errors.

    It works offline. Name some ops to leave the others out.
    """
    from ..report.page import page

    library = _chosen(open_library(config), names)
    path = output or config.parent / "report.html"
    _check_place(path, library)
    ops = build_ops(library, progress=not quiet)
    text = page(config.resolve().parent.name, ops, _cards(library, ops, quiet))
    write_all({path: text.encode()})
    if not quiet:
        click.echo(f"Wrote {path}: {count(len(ops), 'op')}.")


def _chosen(library: Library, names: Sequence[str]) -> Library:
    specs = {spec.name: spec for spec in library.ops}
    for name in names:
        if name not in specs:
            raise BadInput(
                Problem(f"no op {name!r}{did_you_mean(name, specs)}", library.document.name)
            )
    return replace(library, ops=tuple(specs[name] for name in dict.fromkeys(names or specs)))


def _check_place(path: Path, library: Library) -> None:
    if path.is_file() and (content := path.read_bytes()) and not is_stamped(content):
        cause = "gen-ops did not write this file, so it will not replace it; use --output"
        raise BadInput(Problem(cause, str(path)))
    if library.package.resolve() in path.resolve().parents:
        raise BadInput(Problem("it would lie inside the generated package", str(path)))


def _cards(library: Library, ops: Sequence[Op], quiet: bool) -> list[str]:
    # Made here, the first card loads what every worker would otherwise load for itself.
    card = functools.partial(_card, library.package)
    cards = {ops[0].spec.name: card(ops[0])}
    for op, outcome in run_with_progress(card, ops[1:], "Plotting", not quiet):
        if isinstance(outcome, Failure):
            raise BadInput(library.problem(op.spec.name, outcome.cause))
        cards[op.spec.name] = outcome
    return [cards[op.spec.name] for op in ops]


def _card(package: Path, op: Op) -> str:
    from ..holes.package import fingerprint
    from ..holes.plan import glance
    from ..report.page import card

    verified = cache.load(fingerprint(package, op.spec))
    return card(op, verified or glance(op), is_verified=bool(verified))
