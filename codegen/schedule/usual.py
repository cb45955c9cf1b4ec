"""A quicker kernel for ordinary rows, with the conditions under which it must give way."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gen_ops.symbolic.expr import (
    COMPARISONS,
    FALSE,
    NAN,
    ONE,
    ZERO,
    Expr,
    all_of,
    any_of,
    call,
    fold,
    postorder,
    rebuild,
    select,
    substitute,
)
from gen_ops.symbolic.rows import REDUCTIONS, Levels, Stage, computed

from ..graph.conditions import not_finite, shortened
from ..graph.dekker import with_product_errors
from ..graph.exponentials import is_dominated
from ..graph.identities import recentred
from ..graph.machine import RARELY, constant, never_rare, to_machine, unmarked, usual_steps
from ..graph.norms import is_huge, is_unit
from ..program import FAR

_MODEST = 2**14  # a size whose fifth power, as in a norm's second derivative, is far from overflow
_PRODUCTS = ("times", "both", "masked")
_WHOLE = range(5)  # the exponents that `gen_pow` multiplies out, in the same order
_MOST_SUMS = 4  # in place of one
_Terms = list[tuple[Expr, Expr]]  # a sum of rows, each after its factor, which is one number a row


class Ordinary(NamedTuple):
    """The forms for a row that no entry dominates, of modest size, with no large mean."""

    forms: tuple[Expr, ...]
    unless: list[Expr]  # the conditions that were taken to be false
    rounds_alike: bool  # whether it gives the very bits of the forms for any row
    has_a_pivot: bool  # which one entry of a short row often dominates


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
        return ZERO if _is_zero(old, args) else node

    known: dict[Expr, Expr] = {}
    simpler = tuple(fold(form, visit, known) for form in forms)
    has_a_pivot = any(test.op == "and" for test in same_bits)
    return Ordinary(simpler, same_bits + other_bits, not other_bits, has_a_pivot)


def marked_values(stage: Stage, defaults: Mapping[Expr, Expr]) -> Stage:
    """Without the slopes that only a later stage computes. An exponent that is small and whole at
    the params' `defaults` is rarely anything else."""
    levels = Levels(stage.per_row)

    def visit(old: Expr, args: list[Expr]) -> Expr:
        if old.op in ("same", "stop_grad", "declared"):
            return args[0]
        node = rebuild(old, args)
        if not (old.op == node.op == "pow" and levels.varies(node) and args[1].variables):
            return node
        (x, p), usually = args, constant(substitute(args[1], defaults))
        if usually not in _WHOLE:
            return node
        power = ONE
        for k in _WHOLE[1:]:
            power = select(call("le", k, p), power * x, power)
        return select(call(RARELY, all_of(call("ne", p, k) for k in _WHOLE)), node, power)

    known: dict[Expr, Expr] = {}
    return stage._replace(results=tuple(fold(result, visit, known) for result in stage.results))


def has_rare_branches(roots: Iterable[Expr]) -> bool:
    return any(node.op == RARELY or node.op in FAR for node in postorder(roots))


def has_a_shorter_form(roots: Sequence[Expr]) -> bool:
    return has_rare_branches(roots) or has_other_steps(roots)


def has_other_steps(roots: Sequence[Expr]) -> bool:
    """Only an ordinary row may take the error of a product from a fused multiply-add, or the form
    of a function that vectorises."""
    forms = [to_machine(unmarked(root)) for root in roots]
    return any(node.op in FAR for node in postorder(roots)) or with_product_errors(forms) != forms


def without_rare_branches(node: Expr, args: list[Expr]) -> Expr:
    return ZERO if _is_zero(node, args) else never_rare(node, args)


def _is_zero(node: Expr, args: list[Expr]) -> bool:
    return node.op in (*_PRODUCTS, "row_sum") and ZERO in (args[:1] if node.op == "times" else args)


def usual_values(stage: Stage, assumed: Ordinary) -> list[Expr] | None:
    """The `marked_values` of a stage and then its conditions, or None if there is nothing to gain.

    No element takes a rare branch. A product does not look for a 0, and a row is not scaled:
    either matters only where a result is not finite.
    """
    levels, typed = Levels(stage.per_row), stage.results
    # A comparison or a largest entry could hide a NaN.
    tested = {*postorder(n for n in postorder(typed) if n.op in (*COMPARISONS, "row_peak"))}

    def is_guard(node: Expr) -> bool:
        if node.op not in _PRODUCTS or not levels.varies(node):
            return False
        grad, slope = node.args
        if node.op == "masked":  # the logarithm of a weight of 0 is ordinary
            logs = (n for n in postorder([node]) if n.op == "log" and levels.varies(n))
            return node not in tested and not any(logs)
        # The slope of a branch that is not taken may well be NaN.
        is_branch = grad.op == "select" and ZERO in grad.args and grad.args[0].op != RARELY
        return not (is_branch and has_rare_branches([slope]))

    def visit(node: Expr, args: list[Expr]) -> Expr:
        short = without_rare_branches(node, args)
        return args[0] * args[1] if short is not ZERO and is_guard(node) else short

    known: dict[Expr, Expr] = {}
    results = computed([fold(result, visit, known) for result in typed], levels)
    if not assumed.rounds_alike:
        results = _with_early_sums(results, levels)
    rare = [known[node.args[0]] for node in usual_steps(typed) if node.op == RARELY]
    unless = [*(fold(test, visit, known) for test in assumed.unless), *_anywhere(rare, levels)]
    conditions = [test for test in dict.fromkeys(computed(unless, levels)) if test.variables]
    if not (conditions or has_a_shorter_form(typed) or any(map(is_guard, postorder(typed)))):
        return None
    total = sum((levels.total(result) for result in results if result.args), ZERO)
    return [*results, *conditions, *[not_finite(total)] * bool(total.variables)]


def _anywhere(tests: Sequence[Expr], levels: Levels) -> list[Expr]:
    """The tests that a row shares, and one for whether any of its elements meets another."""
    own = shortened(any_of(filter(levels.varies, tests)))
    count = call("row_sum", select(own, 1, 0))
    return [
        *itertools.filterfalse(levels.varies, tests),
        *[call("lt", 0, count)] * bool(own.variables),
    ]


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
