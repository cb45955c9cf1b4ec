"""A root or a power of a value that is clamped to 0, as in `max(dot(n, v), 0)**r`.

The chain rule would multiply the clamp's slope of 0 by an infinite one, or by `log(0)`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from gen_ops.symbolic.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Expr,
    all_of,
    any_of,
    call,
    fold,
    postorder,
    rebuild,
    select,
    spine,
    substitute,
)
from gen_ops.symbolic.primitives import PRIMITIVES

from .polynomial import expand, whole

# Each is 0 where its first argument is.
_THROUGH = {"neg", "abs", "div", "sqrt", "cbrt", "expm1", "log1p", "erf", "sin", "tan"}
_THROUGH |= {"sinh", "tanh", "asin", "atan", "asinh", "atanh"}
_AT_ZERO = dict.fromkeys(("exp", "exp2", "cos", "cosh", "erfc"), ONE) | {"sigmoid": ONE / 2}
_PIECES = ("max", "min", "select")
_MOST_SPLITS, _MOST_STEPS = 3, 12  # of a sum that is tried on each side of its clamps


def with_flat_roots(root: Expr, inputs: Collection[str]) -> Expr:
    """For an elementwise formula, whose chain rule gets past a clamp alone by itself."""
    inside, to_the_corner = _Flat(inputs, "lt"), _Flat(inputs, "le")

    def visit(old: Expr, args: list[Expr]) -> Expr:
        if not _is_a_root(node := rebuild(old, args)):
            return node
        pairs = (n for n in postorder(args[:1]) if n.op in ("mul", "div", "add", "sub"))
        is_mixed = any(all(a.variables for a in n.args) and inside(n) is not FALSE for n in pairs)
        is_learned = _is_learned(node, inputs)
        if not (is_mixed or is_learned):
            return node
        base, power = args[0], args[1] if node.op == "pow" else ONE
        is_real = call("le", base, 0) if is_mixed else TRUE  # its other factor may be NaN
        if is_learned:
            node = select(all_of([to_the_corner(base), is_real, call("lt", 1, power)]), 0, node)
        is_flat = all_of([inside(base), is_real, call("le", 0, power)])
        return select(is_flat, select(call("lt", 0, power), 0, 1), node)

    return fold(root, visit)


def with_flat_gradients(root: Expr, inputs: Collection[str], typed: Callable[[Expr], Expr]) -> Expr:
    """For a row or an op with shapes. `typed` opens the parts that were stabilised."""
    inside = _Flat(inputs, "lt")

    def visit(old: Expr, args: list[Expr]) -> Expr:
        opened = old if old.op in PRIMITIVES else typed(old)
        if opened.op != old.op and any(map(_is_a_root, postorder([opened]))):
            pairs = zip(map(inside, map(typed, old.args)), args, strict=True)
            args = [select(c, call("stop_grad", x), x) if x.variables else x for c, x in pairs]
        if not _is_a_root(node := rebuild(old, args)):
            return node
        is_zero = all_of([call("eq", args[0], 0), *_is_positive(node)])
        if _is_learned(node, inputs):
            node = select(is_zero, args[0] ** call("stop_grad", args[1]), node)
        return select(call("and", is_zero, inside(typed(old.args[0]))), 0, node)

    return fold(root, visit)


def _is_a_root(node: Expr) -> bool:
    is_root = node.op in ("sqrt", "cbrt") or (node.op == "pow" and whole(node) is None)
    return is_root and bool(node.args[0].variables)


def _is_learned(node: Expr, inputs: Collection[str]) -> bool:
    return node.op == "pow" and not node.args[1].variables.isdisjoint(inputs)


def _bare(node: Expr) -> Expr:
    return node.args[0] if node.op == "neg" else node


def _is_positive(power: Expr) -> list[Expr]:
    return [call("lt", 0, exponent) for exponent in power.args[1:]]


@dataclass(frozen=True)
class _Flat:
    inputs: Collection[str]
    below: str  # "lt", or "le" if a clamp's corner counts

    def __call__(self, value: Expr, splits: int = _MOST_SPLITS) -> Expr:
        """Where a clamp holds `value` at 0, however the inputs move."""

        def visit(node: Expr, args: list[Expr]) -> Expr:
            if not node.variables:
                return TRUE if node is ZERO else FALSE
            if node.op in _PIECES:
                flat = dict(zip(node.args, args, strict=True))
                return any_of(call("and", c, flat[side]) for c, side in self._sides(node))
            match node.op:
                case "mul":
                    return call("or", *args)
                case "log":
                    return self._cancelled(node.args[0] - 1, splits)
                case "pow":
                    return all_of([args[0], *_is_positive(node)])
                case "add" | "sub" if not all(map(whole, node.args)):  # a norm has slope 0 at 0
                    return call("or", all_of(args), self._cancelled(node, splits))
                case "row_sum" if args[0] is not FALSE:
                    is_safe = node.args[0].op == "select" or whole(node.args[0])
                    others = call("row_sum", select(args[0], 0, 1))
                    return FALSE if is_safe else call("eq", others, 0)
            return args[0] if node.op in _THROUGH else FALSE

        return fold(value, visit)

    def _cancelled(self, total: Expr, splits: int) -> Expr:
        """As `1 - min(x, 1)` is on one side of its clamp."""
        steps = spine([total], "add", "sub", "neg", "mul", "pow")
        pieces = [n for n in steps if n.op in (*_PIECES, *_AT_ZERO, "abs") and self._sides(n)]
        pieces += (n for n in steps if n.op == "row_max" and _bare(n.args[0]) in steps)
        if not (pieces and splits) or len(steps) > _MOST_STEPS:
            return FALSE
        sides = ((c, substitute(total, {pieces[-1]: x})) for c, x in self._sides(pieces[-1]))
        return any_of(
            call("and", c, self(rest, splits - 1) if expand(rest) else TRUE) for c, rest in sides
        )

    def _sides(self, piece: Expr) -> list[tuple[Expr, Expr]]:
        """Each branch, after the condition under which it is taken. A single point is none."""
        if piece.op == "select":
            condition, a, b = piece.args
            points = (n.variables for n in postorder([condition]) if n.op in ("eq", "ne"))
            is_wide = all(names.isdisjoint(self.inputs) for names in points)
            return [(condition, a), (call("not", condition), b)] * is_wide
        if piece.op in _AT_ZERO:
            is_flat = self(piece.args[0])
            return [(is_flat, _AT_ZERO[piece.op])] * (is_flat is not FALSE)
        if piece.op == "row_max":  # for the entry that holds it, as in `x - min(x)`
            return [(call("eq", piece.args[0], piece), piece.args[0])]
        if piece.op == "abs":
            return [(call(self.below, 0, x := piece.args[0]), x), (call(self.below, x, 0), -x)]
        a, b = piece.args
        first, second = (b, a) if piece.op == "max" else (a, b)
        return [(call(self.below, a, b), first), (call(self.below, b, a), second)]
