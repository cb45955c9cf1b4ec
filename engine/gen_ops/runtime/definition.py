"""What a generated package says about one op."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from ..symbolic.domain import Domain

Wrt: TypeAlias = tuple[int, ...]  # positions of inputs, in the order of differentiation


class Result(NamedTuple):
    formula: str  # for `gen_ops.symbolic.expr.loads`
    commutes: bool = True  # whether mixed partials are the same in any order


class Definition(NamedTuple):
    package: str  # its import name
    name: str
    source: str  # the path of the C file, which exists if the package has that target
    inputs: tuple[str, ...]
    data: tuple[str, ...]
    params: Mapping[str, float]  # with their defaults
    domains: Mapping[str, Domain]  # of the variables that declare one
    order: int
    results: tuple[Result, ...]
    returns_tuple: bool

    @property
    def variables(self) -> tuple[str, ...]:
        return (*self.inputs, *self.data, *self.params)
