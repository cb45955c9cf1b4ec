"""Scale the norms of a formula that is written out by entry, and give each the slope 0 at 0.

A norm here is any root that grows in proportion to some parts: `sqrt(1.5*sum(d*d))`,
`sqrt(x @ A @ x)` and `sum(abs(x)**p)**(1/p)` all are.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from gen_ops.symbolic.expr import (
    INF,
    ONE,
    Expr,
    call,
    fold,
    postorder,
    rebuild,
    select,
    substitute,
)

from .entries import addends
from .polynomial import Polynomial, factored

_ROOTS = {"sqrt": ONE / 2, "cbrt": ONE / 3}
_FIRST = Polynomial.of(ONE)


def with_scaled_cones(old: Expr, args: list[Expr]) -> Expr:
    node = rebuild(old, args)
    if node.op == "atan2" and node.variables:
        return call("atan2", *(x / _scale(_peak(args)) for x in args))
    power = args[1] if node.op == "pow" else _ROOTS.get(node.op)
    if not power or (power.op == "number" and power.value >= 1):
        return node
    keeps_signs = power.value > 0 and 1 / power.value % 2 == 1
    for parts in _candidates(args[0]):
        if keeps_signs and any(x.op != "abs" for x in parts):  # `cbrt(x**3)` has a slope at 0
            continue
        if parts and (degree := _degree(args[0], parts)) and degree * factored(power) == _FIRST:
            scale = _scale(peak := _peak(parts))
            scaled = substitute(node, {x: x / scale for x in parts})
            return select(call("eq", peak, 0), call("stop_grad", scaled), scaled) * scale
    return node


def _peak(values: Sequence[Expr]) -> Expr:
    return call("stop_grad", functools.reduce(functools.partial(call, "max"), map(abs, values)))


def _scale(peak: Expr) -> Expr:
    return select(call("and", call("lt", 0, peak), call("lt", peak, INF)), peak, 1)


def _candidates(total: Expr) -> Iterator[list[Expr]]:
    """What `total` sums powers of, and then the factors on either side of a quadratic form."""

    def above(node: Expr) -> tuple[Expr, ...]:
        return node.args[: {"add": 2, "sub": 2, "mul": 2, "neg": 1, "div": 1}.get(node.op, 0)]

    powers = [node for node in postorder([total], above) if node.op == "pow"]
    yield [node.args[0] for node in powers if node.args[0].variables]
    products = [term for term in addends(total) if term.op == "mul"]
    yield from ([term.args[side] for term in products] for side in (1, 0))


def _degree(total: Expr, parts: Sequence[Expr]) -> Polynomial | None:
    """The power of a positive factor of all `parts` by which `total` grows, if there is one."""

    def visit(node: Expr, args: list[Polynomial | None]) -> Polynomial | None:
        degrees = [degree for degree in args if degree is not None]
        if len(degrees) < len(args):
            return None
        match node.op, degrees:
            case "add" | "sub" | "neg" | "abs", [first, *_] if first == degrees[-1]:
                return first
            case "mul" | "div", [a, b]:
                return a + b if node.op == "mul" else a - b
            case "pow", [a, b] if not b:
                return a * factored(node.args[1])
        return None if any(degrees) else Polynomial()

    known: dict[Expr, Polynomial | None] = dict.fromkeys(parts, _FIRST)
    return fold(total, visit, known)
