"""`gen-ops explain`."""

from __future__ import annotations

from pathlib import Path

import click

from ..driver import build_ops
from ..program import DTYPES, Dtype
from .project import TAKES_A_FORMULA, config_option

_EXAMPLES = """\b
Examples:
  gen-ops explain softplus
  gen-ops explain "log(1 + exp(x))" --dtype float32
  gen-ops explain "x*tanh(softplus(x))" --latex
"""


@click.command("explain", epilog=_EXAMPLES, context_settings=TAKES_A_FORMULA)
@click.argument("op")
@click.option("--dtype", type=click.Choice(DTYPES), default="float64", show_default=True)
@click.option("--latex", is_flag=True, help="Print the formula and its derivatives as LaTeX.")
@config_option
def explain(op: str, dtype: Dtype, latex: bool, config: Path) -> None:
    """Show an op's derivatives, the form used in each range, and why.

    OP is an op of ops.toml, a standard op, or a formula in quotes.
    """
    from ..explain.write import as_latex, as_text
    from .lookup import find_op

    [built] = build_ops(find_op(op, config))
    text = as_latex(built) if latex else as_text(built, dtype)
    click.echo(text, nl=False)
