"""The options that both commands take."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
from gen_ops.cache import cache_dir

DOCS = Path(__file__).parents[2] / "docs"


def among(flag: str, name: str, choices: Iterable[str]) -> Any:
    listed = list(choices)
    return click.option(flag, name, type=click.Choice(listed), multiple=True, default=listed)


package = click.option("--package", default="gen_ops.ops", help="The generated package to time.")
seconds = click.option("--seconds", default=0.09, help="Timing for each contender in each cell.")
cache = click.option(
    "--cache",
    type=Path,
    default=cache_dir() / "benchmarks",
    envvar="GEN_OPS_BENCHMARK_CACHE",
    show_envvar=True,
    help="Where the peers keep what they compile.",
)
warm = click.option("--warm", is_flag=True, help="Only compile, one contender after another.")
results = click.option(
    "--results", type=Path, help="A JSON file of times to merge with and update."
)
docs = click.option("--docs", is_flag=True, help="Write the figures into docs/.")
