"""`gen-ops audit`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click
from gen_ops.symbolic.rows import is_rowwise

from ..driver import build_ops
from ..errors import BadInput, Problem, did_you_mean
from ..program import DTYPES, Dtype
from ..read import Library
from ..spec import OpSpec
from ..targets.describe import call_text
from .project import TAKES_A_FORMULA, config_option, count

if TYPE_CHECKING:
    from ..audit.findings import Audit
    from ..audit.implementation import Implementation

FINDING = 1

_EXAMPLES = """\b
Examples:
  gen-ops audit tanh torch:tanh --framework torch
  gen-ops audit "x*sigmoid(x)" jax.nn:silu --framework jax
  gen-ops audit focal losses.py:focal --framework torch --param gamma=1

Exit status: 0 nothing found, 1 a finding, 2 bad input.
"""


@click.command("audit", epilog=_EXAMPLES, context_settings=TAKES_A_FORMULA)
@click.argument("op")
@click.argument("target", metavar="MODULE:FUNCTION")
@click.option(
    "--framework",
    type=click.Choice(["torch", "jax", "engine"]),
    help="What FUNCTION is written for. Optional if MODULE is named for torch or JAX.",
)
@click.option("--order", type=click.IntRange(1, 2), default=2, show_default=True)
@click.option("--dtype", type=click.Choice(DTYPES), help="Try only this one.")
@click.option("--param", "params", multiple=True, metavar="NAME=VALUE", help="Hold a param still.")
@config_option
def audit(
    op: str,
    target: str,
    framework: str | None,
    order: int,
    dtype: Dtype | None,
    params: Sequence[str],
    config: Path,
) -> None:
    """Hold an existing function and its gradients against a formula.

    OP is an op of ops.toml, a standard op, or a formula in quotes. FUNCTION is called with the
    op's inputs and data, and with the params that it has keywords for.
    """
    from ..audit.frameworks import open_framework
    from ..audit.implementation import Implementation, Raised, load
    from .lookup import find_op

    library = find_op(op, config)
    if library.ops[0].is_shaped:
        cause = "audit takes no op with shapes; check the function with gen_ops.testing.check_grad"
        raise BadInput(Problem(cause, op=library.ops[0].name))
    fixed = _fixed_params(library.ops[0], params)
    spec = _with_defaults(replace(library.ops[0], order=order), fixed)
    backend = open_framework(framework or _guess_framework(target))
    implementation = Implementation(load(target, [Path(), config.parent]), backend, spec)
    varied = [name for name in implementation.params if name not in fixed]
    try:
        audits = list(_audits(library, spec, implementation, [dtype] if dtype else DTYPES, varied))
    except Raised as error:
        raise BadInput(Problem(f"calling {target} as {call_text(spec)}: {error}")) from None
    if not all(outcome.count for outcome in audits):
        raise BadInput(Problem("the formula is real at no point tried; give it a `domain`"))
    for result, outcome in enumerate(audits):
        which = f", result {result}" if spec.returns_tuple else ""
        click.echo(
            f"{target} against {call_text(spec)}{which}: {count(outcome.count, outcome.unit)}"
        )
        click.echo("\n".join(_lines(outcome)))
    if unpassed := [
        (p.name, p.default) for p in spec.params if p.name not in implementation.params
    ]:
        assumed = ", ".join(f"{name} = {default}" for name, default in unpassed)
        click.echo(f"note: assumed {assumed}, as the function has no such keyword")
    faults = sum(f.kind != "declared" for outcome in audits for f in outcome.findings)
    click.echo(f"{count(faults, 'finding')}." if faults else "No findings.")
    if faults:
        raise click.exceptions.Exit(FINDING)


def _audits(
    library: Library,
    spec: OpSpec,
    implementation: Implementation,
    dtypes: Sequence[Dtype],
    varied: Sequence[str],
) -> Iterator[Audit]:
    """One for each result."""
    from ..audit.elementwise import audit_elementwise
    from ..audit.rows import audit_rows

    for result in range(len(spec.results)):
        if is_rowwise(spec.results):
            yield audit_rows(spec, implementation, result, dtypes, varied)
        else:
            built = build_ops(library)[0].results if implementation.is_generated else ()
            caveats = built[result].caveats if built else ()
            yield audit_elementwise(spec, implementation, result, dtypes, varied, caveats)


def _guess_framework(target: str) -> str:
    words = set(re.split(r"[\W_]", target.rpartition(":")[0])) & {"torch", "jax"}
    if len(words) != 1:
        raise click.UsageError("Say what the function is for: --framework torch, jax or engine.")
    return words.pop()


def _fixed_params(spec: OpSpec, assignments: Sequence[str]) -> dict[str, float]:
    domains = {param.name: param.domain for param in spec.params}
    fixed = {}
    for name, _, text in (map(str.strip, a.partition("=")) for a in assignments):
        if name not in domains:
            raise BadInput(Problem(f"no param {name!r}{did_you_mean(name, domains)}", op=spec.name))
        try:
            fixed[name] = float(text)
        except ValueError:
            fixed[name] = math.nan
        if fixed[name] not in domains[name]:
            cause = f"--param {name} needs a number in {domains[name]}, not {text!r}"
            raise BadInput(Problem(cause, op=spec.name))
    return fixed


def _with_defaults(spec: OpSpec, values: dict[str, float]) -> OpSpec:
    params = (replace(p, default=values.get(p.name, p.default)) for p in spec.params)
    return replace(spec, params=tuple(params))


def _lines(outcome: Audit) -> Iterator[str]:
    for finding in sorted(outcome.findings, key=lambda finding: finding.kind != "wrong rule"):
        colour = {"lost digits": "yellow", "declared": None}.get(finding.kind, "red")
        yield f"\n{click.style(finding.kind, colour)}: {finding.label}: {finding.detail}"
        widths = [max(map(len, column)) for column in zip(*finding.examples, strict=True)]
        for point, got, exact in finding.examples:
            yield f"    {point:{widths[0]}}   got {got:{widths[1]}}   exact {exact}"
    yield "".join(f"\nfine: {label}" for label in outcome.passed) + "\n"
