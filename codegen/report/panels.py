"""The plots of one result along one input: each order's values, and their errors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from gen_ops.accuracy.measure import ROUNDINGS, Array, expected
from gen_ops.accuracy.reference import Status
from gen_ops.symbolic.domain import FiniteSet

from ..explain.floats import Floats, graph
from ..explain.lines import Line, rounded
from ..explain.study import Study
from ..program import DTYPES, Dtype, Partial
from .plots import ErrorAxis, Plot, value_plot

_CURVE_POINTS, _ERROR_POINTS = 241, 120
_HALF_WINDOW = 5.0
_HIGHEST_ORDER = 2


@dataclass(frozen=True)
class Panel:
    label: str
    values: Plot
    errors: Mapping[Dtype, Plot]


@dataclass(frozen=True)
class Strip:
    name: str  # of the input that moves
    setting: str
    panels: tuple[Panel, ...]


def strip(study: Study, line: Line) -> Strip:
    names = study.subject.names
    low, high = _ends(line)
    xs = _window(low, high, _nearest_real(study, line))
    curve = Floats(names, [line.row(x) for x in xs], "float64")
    axis = ErrorAxis(low, high, _ERROR_POINTS)
    # Points of float32 serve both dtypes, which halves the work of the reference.
    rows = [tuple(rounded(v, "float32") for v in row) for row in line.rows(axis.values)]
    truths = list(map(study.truth, rows))
    points = {dtype: Floats(names, rows, dtype) for dtype in DTYPES}

    def errors(partial: Partial, dtype: Dtype) -> Plot:
        truth = expected(truths, partial.wrt, dtype)
        naive, generated = (
            points[dtype](graph(partial.plain, names)),
            points[dtype].generated(partial),
        )
        excesses = {"naive": truth.excess(naive), "generated": truth.excess(generated)}
        known = np.where(truth.status == Status.KNOWN, ROUNDINGS, np.nan)
        with np.errstate(over="ignore"):
            roundings = {name: excess * known for name, excess in excesses.items()}
        return axis.plot(np.array([row[line.position] for row in rows]), roundings)

    panels = (
        Panel(
            partial.label,
            value_plot(xs, curve.generated(partial)),
            {dtype: errors(partial, dtype) for dtype in DTYPES},
        )
        for partial in study.result.partials
        if set(partial.wrt) <= {line.position} and len(partial.wrt) <= _HIGHEST_ORDER
    )
    return Strip(line.name, line.setting, tuple(panels))


def _ends(line: Line) -> tuple[float, float]:
    domain = line.domain
    if isinstance(domain, FiniteSet):
        return min(domain.values), max(domain.values)
    return domain.low, domain.high


def _nearest_real(study: Study, line: Line) -> float:
    """The round input nearest 0 at which the op has a value."""
    xs, names = line.round_values("float64"), study.subject.names
    value = graph(study.result.partials[0].kernel.full.float64, names)
    real = ~np.isnan(Floats(names, [line.row(x) for x in xs], "float64")(value))
    return min(itertools.compress(xs, real), key=abs, default=0.0)


def _window(low: float, high: float, near: float) -> Array:
    """All of a bounded domain, or else the part of it around `near`."""
    if math.isinf(high - low):
        middle = min(max(near, low), high)
        reach = max(_HALF_WINDOW, abs(middle))
        low, high = max(low, middle - reach), min(high, middle + reach)
    return np.linspace(low, high, _CURVE_POINTS)
