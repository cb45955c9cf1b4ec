"""`gen-ops wheel`."""

from __future__ import annotations

import re
from pathlib import Path

import click

from ..driver import build_ops
from ..targets import render
from .generate import custom_files, echo_warning, report_caveats
from .project import config_option, open_library, quiet_option

# For each of zig's targets, the tag of its wheels.
PLATFORMS = {
    "linux-x86_64": ("x86_64-linux-gnu.2.17", "manylinux_2_17_x86_64"),
    "linux-aarch64": ("aarch64-linux-gnu.2.17", "manylinux_2_17_aarch64"),
    "macos-x86_64": ("x86_64-macos.11.0", "macosx_11_0_x86_64"),
    "macos-aarch64": ("aarch64-macos.11.0", "macosx_11_0_arm64"),
    "windows-x86_64": ("x86_64-windows-gnu", "win_amd64"),
}
_EXAMPLES = """\b
Examples:
  gen-ops wheel --version 1.2
  gen-ops wheel --name my-ops --platform linux-x86_64 --platform macos-aarch64
"""


def _name(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name, re.ASCII):
        raise click.BadParameter("use ASCII letters and digits, with - _ or . between them")
    return name


def _version(_: click.Context, __: click.Parameter, version: str) -> str:
    from packaging.version import InvalidVersion, Version

    try:
        return str(Version(version))
    except InvalidVersion:
        raise click.BadParameter(f"{version!r} is not a version, as 1.2 or 1.2rc1 are") from None


@click.command("wheel", epilog=_EXAMPLES)
@click.option("--name", callback=_name, help="The name for pip.  [default: the package's]")
@click.option("--version", default="0.1.0", callback=_version, show_default=True)
@click.option(
    "--platform",
    "platforms",
    type=click.Choice(list(PLATFORMS)),
    multiple=True,
    help="Build a portable wheel for it, with the zig extra.  [default: this machine]",
)
@click.option("--output", "-o", type=click.Path(path_type=Path), help="[default: ./dist]")
@config_option
@quiet_option
@click.pass_context
def wheel(
    context: click.Context,
    name: str | None,
    version: str,
    platforms: tuple[str, ...],
    output: Path | None,
    config: Path,
    quiet: bool,
) -> None:
    """Build the package as a wheel, with its kernels compiled.

    Its users need no compiler, no SymPy and no gen-ops.
    """
    from ..output.wheel import Toolchain, write_wheel

    library = open_library(config)
    name = _name(context, context.command.params[0], name or library.package.name)
    toolchains = [Toolchain.of_zig(*PLATFORMS[each]) for each in platforms] or [Toolchain.here()]
    ops = build_ops(library, progress=not quiet)
    report_caveats(library, ops, False, echo_warning)
    files = render(ops, [*library.targets, "c"], with_tests=False)
    files |= custom_files(library, ops, files)
    for toolchain in toolchains:
        about = library.package.name, str(name), version
        click.echo(write_wheel(output or Path("dist"), *about, files, toolchain))
