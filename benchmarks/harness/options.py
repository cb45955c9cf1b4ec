"""The options that both commands take."""

from pathlib import Path

import click
from gen_ops.cache import cache_dir

DOCS = Path(__file__).parents[2] / "docs"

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
docs = click.option("--docs", is_flag=True, help="Write the figures into docs/speed.md.")
