"""What is measured: one formula with its variables."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from ..symbolic.domain import REALS, Domain
from ..symbolic.expr import Expr, is_exact

Wrt: TypeAlias = tuple[int, ...]
Row: TypeAlias = tuple[float, ...]  # a value for each of `Subject.names`


@dataclass(frozen=True)
class Subject:
    formula: Expr
    inputs: tuple[str, ...]
    data: tuple[str, ...]
    params: Mapping[str, float]  # with their defaults
    domains: Mapping[str, Domain]
    order: int

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.inputs, *self.data, *self.params)

    def domain(self, name: str) -> Domain:
        return self.domains.get(name, REALS)

    def partials(self) -> list[Wrt]:
        """Every partial up to `order`, lowest first; only sorted ones if mixed partials commute."""
        commutes, positions = is_exact(self.formula), range(len(self.inputs))
        every = (w for k in range(self.order + 1) for w in itertools.product(positions, repeat=k))
        return [wrt for wrt in every if not commutes or list(wrt) == sorted(wrt)]
