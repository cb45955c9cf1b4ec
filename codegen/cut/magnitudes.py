"""Smooth functions of a distance `r = abs(x - y)`, whose slope of 0 at 0 would hide a curvature."""

from __future__ import annotations

import functools
from collections.abc import Callable

from gen_ops.symbolic.expr import (
    CONDITIONS,
    ZERO,
    Expr,
    fold,
    postorder,
    rebuild,
    substitute,
    variable,
)

from ..graph.inners import X, behaviour, narrows
from ..graph.polynomial import as_term
from ..graph.units import rescaled
from .symbols import Symbols
from .ties import alone, smooth_ties

_R = variable("_r")


def without_idle_abs(formula: Expr) -> Expr:
    """An even function, such as `exp(-r**2/l**2)`, is the same with no `abs`."""
    for size in reversed(_sizes(formula)):
        formula = _rewritten(formula, size.args[0], _signed)
    return formula


def by_magnitudes(formula: Expr, symbols: Symbols) -> Expr:
    """A Matern kernel as a function of `abs((x - y)/l)`, so that one atom finds its limits."""
    for tie in list(smooth_ties([formula], symbols.subject, alone, _sizes(formula))):
        formula = _rewritten(formula, tie.gap, functools.partial(_scaled, symbols))
    return formula


def _sizes(formula: Expr) -> list[Expr]:
    return [node for node in postorder([formula]) if node.op == "abs" and node.variables]


def _rewritten(formula: Expr, gap: Expr, rule: Callable[[Expr, Expr], Expr | None]) -> Expr:
    """`rule` is asked about the largest parts first, in which `_r` stands for `abs(gap)`."""
    found = {_R: abs(gap)}

    def inside(node: Expr) -> tuple[Expr, ...]:
        if _R.name not in node.variables or node is _R or node.op in CONDITIONS:
            return ()
        if new := rule(node, gap):
            found[node] = new
        return () if new else node.args

    postorder([marked := substitute(formula, {abs(gap): _R})], inside)
    return fold(marked, rebuild, found)


def _signed(node: Expr, gap: Expr) -> Expr | None:
    is_even = any(all(map(_is_even, parts.values())) for _, parts in rescaled(node, _R))
    return substitute(node, {_R: gap}) if is_even else None


def _scaled(symbols: Symbols, node: Expr, gap: Expr) -> Expr | None:
    for k, parts in rescaled(node, _R):
        if k.variables and all(map(symbols.is_positive, as_term(k).atoms())):
            u = {_R: abs(gap * k)}
            return sum((weight * substitute(part, u) for weight, part in parts.items()), ZERO)
    return None


def _is_even(part: Expr) -> bool:
    if _R not in narrows([part])[part]:
        return not part.variables
    power, has_parity = behaviour(substitute(part, {_R: X}))
    return has_parity and power % 2 == 0
