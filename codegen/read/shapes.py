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


def listed(*values: Expr) -> str:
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
        raise Refusal(f"the shapes {listed(*args)} do not broadcast") from None
    results = [function(*parts) for parts in together]
    if isinstance(results[0], tuple):
        return tuple(packed(column, together.shape) for column in zip(*results, strict=True))
    return packed(results, together.shape)


def literal_array(items: Sequence[Expr]) -> Expr:
    if len(set(map(shape_of, items))) > 1:
        raise Refusal(f"the items of a list need one shape, but have {listed(*items)}")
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
    given = map(whole_number, computed)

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
        raise Refusal(f"this index does not fit the shape {listed(value)}") from None


def whole_number(value: Expr) -> int:
    if value.op != "number" or value.value.denominator != 1:
        raise Refusal("an index, an axis or a size is a whole number, written out")
    return int(value.value)


def transpose(a: Expr, /) -> Expr:
    return _value(grid(a).T)


def matmul(a: Expr, b: Expr, /) -> Expr:
    if not is_shaped(a, b):
        raise Refusal("`@` takes variables with a `shape`; along a row, write dot(a, b)")
    if not (is_shaped(a) and is_shaped(b)) or shape_of(a)[-1] != shape_of(b)[0]:
        raise Refusal(f"the shapes {listed(a, b)} do not fit a product of vectors or matrices")
    return _value(grid(a) @ grid(b))


def _dot(a: Expr, b: Expr, /) -> Expr:
    return matmul(a, b) if is_shaped(a, b) else ROW_FUNCTIONS["sum"](a * b)


def _cross(a: Expr, b: Expr, /) -> Expr:
    if not shape_of(a) == shape_of(b) == (3,):
        raise Refusal(f"cross takes two vectors of shape [3], not {listed(a, b)}")
    x, y = a.args, b.args
    return call(ARRAY, *(x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)))


def _outer(a: Expr, b: Expr, /) -> Expr:
    if not len(shape_of(a)) == len(shape_of(b)) == 1:
        raise Refusal(f"outer takes two vectors, not {listed(a, b)}")
    return _value(np.outer(grid(a), grid(b)))


def _square(name: str, a: Expr) -> Any:
    if len(shape := shape_of(a)) != 2 or shape[0] != shape[1]:
        raise Refusal(f"{name} takes a square matrix, not one of shape {listed(a)}")
    return grid(a)


def _minor(matrix: Any, row: int, column: int) -> Expr:
    return _determinant(np.delete(np.delete(matrix, row, 0), column, 1))


def _determinant(matrix: Any) -> Expr:
    found = ZERO if matrix.size else ONE
    for j in range(len(matrix)):
        found = call("sub" if j % 2 else "add", found, matrix[0, j] * _minor(matrix, 0, j))
    return found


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
    check_shape([whole_number(n)] * 2)
    return _diag(call(ARRAY, *[ONE] * whole_number(n)))


def total(items: Sequence[Expr]) -> Expr:
    return reduce(operator.add, items)


# Those that take a vector or a matrix whole. Any other function works by entry.
SHAPE_FUNCTIONS: Mapping[str, Callable[..., Expr]] = {
    "cross": _cross,
    "det": lambda a, /: _determinant(_square("det", a)),
    "diag": _diag,
    "dot": _dot,
    "eye": _eye,
    "inv": _inv,
    "len": lambda x, /: number(len(x.args)) if is_shaped(x) else ROW_FUNCTIONS["len"](x),
    "matmul": matmul,
    "outer": _outer,
    "trace": lambda a, /: total(list(_square("trace", a).diagonal())),
    "transpose": transpose,
}


def size_of(shapes: Sequence[Sequence[int]]) -> int:
    return sum(map(math.prod, shapes))
