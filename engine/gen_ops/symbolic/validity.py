"""Where a formula is not a real number, so that its derivatives must be NaN too."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from .domain import Domain, Interval
from .expr import FALSE, TRUE, Expr, any_of, call, fold, number, postorder, value_only
from .primitives import PRIMITIVES
from .ranges import value_range


def not_real(
    formula: Expr,
    domains: Mapping[str, Domain],
    may_be_nan: Collection[str] = (),
    check_domains: bool = True,
) -> Expr:
    """The condition that a step on the selected path leaves its domain or reads a NaN variable."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "variable":
            return call("ne", node, node) if node.name in may_be_nan else FALSE
        if node.op == "nan":
            return TRUE
        if node.op in ("eq", "ne") and node.args[0] is node.args[1]:
            return FALSE  # the formula's own test for NaN
        if node.op in ("select", "and", "or"):
            first = node.args[0]
            if node.op == "select" and args[1] is args[2]:
                return any_of(args)
            taken = [first, call("not", first)][node.op == "or" :]
            later = (call("and", when, bad) for when, bad in zip(taken, args[1:], strict=False))
            return any_of([args[0], *later])
        return any_of([*args, *(_outside(node, domains) if check_domains else ())])

    return fold(value_only(formula), visit)


def tested_for_nan(formula: Expr) -> set[str]:
    """The variables that the formula itself asks about, and so handles where they are NaN."""
    tests = (n for n in postorder([formula]) if n.op in ("eq", "ne") and n.args[0] is n.args[1])
    return {name for test in tests for name in test.variables}


def _outside(node: Expr, domains: Mapping[str, Domain]) -> list[Expr]:
    if node.op == "pow":
        base, exponent = node.args
        whole = exponent.op == "number" and exponent.value.denominator == 1
        if whole or value_range(base, domains)[0] >= 0:
            return []
        fraction = (
            TRUE if exponent.op == "number" else call("lt", call("floor", exponent), exponent)
        )
        return [call("and", call("lt", base, 0), fraction)]
    if node.op == "mod":
        return [call("eq", node.args[1], 0)]
    if node.op not in PRIMITIVES:
        return []
    return [test for x in node.args for test in _beyond(PRIMITIVES[node.op].domain, x, domains)]


def _signs(x: Expr, domains: Mapping[str, Domain]) -> tuple[Expr, Expr]:
    """Whether `x` is negative, and whether positive, even if it is a product that underflows."""
    if x.op not in ("mul", "div") or not all(arg.variables for arg in x.args):
        return call("lt", x, 0) if value_range(x, domains)[0] < 0 else FALSE, call("lt", 0, x)
    (a_below, a_above), (b_below, b_above) = (_signs(arg, domains) for arg in x.args)
    negative = any_of([call("and", a_below, b_above), call("and", a_above, b_below)])
    return negative, any_of([call("and", a_below, b_below), call("and", a_above, b_above)])


def _beyond(domain: Interval, argument: Expr, domains: Mapping[str, Domain]) -> list[Expr]:
    if (domain.low, domain.high) == (-math.inf, math.inf):
        return []
    low, high = value_range(argument, domains)
    is_below = (
        call("lt", argument, number(domain.low)) if domain.low else _signs(argument, domains)[0]
    )
    below = [is_below] if low < domain.low else []
    return below + ([call("lt", number(domain.high), argument)] if high > domain.high else [])
