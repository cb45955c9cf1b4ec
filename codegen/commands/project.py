"""What the commands that read `ops.toml` share."""

from __future__ import annotations

from pathlib import Path

import click

from ..read import Library, read_library
from ..targets import TARGETS

DEFAULT_CONFIG = Path("ops.toml")


def _resolve_config(context: click.Context, _: click.Parameter, path: Path | None) -> Path:
    """`--config` works before a subcommand as well as after it."""
    if path is None:
        return Path(context.parent.params["config"]) if context.parent else DEFAULT_CONFIG
    return path / DEFAULT_CONFIG if path.is_dir() else path


config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    callback=_resolve_config,
    help="The file of ops.  [default: ./ops.toml]",
)


def open_library(config: Path) -> Library:
    return read_library(config, list(TARGETS))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
