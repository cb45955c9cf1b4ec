"""Quantities that are small just where a form cancels, and so bound its failures closely."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.symbolic.expr import ONE, Expr, postorder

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
