"""Small fixed shapes. A vector or a matrix is nested `array` nodes, whose entries are scalars.

A shaped variable has a variable for each entry, named as it is indexed: `w[0]`, `F[0,1]`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from .expr import Expr, call, variable

ARRAY = "array"


def shape_of(value: Expr) -> tuple[int, ...]:
    return (len(value.args), *shape_of(value.args[0])) if value.op == ARRAY else ()


def entries(*values: Expr) -> list[Expr]:
    """Row by row."""
    return [x for value in values for x in (entries(*value.args) if value.op == ARRAY else [value])]


def entry_names(name: str, shape: Sequence[int]) -> list[str]:
    places = itertools.product(*map(range, shape))
    return [f"{name}[{','.join(map(str, place))}]" if shape else name for place in places]


def packed(flat: Sequence[Expr], shape: Sequence[int]) -> Expr:
    for size in reversed(shape):
        flat = [call(ARRAY, *flat[i : i + size]) for i in range(0, len(flat), size)]
    return flat[0]


def shaped_variable(name: str, shape: Sequence[int]) -> Expr:
    return packed(list(map(variable, entry_names(name, shape))), shape)
