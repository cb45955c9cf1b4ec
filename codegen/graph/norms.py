"""Scale a row before its powers are summed under a root, so that none overflows or underflows."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from gen_ops.symbolic.expr import (
    INF,
    ONE,
    ZERO,
    Expr,
    call,
    fold,
    postorder,
    rebuild,
    select,
    substitute,
)
from gen_ops.symbolic.rows import Levels

from .polynomial import expand

_DEEPEST = 8  # steps between a root and its sum


class Scale(NamedTuple):
    row: Expr
    unit: Expr  # frozen; `row * unit` is at most 1 in size
    degree: Expr


class Scaled(NamedTuple):
    """`mantissa`, divided by each scale's unit to its degree."""

    mantissa: Expr
    scales: tuple[Scale, ...]

    def joined(self) -> Expr:
        value = self.mantissa
        for scale in self.scales:
            value = value * scale.unit if scale.degree is -ONE else value / scale.unit**scale.degree
        return value


def with_scaled_norms(roots: Sequence[Expr], levels: Levels) -> list[Expr]:
    norms: dict[Expr, Scaled] = {}

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        power = _root_power(node)
        if power and not levels.varies(args[0]):
            return root(node, power)
        found = [norms.get(arg) for arg in args]
        match node.op, found:
            case "mul", [Scaled() as a, Scaled() as b]:
                norms[node] = Scaled(a.mantissa * b.mantissa, a.scales + b.scales)
            case "add" | "max", [Scaled() as norm, None] | [None, Scaled() as norm]:
                floor = args[found.index(None)]
                if not levels.varies(floor):
                    norm = _at_least(norm, floor) if node.op == "max" else norm
                    floor = reduce(operator.mul, (scale.unit for scale in norm.scales), floor)
                    norms[node] = norm._replace(mantissa=call(node.op, norm.mantissa, floor))
            case "div", [_, Scaled() as norm]:
                return _over(args[0], norm) or node
        return node

    def root(node: Expr, power: Expr) -> Expr:
        inner = _scaled(node.args[0], ZERO, levels, _DEEPEST)
        if inner is None:
            is_norm = any(_as_power(n, levels) for n in postorder(node.args[:1]))
            return _flat_at_zero(node, power) if is_norm else node
        degrees = (s._replace(degree=expand(s.degree * power).expr()) for s in inner.scales)
        mantissa = _flat_at_zero(call(node.op, inner.mantissa, *node.args[1:]), power)
        norm = Scaled(mantissa, tuple(degrees))
        if all(scale.degree is ONE for scale in norm.scales):
            norms[norm.joined()] = norm
        return norm.joined()

    known: dict[Expr, Expr] = {}
    return [fold(root, visit, known) for root in roots]


def _at_least(norm: Scaled, floor: Expr) -> Scaled:
    """In units of a `floor` that is larger than the row, which could overflow in the row's."""
    if len(norm.scales) > 1:
        return norm
    [scale] = norm.scales
    peak = peak_of(scale.row)
    unit = substitute(scale.unit, {peak: call("max", peak, abs(floor))})
    return Scaled(substitute(norm.mantissa, {scale.unit: unit}), (scale._replace(unit=unit),))


def _root_power(node: Expr) -> Expr | None:
    if node.op == "sqrt":
        return ONE / 2
    if node.op == "pow" and (node.args[1].op != "number" or abs(node.args[1].value) < 1):
        return node.args[1]
    return None


def _flat_at_zero(root: Expr, power: Expr) -> Expr:
    """A norm has slope 0 at 0."""
    is_root = call("and", call("lt", 0, power), call("lt", power, 1))
    return select(call("and", is_root, call("eq", root.args[0], 0)), 0, root)


def _as_power(node: Expr, levels: Levels) -> tuple[Expr, Expr] | None:
    """(row, degree) for a square or a higher power of something that varies along the row."""
    match node.op, node.args:
        case "mul", (a, b) if a is b and levels.varies(a):
            return a, ONE + ONE
        case "pow", (a, p) if levels.varies(a) and a.variables - p.variables:
            return (a, p) if p.op != "number" or p.value > 1 else None
    return None


def _scaled(node: Expr, floor: Expr, levels: Levels, depth: int) -> Scaled | None:
    """`node` in scaled form, if it is built on a sum of powers. `floor` will be added to it."""
    if not depth:
        return None
    if found := _as_power(node, levels):
        row, power = found
        degree = call("stop_grad", call("row_peak", power)) if levels.varies(power) else power
        least = abs(floor) ** (1 / degree) if floor is not ZERO else None
        unit = unit_for(call("max", peak_of(row), least) if least else peak_of(row), degree)
        if degree is power:
            return Scaled((row * unit) ** degree, (Scale(row, unit, degree),))
        # A power that is an input has a scale only where it is the same along the row.
        unit = select(call("eq", degree, -call("row_peak", -power)), unit, 1)
        return Scaled((row * unit) ** power * unit ** (degree - power), (Scale(row, unit, degree),))

    def inside(arg: Expr, floor: Expr = floor) -> Scaled | None:
        return _scaled(arg, floor, levels, depth - 1)

    match node.op, node.args:
        case "row_sum" | "div", (first, *others) if inner := inside(first):
            return inner._replace(mantissa=call(node.op, inner.mantissa, *others))
        case "mul", (a, b):
            left, right = inside(a), inside(b)
            if left and right and (levels.varies(node) or floor is not ZERO):
                return None
            left, right = left or Scaled(a, ()), right or Scaled(b, ())
            scales = left.scales + right.scales
            return Scaled(left.mantissa * right.mantissa, scales) if scales else None
        case "add" | "max", (a, b) if not levels.varies(node):
            for powers, other in ((a, b), (b, a)):
                if inner := inside(powers, floor + other):
                    # In two halves, because the unit's whole power can overflow.
                    half = reduce(operator.mul, (s.unit ** (s.degree / 2) for s in inner.scales))
                    mantissa = call(node.op, inner.mantissa, other * half * half)
                    return inner._replace(mantissa=mantissa)
    return None


def peak_of(row: Expr) -> Expr:
    return call("row_peak", row if row.op == "abs" else abs(row))


def unit_for(size: Expr, degree: Expr = ONE) -> Expr:
    peak = call("stop_grad", size)
    # Where subnormal numbers are flushed, the reciprocal of the largest floats is 0.
    unit = select(call("eq", 1 / peak, 0), 4, 1) / peak
    return select(call("and", _is_usable(unit), call("lt", 0, degree)), unit, 1)


def _is_usable(unit: Expr) -> Expr:
    return call("and", call("lt", 0, unit), call("lt", unit, INF))


def is_huge(total: Expr) -> Expr:
    """Whether a sum of squares is so large that its own square may overflow."""
    return call("lt", 2**60, total)


def is_unit(node: Expr) -> bool:
    """Whether `node` is what a row was scaled by for a fixed power, so that 1 is as right."""
    if node.op != "select" or node.args[0] is not _is_usable(unit := node.args[1]):
        return False
    return unit.op == "div" and unit.args[1].op == "stop_grad" and unit.args[0].op == "select"


def _over(above: Expr, norm: Scaled) -> Expr | None:
    """`above / norm`, if `above` has the norm's rows as factors, which then take its units."""
    for scale in norm.scales:
        row = scale.row.args[0] if scale.row.op == "abs" else scale.row
        scaled = _with_unit(above, row, scale.unit, _DEEPEST)
        if scaled is None:
            return None
        above = scaled
    return above * (1 / norm.mantissa)


def _with_unit(node: Expr, row: Expr, unit: Expr, depth: int) -> Expr | None:
    if node is row:
        return row * unit
    reach = {"mul": 2, "div": 1, "neg": 1, "row_sum": 1}.get(node.op, 0) if depth else 0
    for position, arg in enumerate(node.args[:reach]):
        if scaled := _with_unit(arg, row, unit, depth - 1):
            return call(node.op, *node.args[:position], scaled, *node.args[position + 1 :])
    return None
