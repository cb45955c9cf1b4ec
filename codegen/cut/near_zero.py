"""What goes wrong with a function, as typed, where its variable is small."""

from __future__ import annotations

import math
from collections.abc import Mapping

from gen_ops.symbolic.expr import Expr, postorder

from ..graph.machine import to_machine
from ..program import DTYPES
from ..verify.simulate import Simulator

CANCELLATION, HOLE = "cancellation", "0/0 at 0"
_SMALL = 0.7 * 2**-14
_TOLERANCE = 2.0**-17  # 64 roundings of float32


def faults_near_zero(function: Expr, params: Mapping[str, float]) -> set[str]:
    """Of a function of one variable besides `params`, which have those values."""
    form = to_machine(function)
    names = [*params, *(function.variables - params.keys())]
    points = [(*params.values(), x)[: len(names)] for x in (0, _SMALL, _SMALL**2)]
    values = (Simulator(names, points, dtype).value(form).tolist() for dtype in DTYPES)
    single, (at_zero, near, nearer) = values
    divides = any(node.op == "div" and node.args[1].variables for node in postorder([function]))
    faults = {
        CANCELLATION: abs(single[1] - near) > _TOLERANCE * abs(near) > 0,
        HOLE: divides and math.isnan(at_zero) and abs(nearer) < 2 * abs(near),
    }
    return {name for name, holds in faults.items() if holds}
