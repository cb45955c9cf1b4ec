"""What the commands that read `ops.toml` share."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from ..read import Library, read_library
from ..targets import TARGETS

DEFAULT_CONFIG = Path("ops.toml")
# A formula such as `-tanh(x)` must not be read as options, least of all as `-h`.
TAKES_A_FORMULA = {"ignore_unknown_options": True, "help_option_names": ["--help"]}


# Both options work before a subcommand as well as after it.
def _resolve_config(context: click.Context, _: click.Parameter, path: Path | None) -> Path:
    if path is None:
        return Path(context.parent.params["config"]) if context.parent else DEFAULT_CONFIG
    return config_file(path)


def config_file(path: Path) -> Path:
    return path / DEFAULT_CONFIG if path.is_dir() else path


def _resolve_quiet(context: click.Context, _: click.Parameter, quiet: bool) -> bool:
    return quiet or bool(context.parent and context.parent.params["quiet"])


config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    callback=_resolve_config,
    help="The file of ops, or its folder.  [default: ./ops.toml]",
)
quiet_option = click.option(
    "--quiet", "-q", is_flag=True, callback=_resolve_quiet, help="Print no progress and no diff."
)


def open_library(config: Path) -> Library:
    return read_library(config, list(TARGETS))


def bare_command(config: Path) -> str:
    """What to type to generate from `config`."""
    options = [] if config == DEFAULT_CONFIG else ["--config", str(config)]
    return shlex.join(["gen-ops", *options])


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
