"""The same product with each exponent carried apart, for where a step would leave the range."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from gen_ops.symbolic.expr import (
    INF,
    ONE,
    ZERO,
    Expr,
    any_of,
    call,
    number,
    postorder,
    select,
)

from ..graph.machine import EXACT, RARELY

_SPARE_BITS = 8  # keeps each scale, and its reciprocal, a normal number
_FAR = 2**14  # an exponent that no product comes back from
_ARITHMETIC = ("add", "sub", "neg", "mul", "div")
_LN2 = call("log", 2)


class Scaled(NamedTuple):
    mantissa: Expr
    exponent: Expr


def in_range(form: Expr, fixed: Collection[str], dtype: str) -> Expr:
    """`form`, with a slow path for where a step overflows or underflows and its result does not.

    Atoms look after their own range, and the `fixed` variables are of modest size.
    """

    def parts(node: Expr) -> tuple[Expr, ...]:
        is_open = node.op in _ARITHMETIC
        return node.args if is_open and not node.variables.issubset(fixed) else ()

    nodes = postorder([form], parts)
    products = [node for node in nodes if parts(node) and node.op in ("mul", "div")]
    grown = [_unsigned(a) for n in products for a in n.args if all(b.variables for b in n.args)]
    if not any(a in products or a.op == "exp" for a in grown):
        return form
    inner = [a for a in postorder(grown, parts) if a in products or a.op == "exp"]
    info = np.finfo(dtype)
    divisors = [node.args[1] for node in products if node.op == "div" and node.args[1].variables]
    below = set(postorder(divisors, parts))
    # What underflows is below the measure's floor, unless the other factors make up 1/eps.
    degrees: dict[Expr, int] = {}
    for node in nodes:
        below_it = [degrees[arg] for arg in parts(node)] or [int(bool(node.variables))]
        degrees[node] = sum(below_it) if node in products else max(below_it)
    modest = 2 ** (int(info.nmant) // max(degrees[form] - 1, 1))
    factors = [node for node in nodes if node.variables and not parts(node)]
    large = any_of(
        [call("lt", modest, _size(x)) for x in factors]
        + [call("lt", _size(x), ONE / modest) for x in factors if x in below]
    )
    lost = any_of(
        [call("lt", _size(x), number(float(info.tiny))) for x in inner]
        + [call("eq", abs(x), INF) for x in divisors if x.op != "variable"]
    )
    rare = any_of([call("not", call("lt", abs(form), INF)), call("and", large, lost)])
    limit = int(info.maxexp) - _SPARE_BITS
    known: dict[Expr, Scaled] = {}
    for node in nodes:
        args = [known[arg] for arg in parts(node)]
        known[node] = _step(node.op, args) if args else _split(node, limit)
    mantissa, exponent = known[form]
    half = _clipped(call("rint", exponent / 2), limit)
    slow = mantissa * _two_to(half) * _two_to(_clipped(exponent - half, limit))
    return select(call(RARELY, rare), slow, form)


def _size(node: Expr) -> Expr:
    return node if node.op == "exp" else abs(node)


def _unsigned(node: Expr) -> Expr:
    return node.args[0] if node.op == "neg" else node


def _two_to(whole: Expr) -> Expr:
    return call(EXACT, call("exp2", whole))


def _clipped(x: Expr, limit: int) -> Expr:
    return call("min", call("max", x, -limit), limit)


def _split(x: Expr, limit: int) -> Scaled:
    if not x.variables:
        return Scaled(x, ZERO)
    if x.op == "exp":
        exponent = _clipped(call("rint", x.args[0] / _LN2), _FAR)
        return Scaled(call("exp", x.args[0] - exponent * _LN2), exponent)
    exponent = _clipped(call("rint", call("log2", abs(x))), limit)
    return Scaled(x * _two_to(-exponent), exponent)


def _step(op: str, args: list[Scaled]) -> Scaled:
    a, b = args[0], args[-1]
    if op == "neg":
        return Scaled(-a.mantissa, a.exponent)
    if op in ("mul", "div"):
        exponent = a.exponent + b.exponent if op == "mul" else a.exponent - b.exponent
        return Scaled(call(op, a.mantissa, b.mantissa), exponent)
    sizes = [select(call("eq", x.mantissa, 0), -4 * _FAR, x.exponent) for x in args]
    top = call("max", *sizes)
    terms = (x.mantissa * _two_to(size - top) for x, size in zip(args, sizes, strict=True))
    return Scaled(call(op, *terms), top)
