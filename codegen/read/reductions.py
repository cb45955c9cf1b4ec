"""The functions that reduce a vector or a matrix, or else a row."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

import numpy as np
from gen_ops.symbolic.expr import INF, ONE, ZERO, Expr, call, number
from gen_ops.symbolic.primitives import sqrt
from gen_ops.symbolic.ranges import value_range
from gen_ops.symbolic.rows import LENGTH
from gen_ops.symbolic.shapes import entries, packed, shape_of

from .rows import LAST, ROW_FUNCTIONS
from .shapes import by_entry, grid, indexed, is_shaped, listed, total, whole_number
from .syntax import Refusal

_TWO = number(2)


def _reduction(
    rule: Callable[[Sequence[Expr]], Expr], of_a_row: Callable[..., Expr]
) -> Callable[..., Expr]:
    """Over every entry, or along one axis. A value with no shape is a row."""

    def function(
        x: Expr,
        /,
        axis: Expr | None = None,
        *,
        dim: Expr | None = None,
        keepdims: Expr = ZERO,
        keepdim: Expr = ZERO,
    ) -> Expr:
        if not is_shaped(x):
            return of_a_row(x, axis or LAST, dim=dim or LAST)
        if not (along := axis or dim):
            return rule(entries(x))
        shape, at = shape_of(x), whole_number(along)
        if not -len(shape) <= at < len(shape):
            raise Refusal(f"the shape {listed(x)} has no axis {at}")
        lines = np.moveaxis(grid(x), at, -1).reshape(-1, shape[at])
        kept = [1] * (len(shape) > 1 and (keepdims, keepdim) != (ZERO, ZERO))
        at %= len(shape)
        return packed([rule(list(line)) for line in lines], [*shape[:at], *kept, *shape[at + 1 :]])

    return function


def _norm(
    x: Expr,
    /,
    ord: Expr | None = None,
    axis: Expr | None = None,
    *,
    p: Expr | None = None,
    dim: Expr | None = None,
    keepdims: Expr = ZERO,
    keepdim: Expr = ZERO,
) -> Expr:
    """Its second argument is the power, as in NumPy and PyTorch."""
    power = p or ord or _TWO
    if is_shaped(power) or (not power.variables and value_range(power, {})[1] <= 0):
        raise Refusal("the second argument of norm is its power, over 0; name an axis with `axis=`")
    if (p or ord) and len(shape_of(x)) > 1 and not (axis or dim):
        raise Refusal("the libraries differ on a matrix's norm of a given power; write it out")
    name, term, root = "sum", lambda entry: abs(entry) ** power, lambda sizes: sizes ** (1 / power)
    if power is _TWO:
        term, root = lambda entry: entry**2, sqrt
    elif power is INF:
        name, term, root = "amax", abs, lambda largest: largest
    reduced = REDUCING[name](by_entry(term, x), axis, dim=dim, keepdims=keepdims, keepdim=keepdim)
    found: Expr = by_entry(root, reduced)
    return found


def _spread(last_step: Callable[[Expr], Expr], usual: Expr) -> Callable[..., Expr]:
    """A variance or its root. NumPy's `ddof` or PyTorch's `correction` is taken from the count."""

    def function(
        x: Expr,
        /,
        axis: Expr | None = None,
        *,
        ddof: Expr = usual,
        correction: Expr | None = None,
        unbiased: Expr | None = None,
        dim: Expr | None = None,
        keepdims: Expr = ZERO,
        keepdim: Expr = ZERO,
    ) -> Expr:
        lost = unbiased or correction or ddof
        if is_shaped(lost):
            raise Refusal("what a variance takes from its count is one number")

        def of_entries(items: Sequence[Expr]) -> Expr:
            mean = _REDUCED["mean"](items)
            return last_step(total([(item - mean) ** 2 for item in items]) / (len(items) - lost))

        def of_a_row(row: Expr, /, *axis: Expr, **options: Expr) -> Expr:
            centred = row - ROW_FUNCTIONS["mean"](row, *axis, **options)
            return last_step(ROW_FUNCTIONS["sum"](centred**2) / (LENGTH - lost))

        along = _reduction(of_entries, of_a_row)
        return along(x, axis, dim=dim, keepdims=keepdims, keepdim=keepdim)

    return function


def _row_product(*_: Expr, **options: Expr) -> Expr:
    raise Refusal(
        "prod takes a variable with a `shape`; along a row of positive entries, write "
        "exp(sum(log(...)))"
    )


_REDUCED: Mapping[str, Callable[[Sequence[Expr]], Expr]] = {
    "amax": lambda items: reduce(partial(call, "max"), items),
    "amin": lambda items: reduce(partial(call, "min"), items),
    "logsumexp": lambda items: call("log", total([call("exp", x) for x in items])),
    "mean": lambda items: total(items) / len(items),
    "sum": total,
}
_SPREADS: Mapping[str, Callable[[Expr], Expr]] = {"std": sqrt, "var": lambda variance: variance}
REDUCING: Mapping[str, Callable[..., Expr]] = {
    **{name: _reduction(rule, ROW_FUNCTIONS[name]) for name, rule in _REDUCED.items()},
    **{name: _spread(last_step, ZERO) for name, last_step in _SPREADS.items()},
    "norm": _norm,
    "vector_norm": _norm,
    "prod": _reduction(partial(reduce, operator.mul), _row_product),
}
# With the prefix `torch.`, they divide by one less than the count, as PyTorch does.
AS_IN_TORCH = {name: _spread(last_step, ONE) for name, last_step in _SPREADS.items()}


def along_a_vector(node: Expr, args: Sequence[Expr], length: int) -> Expr:
    """A reduction of a row-wise op that was called on vectors."""
    row = by_entry(lambda x, _: x, args[0], packed([ZERO] * length, [length]))
    if node.op == "pick":
        label = ast.Name("label")
        return indexed(row, label, args[1:])
    return _REDUCED["sum" if node.op == "row_sum" else "amax"](row.args)
