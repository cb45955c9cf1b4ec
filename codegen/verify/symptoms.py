"""Quantities that are small just where a form cancels, and so bound its failures closely."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.symbolic.expr import ONE, Expr, number, postorder
from gen_ops.symbolic.primitives import PRIMITIVES

_CANCELLED = 0.25  # a sum beside its term, or a logarithm beside 1
_TELLING = 0.1  # how much commoner that must be among the failing points
_MOST = 4


def symptoms(form: Expr, value: Callable[[Expr], Array], failing: Array) -> list[Expr]:
    """The sums of `form`, each over one of its terms, and its logarithms: the best few."""
    scores = {}
    for node in postorder([form]):
        is_rounded = any(arg.args and arg.variables for arg in node.args)
        if node.op not in ("add", "sub", "log") or not is_rounded:
            continue
        unit = ONE if node.op == "log" else min(node.args, key=lambda arg: arg.size)
        is_small = np.abs(value(node)) < _CANCELLED * np.abs(value(unit))
        score = is_small[failing].mean() - is_small.mean()
        if score > _TELLING:
            scores[node / unit if unit.variables else node] = score
    return sorted(scores, key=lambda quantity: -scores[quantity])[:_MOST]


def edges(steps: Iterable[Expr]) -> Iterator[tuple[Expr, float]]:
    """Each operand and value at which a step has a pole or stops being real."""
    for step in steps:
        if step.op in ("pow", "div"):
            yield step.args[step.op == "div"], 0
        elif step.op in PRIMITIVES and step.args:
            domain = PRIMITIVES[step.op].domain
            yield from ((step.args[-1], x) for x in (domain.low, domain.high) if math.isfinite(x))


def gaps_to_edges(formula: Expr) -> list[Expr]:
    """Such as `abs(k*x) - 1` in `atanh(k*x)`. A bound on `k*x` itself would get a wide margin."""
    ends = [(x, end) for x, end in edges(postorder([formula])) if end and len(x.variables) > 1]
    gaps = (abs(x) - number(abs(end)) if (x, -end) in ends else _minus(x, end) for x, end in ends)
    return list(dict.fromkeys(gaps))


def _minus(x: Expr, end: float) -> Expr:
    return x - number(end) if end > 0 else x + number(-end)
