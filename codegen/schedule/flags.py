"""Shorten a loop's flag, the condition under which an element is computed again.

A flag may come to hold for more extreme elements, never for fewer. The values need to be right
only where it does not hold.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from fractions import Fraction

from gen_ops.symbolic.expr import (
    CONDITIONS,
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Expr,
    any_of,
    call,
    fold,
    postorder,
    rebuild,
)

from ..graph.conditions import alternatives, must_be_finite, not_finite, shortened
from ..graph.machine import decided

_ROUNDS = 3  # a select that goes lets the next round see a NaN pass through
_HIDING_NAN = {"select", "pow", "hypot", *CONDITIONS}
_EXTREME = 2**60  # a size that no ordinary element reaches


def with_short_flag(
    values: Sequence[Expr], flag: Expr, names: Sequence[str], whole: Collection[Expr] = ()
) -> tuple[list[Expr], Expr]:
    """The nodes in `whole` keep their steps. Tests of the last `names` alone come first, so that a
    loop can hoist those of its params."""
    values, tests = list(values), alternatives(flag)
    for _ in range(_ROUNDS):
        values, tests = _assumed(values, tests, whole)
    computed = set(postorder(values))
    tests = _with_one_ceiling(_with_one_sum(tests, computed), computed)
    tests.sort(key=lambda test: -min(map(names.index, test.variables), default=0))
    return values, any_of(tests)


def fused(flag: Expr, values: Sequence[Expr]) -> Expr:
    """With fewer steps for its sums of sizes, whose last digit does not matter."""
    known, sizes = {node: node for node in postorder(values)}, dict[Expr, bool]()
    computed = set(known)
    fold(flag, _is_a_size, sizes)

    def visit(old: Expr, args: list[Expr]) -> Expr:
        if not all(sizes[arg] for arg in old.args):
            return rebuild(old, args)
        if old.op == "abs":
            return args[0]
        for a, b in itertools.permutations(args, 2):
            if old.op == "add" and a.op == "mul" and a not in computed:
                return call("fma", *a.args, b)
            if old.op == "mul" and a.op == "add" and a.args[0] is ONE and a not in computed:
                return call("fma", a.args[1], b, b)
        return rebuild(old, args)

    return fold(flag, visit, known)


def _is_a_size(node: Expr, args: list[bool]) -> bool:
    """Whether it is never negative, nor -0, whose reciprocal is."""
    if node.op in ("add", "mul", "div", "sqrt", "select"):
        return all(args[node.op == "select" :]) or (node.op == "mul" and len({*node.args}) == 1)
    return node.op in ("abs", "exp") or (node.op == "number" and node.value >= 0)


def _assumed(
    values: Sequence[Expr], tests: Sequence[Expr], whole: Collection[Expr]
) -> tuple[list[Expr], list[Expr]]:
    """Each test is false in the values and in the tests that hold it."""
    cores = [test.args[0] if test.op == "not" else test for test in tests]
    compared = (x for test in tests if _is_not_below(test) for x in test.args[0].args)
    shown = postorder(compared, lambda node: () if node.op in _HIDING_NAN else node.args)
    real = {call("ne", x, x): FALSE for x in shown if x.variables}
    known = {node: node for node in whole} | real
    known |= {core: FALSE if core in tests else TRUE for core in cores}

    def shorter(test: Expr, core: Expr) -> Expr:
        new = real.get(core) or decided(core, [fold(arg, decided, known) for arg in core.args])
        return new if core is test else call("not", new)

    flag = any_of(map(shorter, tests, cores))
    return [fold(value, decided, known) for value in values], alternatives(flag)


def _is_not_below(test: Expr) -> bool:
    """Such a test holds if either side is NaN."""
    return test.op == "not" and test.args[0].op == "lt"


def _terms(total: Expr, computed: Collection[Expr]) -> list[Expr]:
    """Of a sum that only the flag needs."""

    def parts(node: Expr) -> tuple[Expr, ...]:
        return node.args if node.op == "add" and node not in computed else ()

    return [node for node in postorder([total], parts) if not parts(node)]


def _with_one_sum(tests: Sequence[Expr], computed: Collection[Expr]) -> list[Expr]:
    """For all that must be finite."""
    apart: list[Expr] = []
    for test in tests:
        terms = _terms(total, computed) if (total := must_be_finite(test)) else []
        apart += [fold(not_finite(term), decided) for term in terms] or [test]
    return alternatives(shortened(any_of(apart), loosely=True))


def _with_one_ceiling(tests: Sequence[Expr], computed: Collection[Expr]) -> list[Expr]:
    """For all the sizes that must not be extreme."""
    others, sizes, limits = [], list[Expr](), list[Fraction]()
    for test in tests:
        size, limit = test.args[0].args if _is_not_below(test) else (ZERO, ZERO)
        if limit.value >= _EXTREME and fold(size, _is_a_size):
            sizes, limits = sizes + _terms(size, computed), [*limits, limit.value]
        else:
            others.append(test)
    total = sum(dict.fromkeys(sizes), ZERO)
    return [*others, call("not", call("lt", total, min(limits)))] if limits else others
