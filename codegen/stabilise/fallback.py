"""Let the plain form serve where a rewritten one meets a pole that the formula does not have."""

from __future__ import annotations

import numpy as np
from gen_ops.symbolic.expr import INF, Expr, call, select, spine
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.ranges import value_range

from ..graph.conditions import not_finite
from ..graph.machine import RARELY, steps, unmarked
from ..verify.evidence import Evidence


def with_fallback(form: Expr, plain: Expr, joined: Expr | None, on: Evidence, wrt: Wrt) -> Expr:
    """`form` is `plain`, or `joined`, or a search's exceptions to one of those."""
    base = joined or plain
    is_sampled = form is not base and on.subject.has_slow_path
    if is_sampled and not _logs(form) <= _logs(base) | _logs(plain):
        # Between the samples, rounding can take the argument of a new `log1p` to its pole.
        lost = not_finite(form)
        other, is_needed = select(call("lt", abs(plain), INF), plain, form), True
    else:  # a cut or a rewrite can turn 0 or an infinity into a NaN that the plain form avoids
        lost, other = call("ne", form, form), plain
        is_needed = form is not base and not _divisors(form) <= _divisors(plain)
        if not (joined or (is_needed and is_sampled)):
            return form
    rescued = select(call(RARELY, lost), other, form)
    old, new = on.value(form), on.value(rescued)
    changed = np.flatnonzero(on.value(lost) & ~np.isnan(new) & (new != old)).tolist()
    helps = (on.subset(changed).excess(rescued, wrt) <= 1).all() if changed else is_needed
    return rescued if helps else form


def _divisors(form: Expr) -> set[Expr]:
    """The factors that `form` divides by, if they could be 0."""
    below = [node.args[1] for node in steps([form]) if node.op == "div"]
    factors = spine(below, "mul")
    return {x for x in factors if x.variables and x.op != "mul" and _lowest(x) <= 0}


def _logs(form: Expr) -> set[Expr]:
    """Each `log1p` in `form` whose argument could reach -1."""
    return {x for x in steps([form]) if x.op == "log1p" and _lowest(x.args[0]) <= -1}


def _lowest(node: Expr) -> float:
    return value_range(unmarked(node), {})[0]
