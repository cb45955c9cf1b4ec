"""What the cut stage hands to the search."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from gen_ops.symbolic.expr import Expr
from gen_ops.symbolic.naming import Wrt

from ..program import Dtype, Outline


class Joined(NamedTuple):
    form: Expr
    outline: Outline
    is_final: bool = False  # it has a regime for each cancellation, and a search would add nothing
    has_kinks: bool = False  # it chooses between functions of different variables
    compensates: bool = False  # for the rounding of an argument, as no search can


# The joined forms of a partial, from the quickest to the most careful.
Joins: TypeAlias = Callable[[Wrt, Dtype], Iterator[Joined]]
