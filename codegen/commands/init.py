"""`gen-ops init`."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

import click

from ..errors import BadInput, Problem
from .project import bare_command, config_option, quiet_option


@click.command("init")
@config_option
@quiet_option
def init(config: Path, quiet: bool) -> None:
    """Write a commented starter ops.toml, never over an existing one."""
    starter = files("gen_ops.templates").joinpath("starter.toml").read_bytes()
    config.parent.mkdir(parents=True, exist_ok=True)
    try:
        with config.open("xb") as file:
            file.write(starter)
    except FileExistsError:
        raise BadInput(Problem("it already exists, and is left as it is", str(config))) from None
    if not quiet:
        click.echo(f"Wrote {config}. Add your formulas to it, then run `{bare_command(config)}`.")
