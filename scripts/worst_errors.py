"""Write the standard ops' worst errors into docs/accuracy.md, from what `gen-ops verify` found.

Run `gen-ops verify` first. It takes about an hour on two cores, and its findings stay in the cache
for each op whose kernels have not changed since.
"""

import re
import sys
from pathlib import Path

from gen_ops.codegen.commands.project import open_library
from gen_ops.codegen.driver import cache
from gen_ops.codegen.holes.findings import Findings
from gen_ops.codegen.holes.package import fingerprint

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/accuracy.md"
SECTION = re.compile(r"(?<=<!-- worst errors -->\n).*?(?=<!-- end of worst errors -->)", re.DOTALL)


def table(findings: dict[str, Findings]) -> str:
    lines = ["| Op | float32 points | float32 | float64 | Holes |", "|---|---|---|---|---|"]
    for name, found in findings.items():
        points = found.counts["swept"] + found.counts["sieved"]
        cells = [f"`{name}`", "all" if found.counts["swept"] == 2**32 else f"{points / 1e6:.2g}M"]
        for dtype in ("float32", "float64"):
            errors = [e for e in found.errors if e.dtype == dtype and not e.is_warned]
            orders = sorted({len(error.wrt) for error in errors})
            each = ([e for e in errors if len(e.wrt) == order] for order in orders)
            cells.append(", ".join(max(own, key=lambda e: e.roundings).size for own in each))
        kinds = {"warned" if e.is_warned else "unwarned" for e in found.errors if e.is_hole}
        lines.append(f"| {' | '.join(cells)} | {', '.join(sorted(kinds))} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    library = open_library(ROOT / "ops.toml")
    findings = {op.name: cache.load(fingerprint(library.package, op)) for op in library.ops}
    if missing := [name for name, found in findings.items() if found is None]:
        sys.exit(f"First run: gen-ops verify {' '.join(missing)}")
    text, count = SECTION.subn(lambda _: table(findings), PAGE.read_text(encoding="utf-8"))
    if count != 1:
        sys.exit(f"{PAGE} must have one marked section for the table")
    PAGE.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
