"""The `gen-ops` command."""

from __future__ import annotations

import gc
import io
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

import click

from .commands.audit import audit
from .commands.explain import explain
from .commands.generate import generate
from .commands.init import init
from .commands.list_ops import list_ops
from .commands.project import config_option, quiet_option
from .commands.report import report
from .commands.verify import verify
from .commands.wheel import wheel
from .errors import BadInput, Problem

BAD_INPUT = 2
INTERRUPTED = 130

_EXAMPLES = """\b
Examples:
  gen-ops init                   write a starter ops.toml
  gen-ops                        generate the package and build its kernels
  gen-ops --check                in CI: fail if the package is out of date
  gen-ops --config ml/ops.toml   use another file
  gen-ops list                   show each op's signature and accuracy
  gen-ops explain softplus       show its derivatives and stable forms
  gen-ops audit tanh torch:tanh  test existing gradients against a formula
  gen-ops verify softplus        find its worst errors, and where they are
  gen-ops report                 write a page of maths, plots and errors
  gen-ops wheel                  build it as a wheel, with compiled kernels
  pytest generated               run the generated tests

Exit status: 0 fine, 1 drift, a finding or a hole, 2 bad input.
"""


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Ends every command's failure with a message, and with a status that is not drift's."""
        try:
            return super().invoke(ctx)
        except BadInput as error:
            click.echo(error, err=True)
        except BrokenPipeError:
            raise
        except OSError as error:
            path = str(error.filename2 or error.filename or "")
            click.echo(Problem(error.strerror or str(error), path), err=True)
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(INTERRUPTED)
        ctx.exit(BAD_INPUT)


@click.group(
    "gen-ops",
    cls=_Group,
    invoke_without_command=True,
    subcommand_metavar="[COMMAND]",
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@config_option
@click.option("--check", is_flag=True, help="Write nothing; show any drift as a diff and exit 1.")
@click.option("--strict", is_flag=True, help="Treat an accuracy warning as an error.")
@quiet_option
@click.version_option(package_name="gen-ops", message="gen-ops %(version)s")
@click.pass_context
def cli(context: click.Context, config: Path, check: bool, strict: bool, quiet: bool) -> None:
    """Generate gradient rules, kernels and tests from the formulas in ops.toml."""
    if context.invoked_subcommand is None:
        generate(config, check, strict, quiet)
    elif check or strict:
        raise click.UsageError("--check and --strict go with a bare `gen-ops`, not a command.")


cli.add_command(audit)
cli.add_command(explain)
cli.add_command(init)
cli.add_command(list_ops)
cli.add_command(report)
cli.add_command(verify)
cli.add_command(wheel)


def main() -> None:
    # As with Ctrl-C, so that workers are stopped and temporary files removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(100_000)  # graphs have millions of nodes, and no cycles
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="gen-ops")
    except Exception:
        traceback.print_exc()
        sys.exit(BAD_INPUT)  # Python's own status, 1, would read as drift
    finally:
        gc.freeze()  # or Python walks the graphs again and again as it exits
