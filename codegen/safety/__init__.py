"""Overflow and underflow inside a form: a test that finds them, and a slow path that has none."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.expr import Expr, call, postorder, select
from gen_ops.symbolic.scaled import Scaler

from ..graph.machine import EXACT, RARELY
from .bound import unsafe
from .cancellation import cancelled
from .reach import reach
from .tails import with_tails

__all__ = ["cancelled", "reach", "unsafe", "with_own_slow_path", "with_tails"]


def with_own_slow_path(form: Expr, subject: Subject, dtype: str) -> Expr:
    """`form` with a rare branch that scales its products, for a kernel that can call nothing."""
    opened = ("add", "sub", "neg", "mul", "div", "exp")
    nodes = postorder([form], lambda n: n.args if n.op in opened and n.variables else ())
    products = [n for n in nodes if n.op in ("mul", "div") and all(a.variables for a in n.args)]
    if not any(arg in products or arg.op == "exp" for node in products for arg in node.args):
        return form
    scaler = Scaler(int(np.finfo(dtype).maxexp), lambda op, x: call(EXACT, call(op, x)))
    slow = scaler(form, [n for n in nodes if n.op not in opened or not n.variables])
    return select(call(RARELY, unsafe(form, replace(subject, in_row=False), dtype)), slow, form)
