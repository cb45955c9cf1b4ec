"""Brings a difference of special functions into one stretch, where sums stand between its terms."""

from __future__ import annotations

import itertools

from gen_ops.symbolic.expr import Expr, call, fold, postorder, rebuild, substitute
from gen_ops.symbolic.rows import Levels

from ..graph.polynomial import Polynomial, expand
from .differences import SPECIAL

_LINEAR = ("add", "sub", "neg")


def with_differences_in_sight(root: Expr, levels: Levels) -> Expr:
    return fold(_with_gaps_apart(root, levels), lambda old, args: _in_one_sum(rebuild(old, args)))


def _with_gaps_apart(root: Expr, levels: Levels) -> Expr:
    """`lgamma(sum(a + y)) - lgamma(sum(a))` needs `sum(y)`, which the first sum rounds away."""
    sums = [n.args[-1] for n in postorder([root]) if n.op in SPECIAL and n.args[-1].op == "row_sum"]
    apart = {}
    for total in (total for total in sums if total.args[0].op == "add"):
        a, b = (call("row_sum", term) for term in total.args[0].args)
        if (a in sums or b in sums) and all(map(levels.varies, total.args[0].args)):
            apart[total] = a + b
    return substitute(root, apart)


def _in_one_sum(node: Expr) -> Expr:
    """`sum(lgamma(a + y)) - sum(lgamma(a))` is the sum of the differences."""
    line = expand(node, lambda step: step.op in _LINEAR) if node.op in _LINEAR else Polynomial()
    sums = (atom for atom in line.atoms() if atom.op == "row_sum" and atom.args[0].op in SPECIAL)
    for a, b in itertools.combinations(sums, 2):
        are_alike = a.args[0].op == b.args[0].op and a.variables & b.variables
        if are_alike and not line.slope(a) + line.slope(b):
            both = Polynomial.of(call("row_sum", a.args[0] - b.args[0]))
            return (line + line.slope(a) * (both - Polynomial.of(a) + Polynomial.of(b))).expr()
    return node
