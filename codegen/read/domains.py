"""A `domain` entry: an interval such as "[0, pi/2)", or a finite set such as "{0, 1}"."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping

from gen_ops.symbolic.domain import Domain, FiniteSet, Interval
from gen_ops.symbolic.expr import Expr, fold

from .document import Document
from .functions import E
from .scope import Scope
from .syntax import Refusal, Source, parse
from .translate import translate

# Only what IEEE 754 rounds correctly, so that a bound is the same double on every machine.
_PORTABLE: Mapping[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "sqrt": math.sqrt,
    "pi": lambda: math.pi,
    "inf": lambda: math.inf,
}


def read_domain(entry: object) -> Domain:
    text = entry.strip() if isinstance(entry, str) else ""
    opening, parts, closing = text[:1], text[1:-1].split(","), text[-1:]
    if (opening, closing) == ("{", "}"):
        return FiniteSet(tuple(sorted({_bound(part) for part in parts})))
    if opening not in ("(", "[") or closing not in (")", "]") or len(parts) != 2:
        raise Refusal('write an interval such as "[0, inf)" or a set such as "{0, 1}", in quotes')
    low, high = map(_bound, parts)
    interval = Interval(low, high, opening == "[", closing == "]")
    if low < high:
        return interval
    if low in interval:
        return FiniteSet((low,))
    raise Refusal(f"the interval {text} is empty")


def _bound(text: str) -> float:
    formula = parse(Source(text.replace("∞", "inf"), Document(), ()))
    value = formula and translate(formula, Scope())
    try:
        if isinstance(value, Expr) and not math.isnan(bound := fold(value, _as_float)):
            return bound
    except (KeyError, ArithmeticError, ValueError):
        pass
    raise Refusal(f"{text.strip()!r} is not a number, or arithmetic on numbers, pi, e and inf")


def _as_float(node: Expr, args: list[float]) -> float:
    if node.op == "number":
        return float(node.value)
    return math.e if node is E else _PORTABLE[node.op](*args)
