"""Find a whole region in which the value is finite and a slope is NaN.

`exp(-1/max(x, 0))` is 0 for a negative x only by way of an infinity. No reference is known there,
so the search sees no fault.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.expr import Expr, postorder
from gen_ops.symbolic.naming import Wrt

from ..graph.machine import to_machine
from ..graph.words import quoted
from ..program import ByDtype, partial_label
from .simulate import Simulator

_POINTS, _FEWEST = 128, 8  # tried, and those that make a region


def lost_slopes(subject: Subject, forms: Mapping[Wrt, ByDtype[Expr]]) -> Iterator[str]:
    steps = [n for n in postorder([subject.formula]) if n.variables and n.op in ("div", "log")]
    if not steps:
        return
    sampler = Sampler(subject, "float64", "lost slopes")
    rows = [sampler.near_one() for _ in range(_POINTS)]
    value = Simulator(subject.names, rows, "float64").value
    is_finite = np.isfinite(value(forms[()].float64))
    for wrt in (wrt for wrt in forms if len(wrt) == 1):
        is_lost = is_finite & np.isnan(value(forms[wrt].float64))
        for step in steps:
            found = np.flatnonzero(is_lost & (value(to_machine(step.args[-1])) == 0))
            if len(found) >= _FEWEST:
                point = ", ".join(map("{} = {:.2g}".format, subject.names, rows[found[0]]))
                yield (
                    f"{partial_label(subject.inputs, wrt)} is NaN where {quoted(step.args[-1])} "
                    f"is 0, as at {point}; write that case with `if`"
                )
                return
