"""The part of the formula language for vectors and matrices, which is written out by entry."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from gen_ops.symbolic.expr import NAN, ONE, ZERO, Expr, call, number, select
from gen_ops.symbolic.shapes import ARRAY, entries, packed, shape_of

from .limits import MAX_SIDE
from .rows import ROW_FUNCTIONS
from .syntax import Refusal


def grid(value: Expr) -> Any:
    """As a NumPy array of nodes, which knows how to broadcast, index and multiply."""
    return np.array(entries(value), object).reshape(shape_of(value))


def _value(array: Any) -> Expr:
    shape = np.shape(array)
    check_shape(shape)
    return packed(list(np.ravel(array)), shape)


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) > 2 or not all(1 <= size <= MAX_SIDE for size in shape):
        limit = f"one or two sizes from 1 to {MAX_SIDE}"
        raise Refusal(f"a shape has {limit}, and this one is {list(shape)}")


def _listed(*values: Expr) -> str:
    return " and ".join(str(list(shape_of(value))) for value in values)


def is_shaped(*values: object) -> bool:
    return any(isinstance(value, Expr) and value.op == ARRAY for value in values)


def by_entry(function: Callable[..., Any], *args: Expr) -> Any:
    """`function` of each entry of `args`, which broadcast. It may have several results."""
    if not is_shaped(*args):
        return function(*args)
    try:
        together = np.broadcast(*map(grid, args))
    except ValueError:
        raise Refusal(f"the shapes {_listed(*args)} do not broadcast") from None
    results = [function(*parts) for parts in together]
    if isinstance(results[0], tuple):
        return tuple(packed(column, together.shape) for column in zip(*results, strict=True))
    return packed(results, together.shape)


def literal_array(items: Sequence[Expr]) -> Expr:
    if len(set(map(shape_of, items))) > 1:
        raise Refusal(f"the items of a list need one shape, but have {_listed(*items)}")
    check_shape((len(items), *(shape_of(items[0]) if items else ())))
    return call(ARRAY, *items)


def index_parts(index: ast.expr) -> list[ast.expr]:
    """What is computed inside square brackets."""
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    inner = ((p.lower, p.upper, p.step) if isinstance(p, ast.Slice) else (p,) for p in parts)
    return [node for nodes in inner for node in nodes if node and not _is_marker(node)]


def _is_marker(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and (node.value is None or node.value is ...)


def indexed(value: Expr, index: ast.expr, computed: Sequence[Expr]) -> Expr:
    """`computed` are the values of `index_parts(index)`."""
    if len(computed) == 1 and computed[0].variables and index_parts(index) == [index]:
        chosen = packed([NAN] * len(entries(value.args[0])), shape_of(value)[1:])
        for place, item in enumerate(value.args):
            chosen = by_entry(select, by_entry(partial(call, "eq", place), *computed), item, chosen)
        return chosen
    given = map(_whole, computed)

    def key(node: ast.expr | None) -> Any:
        match node:
            case ast.Tuple(elts=parts):
                return tuple(map(key, parts))
            case ast.Slice():
                return slice(key(node.lower), key(node.upper), key(node.step))
        return getattr(node, "value", None) if not node or _is_marker(node) else next(given)

    try:
        return _value(grid(value)[key(index)])
    except (IndexError, ValueError, OverflowError, TypeError):
        raise Refusal(f"this index does not fit the shape {_listed(value)}") from None


def _whole(value: Expr) -> int:
    if value.op != "number" or value.value.denominator != 1:
        raise Refusal("an index, an axis or a size is a whole number, written out")
    return int(value.value)


def transpose(a: Expr, /) -> Expr:
    return _value(grid(a).T)


def matmul(a: Expr, b: Expr, /) -> Expr:
    if not (is_shaped(a) and is_shaped(b)) or shape_of(a)[-1] != shape_of(b)[0]:
        raise Refusal(f"the shapes {_listed(a, b)} do not fit a product of vectors or matrices")
    return _value(grid(a) @ grid(b))


def _dot(a: Expr, b: Expr, /) -> Expr:
    return matmul(a, b) if is_shaped(a, b) else ROW_FUNCTIONS["sum"](a * b)


def _cross(a: Expr, b: Expr, /) -> Expr:
    if not shape_of(a) == shape_of(b) == (3,):
        raise Refusal(f"cross takes two vectors of shape [3], not {_listed(a, b)}")
    x, y = a.args, b.args
    return call(ARRAY, *(x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)))


def _outer(a: Expr, b: Expr, /) -> Expr:
    if not len(shape_of(a)) == len(shape_of(b)) == 1:
        raise Refusal(f"outer takes two vectors, not {_listed(a, b)}")
    return _value(np.outer(grid(a), grid(b)))


def _square(name: str, a: Expr) -> Any:
    if len(shape := shape_of(a)) != 2 or shape[0] != shape[1]:
        raise Refusal(f"{name} takes a square matrix, not one of shape {_listed(a)}")
    return grid(a)


def _minor(matrix: Any, row: int, column: int) -> Expr:
    return _determinant(np.delete(np.delete(matrix, row, 0), column, 1))


def _determinant(matrix: Any) -> Expr:
    total = ZERO if matrix.size else ONE
    for j in range(len(matrix)):
        total = call("sub" if j % 2 else "add", total, matrix[0, j] * _minor(matrix, 0, j))
    return total


def _inv(a: Expr, /) -> Expr:
    matrix = _square("inv", a)
    minors = [(_minor(matrix, j, i), (i + j) % 2) for i, j in np.ndindex(matrix.shape)]
    scale = 1 / _determinant(matrix)
    return packed([(-minor if odd else minor) * scale for minor, odd in minors], matrix.shape)


def _diag(a: Expr, /) -> Expr:
    if len(shape_of(a)) != 1:
        return _value(_square("diag", a).diagonal())
    return _value(np.where(np.eye(len(a.args)), grid(a), np.array(ZERO)))


def _eye(n: Expr, /) -> Expr:
    check_shape([_whole(n)] * 2)
    return _diag(call(ARRAY, *[ONE] * _whole(n)))


def _total(items: Sequence[Expr]) -> Expr:
    return reduce(operator.add, items)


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
            return of_a_row(x, axis or -ONE, dim=dim or -ONE)
        if not (along := axis or dim):
            return rule(entries(x))
        shape, at = shape_of(x), _whole(along)
        if not -len(shape) <= at < len(shape):
            raise Refusal(f"the shape {_listed(x)} has no axis {at}")
        lines = np.moveaxis(grid(x), at, -1).reshape(-1, shape[at])
        kept = [1] * (len(shape) > 1 and (keepdims, keepdim) != (ZERO, ZERO))
        at %= len(shape)
        return packed([rule(list(line)) for line in lines], [*shape[:at], *kept, *shape[at + 1 :]])

    return function


def _row_norm(x: Expr, /, *axis: Expr, **options: Expr) -> Expr:
    return call("sqrt", ROW_FUNCTIONS["sum"](x**2, *axis, **options))


_REDUCED: Mapping[str, Callable[[Sequence[Expr]], Expr]] = {
    "amax": lambda items: reduce(partial(call, "max"), items),
    "amin": lambda items: reduce(partial(call, "min"), items),
    "logsumexp": lambda items: call("log", _total([call("exp", x) for x in items])),
    "mean": lambda items: _total(items) / len(items),
    "sum": _total,
}
# Those that take a vector or a matrix whole. Any other function works by entry.
SHAPE_FUNCTIONS: Mapping[str, Callable[..., Expr]] = {
    **{name: _reduction(rule, ROW_FUNCTIONS[name]) for name, rule in _REDUCED.items()},
    "cross": _cross,
    "det": lambda a, /: _determinant(_square("det", a)),
    "diag": _diag,
    "dot": _dot,
    "eye": _eye,
    "inv": _inv,
    "len": lambda x, /: number(len(x.args)) if is_shaped(x) else ROW_FUNCTIONS["len"](x),
    "matmul": matmul,
    "norm": _reduction(lambda items: call("sqrt", _total([x**2 for x in items])), _row_norm),
    "outer": _outer,
    "trace": lambda a, /: _total(list(_square("trace", a).diagonal())),
    "transpose": transpose,
}


def along_a_vector(node: Expr, args: Sequence[Expr], length: int) -> Expr:
    """A reduction of a row-wise op that was called on vectors."""
    row = by_entry(lambda x, _: x, args[0], packed([ZERO] * length, [length]))
    if node.op == "pick":
        label = ast.Name("label")
        return indexed(row, label, args[1:])
    return _REDUCED["sum" if node.op == "row_sum" else "amax"](row.args)


def size_of(shapes: Sequence[Sequence[int]]) -> int:
    return sum(map(math.prod, shapes))
