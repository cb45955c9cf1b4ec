"""A point that needs a better form, and the smooth piece of the formula that holds there."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.balls import Ball, ball, smooth_value
from gen_ops.symbolic.domain import FiniteSet
from gen_ops.symbolic.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    ZERO,
    Expr,
    call,
    fold,
    number,
    rebuild,
    value_only,
    variable,
)

_NUDGE = 90  # bits
_NEAR_INFINITY = 300
_MOST_CASES = 6
_KINKS = ("min", "max", "abs", "sign")


@dataclass(frozen=True)
class Piece:
    formula: Expr  # with no branch left in it
    guards: tuple[Expr, ...]  # where it equals the whole formula
    ties: tuple[Expr, ...]  # the edges of that region


def bits_for(row: Row) -> int:
    """Enough precision to see a sum cancel to the sixth order at `row`."""
    sizes = [abs(math.frexp(x)[1]) if x and math.isfinite(x) else _NEAR_INFINITY for x in row]
    return 1024 + 7 * max(sizes)


def nudged(subject: Subject, row: Row, awkward: bool, side: int) -> dict[Expr, Ball]:
    """`row`, moved off zeros and infinities, and off whatever makes it `awkward`."""
    point = {}
    for i, (name, x) in enumerate(zip(subject.names, row, strict=True)):
        domain = subject.domain(name)
        step = ball((side * (8 + 3 * i), -_NUDGE - 3))
        if isinstance(domain, FiniteSet) or (x and math.isfinite(x) and not awkward):
            step = ball(0)
        elif x in (domain.low, domain.high):
            step = abs(step) * (1 if x == domain.low else -1)
        far = ball((1 if x > 0 else -1, _NEAR_INFINITY))
        point[variable(name)] = far if math.isinf(x) else x + step * (abs(x) or 1)
    return point


def label_tests(subject: Subject) -> list[list[Expr]]:
    """For each label, the tests that pick out its members in turn, all but the last."""
    return [
        [call("eq", variable(name), number(value)) for value in domain.values[:-1]]
        for name, domain in _labels(subject).items()
    ]


def _labels(subject: Subject) -> dict[str, FiniteSet]:
    """The data and params with finite sets small enough to have a form for each member."""
    labels: dict[str, FiniteSet] = {}
    for name in (*subject.data, *subject.params):
        domain, cases = subject.domain(name), math.prod(len(d.values) for d in labels.values())
        small = isinstance(domain, FiniteSet) and cases * len(domain.values) <= _MOST_CASES
        if isinstance(domain, FiniteSet) and small and name in subject.formula.variables:
            labels[name] = domain
    return labels


def pinned_values(subject: Subject, row: Row, zeros: bool) -> tuple[dict[Expr, Expr], list[Expr]]:
    """Labels as the numbers they are at `row`; with `zeros`, also data and params that are 0."""
    values, guards = {}, []
    for name, x in zip(subject.names, row, strict=True):
        domain, symbol = _labels(subject).get(name), variable(name)
        if name in subject.inputs or name not in subject.formula.variables:
            continue
        if domain:
            member = min(domain.values, key=lambda value: abs(value - x))
            values[symbol] = number(member)
            # Anything outside the set is NaN, so the last member needs no test of its own.
            others = [call("not", call("eq", symbol, number(v))) for v in domain.values[:-1]]
            guards += (
                others if member == domain.values[-1] else [call("eq", symbol, values[symbol])]
            )
        elif zeros and x == 0:
            values[symbol] = ZERO
            guards.append(call("eq", symbol, 0))
    return values, guards


def piece_at(
    formula: Expr,
    exact: Mapping[Expr, Ball],
    near: Mapping[Expr, Ball] | None,
    inputs: frozenset[str],
) -> Piece:
    """Take each branch that `near` takes. A guard that ties at `exact` includes its edge.

    With no `near`, the piece of a kink that ties at `exact` is the edge alone, with its slopes.
    """
    at_exact, at_near = dict(exact), dict(near or exact)

    def order(a: Expr, b: Expr, known: dict[Expr, Ball]) -> int | None:
        x, y = (smooth_value(value_only(side), known) for side in (a, b))
        return 0 if x == y else 1 if x > y else -1 if x < y else None

    def compare(op: str, typed: tuple[Expr, ...], a: Expr, b: Expr, splits: bool = True) -> Piece:
        moves = bool((a.variables | b.variables) & inputs)
        side = order(a, b, at_near if moves else at_exact) or 0
        holds = COMPARISONS[op](side, 0)
        guard = call(op, *typed) if holds else call("not", call(op, *typed))
        if moves and side and order(a, b, at_exact) == 0 and COMPARISONS[op](0, 0) != holds:
            guard = TRUE if op in ("eq", "ne") else call("le", *typed[::-side])
        # A tie has slopes of its own, and among three variables samples seldom meet one exactly.
        is_rare = len(typed[0].variables | typed[1].variables) > 2 or len(inputs) > 1
        if moves and splits and is_rare and side > 0 and order(a, b, at_exact):
            guard = call("lt", *typed[::-1])
        return Piece(TRUE if holds else FALSE, (guard,), (call("eq", *typed),))

    def visit(node: Expr, args: list[Piece]) -> Piece:
        parts = [arg.formula for arg in args]
        other = parts[1] if parts[1:] else ZERO
        # At 0 it has neither side's value, but the reference sees a tie only if an input moves.
        is_fixed_sign = node.op == "sign" and inputs.isdisjoint(parts[0].variables)
        has_an_edge = is_fixed_sign or (node.op in _KINKS and not near)
        if node.op == "select":
            args = [args[0], args[1 if parts[0] is TRUE else 2]]
            result = args[1].formula
        elif node.op in ("and", "or") and parts[0] is (FALSE if node.op == "and" else TRUE):
            args, result = args[:1], parts[0]
        elif has_an_edge and order(parts[0], other, at_exact) == 0:
            tie = call("eq", *(*node.args, ZERO)[:2])
            args = [*args, Piece(TRUE, (tie,), (tie,))]
            result = (parts[0] + other) / 2 if parts[1:] else ZERO
        elif node.op in (*COMPARISONS, "min", "max"):
            op = node.op if node.op in COMPARISONS else "lt"
            args = [*args, compare(op, node.args, parts[0], parts[1], splits=op != node.op)]
            first = (args[-1].formula is TRUE) == (node.op == "min")
            result = args[-1].formula if node.op in COMPARISONS else parts[0 if first else 1]
        elif node.op in ("abs", "sign", "i0e", "i1e"):
            args = [*args, compare("lt", (node.args[0], ZERO), parts[0], ZERO)]
            size = number(1) if node.op == "sign" else parts[0]
            result = -size if args[-1].formula is TRUE else size
            args += [Piece(TRUE, (call("ne", node.args[0], 0),), ())] * is_fixed_sign
            if node.op in ("i0e", "i1e"):
                result = call("exp", -result) * call(node.op[:2], parts[0])
        else:
            result = without_zeros(node, parts)
        guards = dict.fromkeys(guard for arg in args for guard in arg.guards if guard.variables)
        ties = dict.fromkeys(tie for arg in args for tie in arg.ties if tie.variables)
        return Piece(result, tuple(guards), tuple(ties))

    return fold(formula, visit)


def without_zeros(node: Expr, args: list[Expr]) -> Expr:
    """`node` on new `args`, where a factor of exactly 0 removes whatever it multiplies."""
    over_something = node.op == "div" and args[0] is ZERO and args[1] is not ZERO
    return ZERO if over_something or (node.op == "mul" and ZERO in args) else rebuild(node, args)
