"""Derive the condition under which cancellation has used up float64's spare digits.

A float32 result shows 29 bits fewer than float64 holds, so a plain form in float64 serves for it
until a sum cancels by nearly that much. A bound on the error runs beside the steps to tell.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gen_ops.symbolic.calculus import chain, local_slopes
from gen_ops.symbolic.domain import Domain
from gen_ops.symbolic.expr import CONDITIONS, INF, ZERO, Expr, all_of, call, fold, number
from gen_ops.symbolic.ranges import Range, node_ranges

from ..graph.machine import constant, to_machine

_SPARE = 2**24  # roundings of float64, which leaves room for a few dozen that are not counted
_EPS = number(2.0**-52)
_CHOICES = ("select", "min", "max")
# At a positive argument, bounds that cost no second call. Each takes the function's own size first.
_GAMMA_SLOPES: Mapping[str, Callable[..., Expr]] = {
    "lgamma": lambda size, x: 2 + (size + 2) / x,
    "digamma": lambda size, x: (size + 3) / x,
    "polygamma": lambda size, n, x: (n + 1) * size / x,
}


class _Error(NamedTuple):
    passed: Expr  # what cancellation has magnified, in roundings of 1
    is_rounded: bool  # if so, it is also off by a few roundings of its own size


def cancelled(form: Expr, domains: Mapping[str, Domain] | None = None) -> Expr:
    """Where `form` in float64 is not finite, or may be off by a rounding of float32."""
    visit = functools.partial(_visit, ranges=node_ranges(form, domains or {}))
    passed, size = to_machine(fold(form, visit).passed), abs(form)
    is_close = [call("le", passed, _SPARE * size)] * (passed is not ZERO)
    return call("not", all_of([call("lt", size, INF), *is_close]))


def _visit(node: Expr, errors: list[_Error], ranges: Mapping[Expr, Range]) -> _Error:
    if node.name or node.op in CONDITIONS:
        return _Error(ZERO, False)
    if not node.variables:
        return _Error(ZERO, node.op != "number" or node.value != constant(node))
    a, b = errors[0].passed, errors[-1].passed
    if node.op in ("neg", "abs", *_CHOICES):
        passed = chain(node, [error.passed for error in errors]) if node.op in _CHOICES else a
        return _Error(passed, any(error.is_rounded for error in errors))
    x, y = abs(node.args[0]), abs(node.args[-1])
    # Where a factor or a base has collapsed to 0, its error has no slope but is still there.
    if node.op == "mul":
        return _Error(_times(y + _times(_EPS, b), a) + _times(x, b), True)
    if node.op == "div":
        return _Error(ZERO if a is b is ZERO else (a + _times(abs(node), b)) / y, True)
    pairs = zip(errors, node.args, strict=True)
    whole = [error.passed + (abs(arg) if error.is_rounded else ZERO) for error, arg in pairs]
    if node.op in ("add", "sub"):
        return _Error(whole[0] + whole[1], True)
    if node.op in _GAMMA_SLOPES and ranges[node.args[-1]][0] >= 0:
        return _Error(_times(_GAMMA_SLOPES[node.op](abs(node), *node.args), whole[-1]), True)
    terms = (_times(abs(slope), whole[i]) for i, slope in local_slopes(node))
    return _Error(sum(terms, _times(_EPS, a) if node.op == "pow" else ZERO), True)


def _times(factor: Expr, error: Expr) -> Expr:
    return ZERO if error is ZERO else factor * error
