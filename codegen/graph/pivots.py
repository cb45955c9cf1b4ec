"""Write out each pivot, and cancel it wherever the formula takes it away again.

In `logsumexp(z) - z[label]` both terms hold the pivot. Left to floating point, it would swamp the
digits of their difference, and of its gradient.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from gen_ops.symbolic.expr import (
    INF,
    NAN,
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
)
from gen_ops.symbolic.rows import Levels, masked, times

from .exponentials import is_dominated
from .polynomial import Polynomial, expand, vanishes

_Key: TypeAlias = tuple[Expr, ...]  # the arguments of a pivot


class Offset(NamedTuple):
    """`rest + share * pivot`."""

    rest: Expr
    share: Polynomial
    has_pivot: bool = False  # rather than just the row that the pivot comes from
    where: Expr = TRUE  # the rows for which it holds


def without_pivots(roots: Sequence[Expr], levels: Levels) -> list[Expr]:
    roots = list(roots)
    while keys := _keys(roots):
        first, *others = dict.fromkeys(keys)
        # A key that holds a pivot must wait until that is written out.
        alike = [key for key in others if key[:2] == first[:2] and not _keys(key)]
        canceller = _Canceller(first, alike, levels)
        roots = [canceller(root) for root in roots]
    return _with_masks(roots, levels)


def _keys(roots: Sequence[Expr]) -> list[_Key]:
    return [node.args for node in postorder(roots) if node.op in ("pivot", "centred")]


class _Canceller:
    def __init__(self, key: _Key, alike: Iterable[_Key], levels: Levels) -> None:
        """`alike` have other masks on the same row. Where one entry leads both, they cancel too."""
        self._levels, self._u = levels, key[0]
        self._pivot, self._centred, lead = _written_out(*key)
        self._known: dict[Expr, tuple[Expr, Offset | None]] = {}
        for other in alike:
            is_same = call("eq", lead, _written_out(*other)[2])
            pivot = call("pivot", *other)
            self._known[pivot] = pivot, Offset(ZERO, Polynomial.of(ONE), True, is_same)
        self._known |= {
            call("pivot", *key): (self._pivot, Offset(ZERO, Polynomial.of(ONE), has_pivot=True)),
            call("centred", *key): (self._centred, None),
            self._u: (self._u, Offset(self._centred, Polynomial.of(ONE))),
        }

    def __call__(self, root: Expr) -> Expr:
        return fold(root, self._visit, self._known)[0]

    def _visit(
        self, node: Expr, args: list[tuple[Expr, Offset | None]]
    ) -> tuple[Expr, Offset | None]:
        values, offsets = [value for value, _ in args], [offset for _, offset in args]
        typed = rebuild(node, values)
        if not (offset := self._carried(node.op, values, offsets) if any(offsets) else None):
            return typed, None
        offset = offset._replace(where=all_of(o.where for o in (offset, *offsets) if o))
        if not (offset.has_pivot and node.op in ("add", "sub") and all(offsets)):
            return typed, offset
        if vanishes(share := offset.share.expr()):
            return select(offset.where, offset.rest, typed), None
        return select(offset.where, offset.rest + share * self._pivot, typed), offset

    def _carried(
        self, op: str, values: Sequence[Expr], offsets: Sequence[Offset | None]
    ) -> Offset | None:
        a, b = (offsets[i] or Offset(values[i], Polynomial()) for i in (0, -1))
        is_shared = not self._levels.varies(a.share.expr())
        match op:
            case "add":
                return Offset(a.rest + b.rest, a.share + b.share, a.has_pivot or b.has_pivot)
            case "sub":
                return Offset(a.rest - b.rest, a.share - b.share, a.has_pivot or b.has_pivot)
            case "neg":
                return Offset(-a.rest, -a.share, a.has_pivot)
            case "mul" | "masked" if not all(offsets):
                a, factor = (a, b.rest) if offsets[0] else (b, a.rest)
                product = operator.mul if op == "mul" else masked
                rest = ZERO if a.rest is ZERO else product(factor, a.rest)
                return Offset(rest, a.share * expand(factor), a.has_pivot)
            case "div" if not offsets[1]:
                rest = ZERO if a.rest is ZERO else a.rest / b.rest
                return Offset(rest, a.share * expand(b.rest).reciprocal(), a.has_pivot)
            case "row_sum":
                groups = a.share.grouped(self._levels.varies).items()
                shares = (Polynomial.of(self._levels.total(atom)) * k for atom, k in groups)
                return Offset(self._levels.total(a.rest), sum(shares, Polynomial()), a.has_pivot)
            case "pick" | "row_max" if is_shared and self._levels.varies(a.rest):
                return Offset(call(op, a.rest, *values[1:]), a.share, a.has_pivot or op != "pick")
            case "select" if not self._levels.varies(values[0]) and not all(offsets[1:]):
                side = offsets[1] or b
                return side._replace(where=values[0] if offsets[1] else call("not", values[0]))
            case "stop_grad" if is_shared:
                # A shift that was typed in: its value is that of the pivot, without the slope.
                moving = a.share.expr() * self._pivot
                return a._replace(rest=call(op, a.rest) + (call(op, moving) - moving))
        return None


def _written_out(u: Expr, sign: Expr, kept: Expr, *slopes: Expr) -> tuple[Expr, Expr, Expr]:
    """The pivot, `u` minus it, and the entry that it follows, or NaN.

    Any pivot gives the same function. It is frozen, unless one entry dominates a sum: then it
    follows that entry, whose gradient becomes minus the sum of the others, and not 1 - p.
    """
    peak = call("row_peak", select(kept, times(sign, u) if sign.op == "number" else sign * u, -INF))
    frozen = select(call("lt", abs(peak), INF), sign * peak, 0)
    gap = u - frozen
    terms = (call("exp", (expand(slope) * Polynomial.of(gap)).expr()) for slope in slopes)
    dominated = any_of(is_dominated(call("row_sum", select(kept, term, 0))) for term in terms)
    # No entry equals NaN, which spares a second comparison for every element. The gap would not
    # do: where a compiler fuses a product in `u` with the subtraction, it is not 0.
    leads = call("and", kept, call("eq", u, lead := select(dominated, frozen, NAN)))
    pivot = select(dominated, call("row_sum", select(leads, u, 0)), frozen)
    return call("same", frozen, pivot), call("same", gap, select(leads, 0, u - pivot)), lead


def _with_masks(roots: Sequence[Expr], levels: Levels) -> list[Expr]:
    """Let a weight of 0 hide the log-probability of a masked entry, which is -inf."""

    def visit(node: Expr, args: list[tuple[Expr, bool]]) -> tuple[Expr, bool]:
        values, flags = [value for value, _ in args], [flag for _, flag in args]
        if node.op == "same":
            return node, levels.varies(node)
        if node.op == "mul" and sum(flags) == 1 and len(set(map(levels.varies, values))) == 1:
            return masked(*values), True
        is_linear = node.op in ("add", "sub", "neg", "mul", "div", "row_sum")
        return rebuild(node, values), is_linear and any(flags[: 1 if node.op == "div" else 2])

    known: dict[Expr, tuple[Expr, bool]] = {}
    return [fold(root, visit, known)[0] for root in roots]
