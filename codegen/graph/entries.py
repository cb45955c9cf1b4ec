"""Identities for formulas that are written out by entry, as `identities` has for rows."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from gen_ops.symbolic.expr import (
    INF,
    ZERO,
    Expr,
    call,
    rebuild,
    select,
)

from .radicals import whole

_MOST_ADDENDS = 32


def in_standard_form(old: Expr, args: list[Expr]) -> Expr:
    """Squares are spelt one way, and the zeros of a sparse matrix drop out."""
    node = rebuild(old, args)
    match node.op, node.args:
        case "mul", (a, b) if ZERO in (a, b) or a is b:
            return ZERO if ZERO in (a, b) else a**2
        case "div", (a, _) if a is ZERO:
            return ZERO
        case "hypot", (a, b):
            return call("sqrt", _square(a) + _square(b))
    return node


def _square(x: Expr) -> Expr:
    return x.args[0] if x.op == "sqrt" and _squared(x.args[0]) else x**2


def addends(node: Expr) -> list[Expr]:
    found, waiting = list[Expr](), [node]
    while waiting and len(found) <= _MOST_ADDENDS:
        term = waiting.pop()
        if term.op == "add":
            waiting += term.args[::-1]
        else:
            found.append(term)
    return found + waiting


def _squared(node: Expr) -> list[Expr]:
    """What `node` is the sum of the squares of, if it is one."""
    terms = addends(node)
    return [term.args[0] for term in terms] if all(whole(term) == 2 for term in terms) else []


def _largest(values: Sequence[Expr]) -> Expr:
    return call("stop_grad", functools.reduce(functools.partial(call, "max"), values))


def _scale(values: Sequence[Expr]) -> Expr:
    peak = _largest(list(map(abs, values)))
    return select(call("and", call("lt", 0, peak), call("lt", peak, INF)), peak, 1)


def in_range(old: Expr, args: list[Expr]) -> Expr:
    """Norms and angles are scaled, and exponentials shifted. A norm has slope 0 at 0."""
    node = rebuild(old, args)
    match node.op, node.args:
        case "sqrt", (total,) if total.variables and (parts := _squared(total)):
            scale = _scale(parts)
            scaled = functools.reduce(operator.add, ((x / scale) ** 2 for x in parts))
            return select(call("eq", scaled, 0), 0, call("sqrt", scaled) * scale)
        case "atan2", (y, x) if node.variables:
            return call("atan2", y / _scale([y, x]), x / _scale([y, x]))
        case "log", (total,) if shifted := _shifted(total):
            return shifted[0] + call("log", shifted[1])
        case "log", (share,) if share.op == "div" and share.args[0].op == "exp":
            return share.args[0].args[0] - call("log", share.args[1])
        case "div", (a, total) if a.op == "exp" and (shifted := _shifted(total)):
            return call("exp", a.args[0] - shifted[0]) / shifted[1]
    return node


def _shifted(total: Expr) -> tuple[Expr, Expr] | None:
    """For a sum of exponentials of several values: a shift, and the sum over its exponential."""
    terms = addends(total)
    powers = [t.args[0] if t.op == "exp" else call("log", t) for t in terms]
    fits = all(t.op == "exp" or (t.op == "number" and t.value > 0) for t in terms)
    if not fits or len({power.variables for power in powers if power.variables}) < 2:
        return None
    peak = _largest(powers)
    peak = select(call("lt", abs(peak), INF), peak, 0)
    return peak, functools.reduce(operator.add, (call("exp", power - peak) for power in powers))


def with_signs_outside(old: Expr, args: list[Expr]) -> Expr:
    """In a backward pass, so that a minus sign ends in a subtraction."""
    node = rebuild(old, args)
    signs = [arg.op == "neg" for arg in node.args]
    sizes = [-arg if is_negated else arg for arg, is_negated in zip(node.args, signs, strict=True)]
    if node.op in ("times", "both") and any(signs):
        return call(node.op, *sizes) if all(signs) else -call(node.op, *sizes)
    if node.op == "add" and any(signs):
        a, b = sizes
        return -(a + b) if all(signs) else b - a if signs[0] else a - b
    return node
