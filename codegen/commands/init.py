"""`gen-ops init`."""

from __future__ import annotations

import os
from importlib.resources import files
from pathlib import Path

import click

from ..atomic import write_all
from ..errors import BadInput, Problem
from .project import bare_command, config_option, quiet_option


@click.command("init")
@config_option
@quiet_option
def init(config: Path, quiet: bool) -> None:
    """Write a commented starter ops.toml, never over an existing one."""
    starter = files("gen_ops.templates").joinpath("starter.toml").read_bytes()
    if os.path.lexists(config):
        raise BadInput(Problem("it already exists, and is left as it is", str(config)))
    write_all({config: starter})
    if not quiet:
        click.echo(f"Wrote {config}. Add your formulas to it, then run `{bare_command(config)}`.")
