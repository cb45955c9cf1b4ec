"""A quicker kernel for ordinary rows, with the conditions under which it must give way."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from gen_ops.symbolic.expr import (
    FALSE,
    INF,
    NAN,
    ONE,
    ZERO,
    Expr,
    call,
    fold,
    postorder,
    rebuild,
)
from gen_ops.symbolic.rows import REDUCTIONS, Levels, Stage, computed

from ..graph.exponentials import is_dominated
from ..graph.identities import recentred
from ..graph.norms import is_huge, is_unit

_MODEST = 2**14  # a size whose fifth power, as in a norm's second derivative, is far from overflow
_MOST_SUMS = 4  # in place of one
_Terms = list[tuple[Expr, Expr]]  # a sum of rows, each after its factor, which is one number a row


class Ordinary(NamedTuple):
    """The forms for a row that no entry dominates, of modest size, with no large mean."""

    forms: tuple[Expr, ...]
    unless: list[Expr]  # the conditions that were taken to be false
    rounds_alike: bool  # whether it gives the very bits of the forms for any row


def ordinary(forms: Sequence[Expr], levels: Levels) -> Ordinary:
    same_bits: list[Expr] = []
    other_bits: list[Expr] = []
    powers = (node.args[1] for node in postorder(forms) if node.op == "pow")
    has_only_squares = all(p.op == "number" and abs(p.value) <= 2 for p in powers)

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if has_only_squares and is_unit(node):
            is_modest = call("and", call("lt", ONE / _MODEST, node), call("lt", node, _MODEST))
            other_bits.append(call("not", is_modest))
            return ONE
        match node.op, node.args:
            case "sub", (first, _) if first.op == "sub" and first.args[1].op == "stop_grad":
                row, [mean] = first.args[0], first.args[1].args
                if node is recentred(row):
                    other_bits.append(call("lt", call("row_peak", abs(first)), abs(mean)))
                    return row - mean
            case "and", (_, below) if below.op == "lt" and below.args[0].op == "row_sum":
                if node is is_dominated(below.args[0]):
                    same_bits.append(node)
                    return FALSE
            case "lt", (_, total) if node is is_huge(total) and not levels.varies(total):
                same_bits.append(node)
                return FALSE
            case "eq", (_, other) if other is NAN:
                return FALSE
        return node

    known: dict[Expr, Expr] = {}
    simpler = tuple(fold(form, visit, known) for form in forms)
    return Ordinary(simpler, same_bits + other_bits, not other_bits)


def usual_values(stage: Stage, assumed: Ordinary) -> list[Expr] | None:
    """The stage's results and then its conditions, or None if there is nothing to gain.

    A gradient is multiplied without looking for a 0, and a row is not scaled. Either matters only
    where a result is not finite.
    """
    levels = Levels(stage.per_row)

    def is_guard(node: Expr) -> bool:
        return node.op in ("times", "both") and levels.varies(node)

    def visit(node: Expr, args: list[Expr]) -> Expr:
        return args[0] * args[1] if is_guard(node) else rebuild(node, args)

    known: dict[Expr, Expr] = {}
    results = computed([fold(result, visit, known) for result in stage.results], levels)
    if not assumed.rounds_alike:
        results = _with_early_sums(results, levels)
    doubtful = [
        levels.total(plain)
        for plain, guarded in zip(results, stage.results, strict=True)
        if any(map(is_guard, postorder([guarded]))) or (plain.args and not assumed.rounds_alike)
    ]
    conditions = list(dict.fromkeys(computed(assumed.unless, levels)))
    conditions += [call("not", call("lt", abs(sum(doubtful, ZERO)), INF))] * bool(doubtful)
    return [*results, *conditions] if conditions else None


def _with_early_sums(roots: Sequence[Expr], levels: Levels) -> list[Expr]:
    """`sum(k*a + b)` as `k*sum(a) + sum(b)`, where waiting for the row's `k` would cost a pass."""
    passes: dict[Expr, int] = {}

    def wait(root: Expr) -> int:
        return fold(root, lambda n, args: max(args, default=0) + (n.op in REDUCTIONS), passes)

    def opened(node: Expr, args: list[_Terms], latest: int) -> _Terms:
        if not levels.varies(node):
            return [(node, ONE)]
        rows = list(map(levels.varies, node.args))
        match node.op if wait(node) == latest else "", args:
            case "neg", [a]:
                return [(-k, row) for k, row in a]
            case "add" | "sub", [a, b] if all(rows) and len(a + b) <= _MOST_SUMS:
                return a + [(k if node.op == "add" else -k, row) for k, row in b]
            case "mul", [a, b] if 1 in (len(a), len(b)):
                return [(j * k, x * y) for j, x in a for k, y in b]
            case "div", [a, _] if not rows[1]:
                return [(k / node.args[1], row) for k, row in a]
        return [(ONE, node)]

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if node.op != "row_sum":
            return node
        terms: _Terms = fold(args[0], functools.partial(opened, latest=wait(args[0])))
        return min(node, sum((k * call("row_sum", row) for k, row in terms), ZERO), key=wait)

    known: dict[Expr, Expr] = {}
    return [fold(root, visit, known) for root in roots]
