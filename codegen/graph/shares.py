"""Quotients that are the same for any multiple of a row, as `w/sum(w)` and a weighted mean are."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping

from gen_ops.symbolic.expr import (
    INF,
    ONE,
    ZERO,
    Expr,
    call,
    fold,
    number,
    postorder,
    rebuild,
    select,
    spine,
    substitute,
)
from gen_ops.symbolic.rows import Levels, is_rowwise, moving_nodes

from .machine import RARELY
from .norms import unit_for

_FAR_LOG = 10  # of a row's largest power; a smaller one is computed as typed
NEARLY_ALL = 7 * ONE / 8  # a share that is further from 1 loses under three bits
_FACTORS = ("mul", "masked", "div", "neg", "abs", "pow", "sqrt", "select")
_FLOORED = ("add", "max")


def with_scaled_shares(root: Expr, levels: Levels) -> Expr:
    """`x**p/sum(x**p)` is the same for any multiple of `x`, whatever the row's `p` is."""
    for power in postorder([root]):
        base, p = power.args if power.op == "pow" else (ONE, ONE)
        if levels.varies(base) and p.variables and not levels.varies(p):
            lead = call("stop_grad", abs(call("row_peak", abs(base) * call("sign", p))))
            is_far = call("lt", _FAR_LOG, abs(p * call("log", lead)))
            scaled = {power: (base * select(is_far, unit_for(lead), 1)) ** p}
            degrees = _degrees(root, power)
            shares = (node for node in degrees if _is_share(node, degrees))
            root = substitute(root, {share: substitute(share, scaled) for share in shares})
    return root


def with_leading_weights(
    root: Expr, levels: Levels, inputs: Collection[str], params: Collection[str]
) -> Expr:
    """Where one weight is nearly all of its sum, its slopes through the top and the bottom of a
    share cancel. With the row divided by that weight, its slope comes from those of the others."""

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        for term in divisors_terms(spine([node], "mul", "masked", "div")):
            moving, led = moving_nodes([node], inputs), set[Expr]()
            held = {n for n in postorder([node]) if n not in moving}
            factors = [n for n in spine([term], *_FACTORS) if n in moving and levels.varies(n)]
            # A shifted exponential has its pivot for this.
            ends = {n for n in factors if n.op not in (*_FACTORS, "exp")}
            for row in reversed(factors):
                own = ends.intersection(spine([row], *_FACTORS))
                degrees = _degrees(node, row, held, params) if own and own.isdisjoint(led) else {}
                if degrees and _is_share(node, degrees):
                    node, led = _with_lead(node, term, row, degrees), led | own
                    held |= {*postorder([node])} - moving_nodes([node], inputs)
        return node

    return fold(root, visit)


def divisors_terms(nodes: Iterable[Expr]) -> list[Expr]:
    """Those of the sums by which any of `nodes` divides."""
    divisors = (ratio[1] for ratio in map(as_a_ratio, nodes) if ratio)
    return [n.args[0] for n in spine(divisors, *_FLOORED, "mul", "div") if n.op == "row_sum"]


def _with_lead(share: Expr, term: Expr, row: Expr, degrees: Mapping[Expr, float]) -> Expr:
    """`row` is a factor of the divisor's `term`. It and each `eps` are multiplied by `one`, which
    is worth 1 but has the slope of one over the leading entry."""
    peak = call("row_peak", size := abs(term))
    dominates = call(RARELY, call("lt", call("row_sum", size), peak * (1 / NEARLY_ALL)))
    leads = call("lt", peak / 2, size)  # a compiler may round `size` in two ways
    lead = select(dominates, call("row_sum", select(leads, row, 0)), 1)
    one = call("stop_grad", lead) / lead
    is_scaled = call("and", call("not", leads), call("lt", abs(row), INF))
    scaled = select(dominates, select(is_scaled, row * one, call("stop_grad", row)), row)

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op in _FLOORED:
            factor, pairs = one ** number(degrees[node]), zip(node.args, args, strict=True)
            args = [x if degrees[old] else call("same", x, x * factor) for old, x in pairs]
        return rebuild(node, args)

    kept = {node: node for node, degree in degrees.items() if not degree and node is not share}
    return fold(share, visit, kept | {row: call("same", row, scaled)})


def as_a_ratio(node: Expr) -> tuple[Expr, ...]:
    """The two sides of a quotient, or of a difference of logarithms, or of what has its slopes."""
    logs = [arg.args[0] if arg.op == "same" else arg for arg in node.args]
    if node.op == "sub" and all(log.op == "log" for log in logs):
        return tuple(log.args[0] for log in logs)
    if node.op == "declared" and node.args[2::2] == (1 / node.args[1], -1 / node.args[-2]):
        return node.args[1::2]
    return node.args if node.op == "div" else ()


def _is_share(node: Expr, degrees: Mapping[Expr, float]) -> bool:
    return degrees[node] == 0 and any(degrees.get(arg) for arg in node.args)


def _degrees(
    root: Expr, row: Expr, held: Collection[Expr] = (), floors: Collection[str] | None = None
) -> dict[Expr, float]:
    """The power of a factor on `row` by which each step grows, or NaN if there is none. What is
    made of `floors` alone and stands beside a sum, as an `eps` does, is taken to grow with it."""

    def is_floored(total: Expr, floor: Expr) -> bool:
        return floors is not None and is_rowwise([total]) and floor.variables <= {*floors}

    def visit(node: Expr, args: list[float]) -> float:
        match node.op, args:
            case "mul" | "masked" | "div", [a, b]:
                return a - b if node.op == "div" else a + b
            case "pow", [a, _] if node.args[1].op == "number":
                return a * node.args[1].value
            case "sqrt", [a]:
                return a / 2
            case "neg" | "abs" | "row_sum" | "pick", [a, *_]:
                return a
            case "same", [a, b] if a or not b:
                return a
            case "select", [0, a, b] if a == b or ZERO in node.args:
                return a or b
            case "add" | "sub" | "max", [a, b] if a == b:
                return a
            case "add" | "max", [a, b] if is_floored(*node.args) or is_floored(*node.args[::-1]):
                return a + b
            case "sub" | "declared", _ if sides := as_a_ratio(node):
                return 0 if known[sides[0]] == known[sides[1]] else math.nan
        return math.nan if any(args) else 0

    known = dict.fromkeys(held, 0.0) | {row: 1.0}
    fold(root, visit, known)
    return known
