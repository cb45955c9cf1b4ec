"""The tables and the chart of the benchmarks."""

from __future__ import annotations

import csv
import io
import itertools
import math
import os
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple, TypeAlias

import click
from gen_ops.native.runtime import usable_cpus

from .cells import Cell
from .race import LIMIT

Times: TypeAlias = Mapping[Cell, Mapping[str, float]]  # seconds, by contender


class Comparison(NamedTuple):
    name: str
    ours: Sequence[str]
    theirs: Sequence[str]

    def ratio(self, seconds: Mapping[str, float]) -> float:
        """How many times as fast our quickest is as theirs; NaN if either side was not timed."""
        ours, theirs = (
            min((seconds[name] for name in side if name in seconds), default=math.nan)
            for side in (self.ours, self.theirs)
        )
        return theirs / ours


def machine() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    vectors = " with AVX-512" if "avx512f" in text else " with AVX2" if "avx2" in text else ""
    threads = os.environ.get("GEN_OPS_NUM_THREADS")
    return (
        f"{usable_cpus()} cores of {model[1] if model else platform.machine()}{vectors}"
        + (f" (GEN_OPS_NUM_THREADS={threads})" if threads else "")
        + f", PyTorch {version('torch')}, JAX {version('jax')}"
    )


def summary(times: Times, comparisons: Sequence[Comparison]) -> str:
    lines = ["| Comparison | Geometric mean | Cells under 1 | Lowest |", "|---|---|---|---|"]
    for each, work in itertools.product(comparisons, dict.fromkeys(cell.work for cell in times)):
        ratios = {cell: each.ratio(seconds) for cell, seconds in times.items() if cell.work == work}
        worst, losses = min(ratios, key=ratios.__getitem__), sum(r < 1 for r in ratios.values())
        lines.append(
            f"| {each.name}{work and ': '}{work} | **{geometric_mean(ratios.values()):.2f}** | "
            f"{losses} of {len(ratios)} | {ratios[worst]:.2f}, `{worst._replace(work='')}` |"
        )
    return "\n".join(lines)


def publish(
    name: str,
    times: Times,
    comparisons: Sequence[Comparison],
    passes: Callable[[Cell], float],
    docs: Path | None,
    note: str = "",
) -> None:
    """Prints every cell and the summary. With `docs`, they go to a data file and to the page."""
    table, shares = io.StringIO(), []
    names, writer = max(map(list, times.values()), key=len), csv.writer(table, lineterminator="\n")
    writer.writerow(
        ["cell", *(f"{n}, us" for n in names), *(c.name for c in comparisons), "share of the limit"]
    )
    for cell, seconds in sorted(times.items()):
        ours = seconds.get(comparisons[0].ours[0], math.nan)
        shares.append(seconds.get(LIMIT, math.nan) * passes(cell) / ours)
        ratios = (f"{r:.2f}" for r in (*(c.ratio(seconds) for c in comparisons), shares[-1]))
        writer.writerow([cell, *(f"{seconds.get(n, math.nan) * 1e6:.1f}" for n in names), *ratios])
    largest = max(cell.power for cell in times)
    share = geometric_mean(
        s for c, s in zip(sorted(times), shares, strict=True) if c.power == largest
    )
    notes = [
        f"At 2^{largest}, {comparisons[0].ours[0]} runs at {share:.0%} of the limit.",
        f"Measured on {machine()}.",
        f"Every cell is in [speed-{name}.csv](speed-{name}.csv).",
    ]
    text = "\n".join([summary(times, comparisons), "", *filter(None, [note, *notes])])
    click.echo(f"{table.getvalue()}\n{text}")
    if docs:
        (docs / f"speed-{name}.csv").write_text(table.getvalue(), encoding="utf-8")
        page, start, end = docs / "speed.md", f"<!-- {name} -->", f"<!-- /{name} -->"
        before, rest = page.read_text(encoding="utf-8").split(start)
        page.write_text(f"{before}{start}\n\n{text}\n\n{end}{rest.split(end)[1]}", encoding="utf-8")


def draw(times: Times, comparisons: Sequence[Comparison], path: Path) -> None:
    """A panel for each comparison, and a mark for each cell of the first kind of work."""
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    work, ops = next(iter(times)).work, list(dict.fromkeys(cell.op for cell in times))
    figure = Figure(figsize=(10, 1.6 + 0.27 * len(ops)), layout="constrained")
    [panels] = figure.subplots(1, len(comparisons), sharex=True, sharey=True, squeeze=False)
    for each, panel in zip(comparisons, panels, strict=True):
        for i, (dtype, power) in enumerate(sorted({cell[1:3] for cell in times})):
            ratios = [each.ratio(times[Cell(op, dtype, power, work)]) for op in ops]
            panel.plot(ratios, ops, "os^D"[i % 4], alpha=0.8, label=f"{dtype}, 2^{power}")
        panel.axvline(1, color="black", linewidth=1)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        panel.set_title(each.name)
        panel.grid(alpha=0.25)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.supxlabel("Times as fast as the library's own layer, forward plus backward")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gen-ops"}):
        figure.savefig(path, metadata={"Date": None})
