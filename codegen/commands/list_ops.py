"""`gen-ops list`."""

from __future__ import annotations

from pathlib import Path

import click

from ..driver import build_ops
from ..targets.describe import call_text, caveats
from .project import config_option, count, open_library, quiet_option

_WIDEST_COLUMN = 48


@click.command("list")
@config_option
@quiet_option
def list_ops(config: Path, quiet: bool) -> None:
    """Show each op's signature and whether it is accurate."""
    ops = build_ops(open_library(config), progress=not quiet)
    signatures = [call_text(op.spec) for op in ops]
    width = min(max(map(len, signatures)), _WIDEST_COLUMN)
    for op, signature in zip(ops, signatures, strict=True):
        warnings = caveats(op)
        kind = "row-wise" if op.rows else "shaped" if op.shaped else "accurate"
        verdict = count(len(warnings), "warning") if warnings else kind
        summary = op.spec.doc.strip().partition("\n")[0]
        click.echo(f"{signature:{width}}  order {op.spec.order}  {verdict:11}  {summary}".rstrip())
        for warning in warnings:
            click.echo(f"    {warning}")
