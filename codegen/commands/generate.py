"""A bare `gen-ops`, and `gen-ops --check`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click

from ..driver import build_ops
from ..errors import AccuracyWarning, BadInput
from ..output import drift
from ..output.manifest import MANIFEST
from ..output.plan import Plan, plan
from ..output.write import one_writer, write
from ..program import Op
from ..read import Library
from ..targets import render
from ..targets.describe import caveats
from .project import bare_command, count, open_library

DRIFT = 1
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def generate(config: Path, check: bool, strict: bool, quiet: bool) -> None:
    library, changes = update(config, check, strict, echo_warning, progress=not quiet)
    if not check:
        for change in changes.changes:
            if change.kind == "orphaned":
                click.echo(f"removed {change.path}", err=True)
    elif changes.changes:
        _report_drift(changes, config, quiet)
        raise click.exceptions.Exit(DRIFT)
    if not quiet:
        click.echo(f"{library.package}: {count(len(library.ops), 'op')}, {_outcome(changes)}")


def echo_warning(warning: Warning) -> None:
    click.echo(f"warning: {warning}", err=True)


def update(
    config: Path, check: bool, strict: bool, warn: Callable[[Warning], object], **how: bool
) -> tuple[Library, Plan]:
    """Write the package and build its kernels, unless to `check`. `how` is for `build_ops`."""
    library = open_library(config)
    ops = build_ops(library, **how)
    report_caveats(library, ops, strict, warn)
    files = render(ops, library.targets)
    custom = custom_files(library, ops, files)
    with one_writer(config.parent):
        changes = plan(library, files | custom)
        if not check:
            write(changes)
    if not check:
        _build_kernels([library.package / name for name in files if name.endswith(".c")], warn)
    return library, changes


def custom_files(library: Library, ops: Sequence[Op], taken: Iterable[str]) -> dict[str, str]:
    if not library.templates:
        return {}
    from .. import custom

    return custom.render(ops, library.templates, [*taken, MANIFEST])


def report_caveats(
    library: Library, ops: Sequence[Op], strict: bool, warn: Callable[[Warning], object]
) -> None:
    found = [(op.spec.name, text) for op in ops for text in caveats(op)]
    if strict and found:
        raise BadInput(*(library.problem(name, f"{text} (--strict)") for name, text in found))
    for name, text in [*found, *((op.spec.name, text) for op in ops for text in op.remarks)]:
        warn(AccuracyWarning(f"{name}, {text}"))


def _build_kernels(sources: Sequence[Path], warn: Callable[[Warning], object]) -> None:
    if not sources:
        return
    from gen_ops import native  # `--check` never needs it

    try:
        native.build(sources)
    except native.Unavailable as reason:
        warn(RuntimeWarning(f"the slower NumPy kernels will be used: {reason}"))


def _report_drift(changes: Plan, config: Path, quiet: bool) -> None:
    for change in () if quiet else changes.changes:
        lines = (click.style(line, fg=_DIFF_COLOURS.get(line[0])) for line in drift.diff(change))
        click.echo("\n".join(lines))
    click.echo("\n".join(drift.summary(changes, bare_command(config))))


def _outcome(changes: Plan) -> str:
    removed = sum(change.kind == "orphaned" for change in changes.changes)
    counts = {"written": len(changes.changes) - removed, "removed": removed}
    done = [f"{count(number, 'file')} {verb}" for verb, number in counts.items() if number]
    return ", ".join(done) or "up to date"
