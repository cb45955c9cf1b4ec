"""Write docs/ops.md, the table of the standard ops, from ops.toml."""

import re
from collections.abc import Iterator
from pathlib import Path

from gen_ops.codegen.commands.project import open_library
from gen_ops.codegen.spec import OpSpec
from gen_ops.codegen.targets.describe import call_text, domains, shapes, typed_lines

ROOT = Path(__file__).parents[1]
SOURCE, PAGE = ROOT / "ops.toml", ROOT / "docs/ops.md"

_INTRODUCTION = """\
<!-- Written from ops.toml by `python scripts/list_ops.py`. Do not edit. -->

# The standard ops

`from gen_ops import ops` gives these {count} ops, generated from [ops.toml](../ops.toml). They are
also in `ops.numpy_ops`, `ops.torch_ops` and `ops.jax_ops`. `gen-ops explain NAME` shows an op's
derivatives, its stable forms and any accuracy warning.
"""
# A comment on a line of its own starts a section.
_SECTION = re.compile(r"^# (.+)\n\n\[ops\.(\w+)\]", re.MULTILINE)


def page() -> str:
    library = open_library(SOURCE)
    titles = {name: title for title, name in _SECTION.findall(library.document.text)}
    lines = [_INTRODUCTION.format(count=len(library.ops)).rstrip()]
    for spec in library.ops:
        if title := titles.get(spec.name):
            lines += [
                "",
                f"## {title}",
                "",
                "| Op | Is | Formula | Shape and domain |",
                "|---|---|---|---|",
            ]
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in _cells(spec)) + " |")
    return "\n".join(lines) + "\n"


def _cells(spec: OpSpec) -> Iterator[str]:
    slopes = "".join(f", with slope `{slope}` by `{name}`" for name, slope in spec.overrides)
    yield f"`{call_text(spec)}`"
    yield " ".join(spec.doc.split())
    lines = [line for line in typed_lines(spec.formula) if not line.startswith("#")]
    yield f"`{'; '.join(lines)}`{slopes}"
    yield ", ".join(f"`{domain}`" for domain in shapes(spec) + domains(spec))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
