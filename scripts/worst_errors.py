"""Write the worst errors of the standard ops of one argument into docs/accuracy.md.

They come from `gen-ops verify`, whose findings stay in the cache until an op's kernels change. This
script names the ops that still need a run. All of them take about an hour on two cores.
"""

import itertools
import re
import sys
from pathlib import Path

from gen_ops.codegen.commands.project import open_library
from gen_ops.codegen.driver import cache
from gen_ops.codegen.holes.findings import Findings
from gen_ops.codegen.holes.package import fingerprint
from gen_ops.codegen.program import DTYPES
from gen_ops.symbolic.rows import is_rowwise

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/accuracy.md"
COLUMNS = 3
HEAD = "| Op | float32 | float64 " * COLUMNS + "|\n" + "|---" * 3 * COLUMNS + "|\n"
TABLE = re.compile(re.escape(HEAD) + r"(?:\|.*\n)*")


def cells(name: str, found: Findings) -> str:
    errors = ([e for e in found.errors if e.dtype == dtype] for dtype in DTYPES)
    return " | ".join([f"`{name}`", *(max(own, key=lambda e: e.roundings).size for own in errors)])


def table(findings: dict[str, Findings]) -> str:
    entries = [cells(name, findings[name]) for name in sorted(findings)]
    height = -(-len(entries) // COLUMNS)
    columns = (entries[start : start + height] for start in range(0, len(entries), height))
    lines = itertools.zip_longest(*columns, fillvalue="| |")
    return HEAD + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    library = open_library(ROOT / "ops.toml")
    findings = {
        op.name: cache.load(fingerprint(library.package, op))
        for op in library.ops
        if len(op.inputs + op.data) == 1 and not (op.is_shaped or is_rowwise(op.results))
    }
    missing = [n for n, found in findings.items() if not found or found.counts["swept"] < 2**32]
    if missing:
        sys.exit(f"First run: gen-ops verify {' '.join(missing)}")
    text, count = TABLE.subn(lambda _: table(findings), PAGE.read_text(encoding="utf-8"))
    if count != 1:
        sys.exit(f"{PAGE} must have one table of worst errors")
    PAGE.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
