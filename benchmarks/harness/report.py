"""The tables and the chart of `speed.py`."""

from __future__ import annotations

import math
import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import TypeAlias

from gen_ops.native.runtime import usable_cpus

from .cells import Cell

OURS, PEERS, LIMIT = "gen-ops", ("eager", "compile", "jit"), "g*x"
_CHART, _PAGE = "speed.svg", "speed.md"

Seconds: TypeAlias = Mapping[str, float]  # by contender


def ratio(seconds: Seconds) -> float:
    """How many times as fast gen-ops is as the fastest peer; NaN if either was not timed."""
    fastest = min((seconds[peer] for peer in PEERS if peer in seconds), default=math.nan)
    return fastest / seconds.get(OURS, math.nan)


def progress(cell: Cell, seconds: Seconds) -> str:
    times = ", ".join(f"{name} {microseconds(time)}" for name, time in seconds.items())
    return f"{cell}: {ratio(seconds):.2f} ({times} us)"


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))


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


def summary(times: Mapping[Cell, Seconds]) -> str:
    """The headline, and the ratio of each cell."""
    ratios = {cell: ratio(seconds) for cell, seconds in times.items()}
    worst = min(ratios, key=ratios.__getitem__)
    headline = (
        f"Over {len(ratios)} cells, the geometric mean of the ratios is "
        f"**{geometric_mean(ratios.values()):.2f}**. The lowest is {ratios[worst]:.2f}, for "
        f"{worst}, and {sum(value < 1 for value in ratios.values())} are under 1."
    )
    ops, columns = _axes(times)
    rows = [[op, *(f"{ratios[Cell(op, *column)]:.2f}" for column in columns)] for op in ops]
    means = (geometric_mean(ratios[Cell(op, *column)] for op in ops) for column in columns)
    rows.append(["geometric mean", *(f"{mean:.2f}" for mean in means)])
    return f"{headline}\n\n{table(['op', *(f'{d} 2^{p}' for d, p in columns)], rows)}"


def details(times: Mapping[Cell, Seconds]) -> str:
    """Every time, in microseconds."""
    names = [name for name in (OURS, *PEERS, LIMIT) if all(name in s for s in times.values())]
    rows = (
        [str(cell), *(microseconds(seconds[name]) for name in names), f"{ratio(seconds):.2f}"]
        for cell, seconds in sorted(times.items())
    )
    return table(["cell", *(f"{name}, us" for name in names), "ratio"], rows)


def publish(times: Mapping[Cell, Seconds], docs: Path) -> None:
    draw(times, docs / _CHART)
    picture = f"![The ratio of each cell]({_CHART})"
    fill(docs, "ratios", f"Measured on {machine()}.\n\n{summary(times)}\n\n{picture}")
    fill(docs, "times", details(times))


def fill(docs: Path, section: str, text: str) -> None:
    """Replace what the page has between `<!-- section -->` and `<!-- /section -->`."""
    page, start, end = docs / _PAGE, f"<!-- {section} -->", f"<!-- /{section} -->"
    before, rest = page.read_text(encoding="utf-8").split(start)
    _, after = rest.split(end)
    page.write_text(f"{before}{start}\n\n{text}\n\n{end}{after}", encoding="utf-8")


def draw(times: Mapping[Cell, Seconds], path: Path) -> None:
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    ops, columns = _axes(times)
    dtypes = list(dict.fromkeys(dtype for dtype, _ in columns))
    figure = Figure(figsize=(9, 1.5 + 0.27 * len(ops)), layout="constrained")
    [panels] = figure.subplots(1, len(dtypes), sharex=True, sharey=True, squeeze=False)
    for dtype, panel in zip(dtypes, panels, strict=True):
        for i, power in enumerate(power for each, power in columns if each == dtype):
            ratios = [ratio(times[Cell(op, dtype, power)]) for op in ops]
            panel.plot(ratios, ops, "os^D"[i % 4], alpha=0.8, label=f"$2^{{{power}}}$")
        panel.axvline(1, color="black", linewidth=1)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        panel.set_title(dtype)
        panel.grid(alpha=0.25)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), title="elements", loc="outside right")
    figure.supxlabel("Times as fast as the fastest of PyTorch eager, torch.compile and jax.jit")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gen-ops"}):
        figure.savefig(path, metadata={"Date": None})


def _axes(cells: Iterable[Cell]) -> tuple[list[str], list[tuple[str, int]]]:
    """The ops, and the pairs of dtype and power."""
    ops = list(dict.fromkeys(cell.op for cell in cells))
    return ops, sorted({(cell.dtype, cell.power) for cell in cells})
