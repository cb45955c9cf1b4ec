"""What is measured: one formula with its variables."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from ..symbolic.domain import REALS, Domain, Interval
from ..symbolic.expr import TRUE, Expr, is_exact, postorder
from ..symbolic.naming import Wrt

Row: TypeAlias = tuple[float, ...]  # a value for each of `Subject.names`
_SLOW_STEP = 15  # the gamma functions, at thousands of bits
_AFFORDABLE_EFFORT = 600  # evaluations of a step, for one point


@dataclass(frozen=True)
class Subject:
    formula: Expr
    inputs: tuple[str, ...]
    data: tuple[str, ...]
    params: Mapping[str, float]  # with their defaults
    domains: Mapping[str, Domain]
    order: int
    in_row: bool = False  # a part of a row-wise formula, whose kernels have no slow path
    asks_for_slow_path: bool = False  # though it has one variable
    serves: Expr = TRUE  # elsewhere the row around it computes the result

    def __hash__(self) -> int:
        return hash((self.formula, self.names, self.order))

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.inputs, *self.data, *self.params)

    @functools.cached_property
    def free(self) -> list[str]:
        """The inputs and data that range over an interval."""
        return [n for n in (*self.inputs, *self.data) if isinstance(self.domain(n), Interval)]

    @property
    def is_wide(self) -> bool:
        """Whether it has too many free variables for samples to cover their whole range."""
        return len(self.free) > 2

    @functools.cached_property
    def exponents(self) -> list[str]:
        """The params that are part of an exponent."""
        powers = [node.args[1] for node in postorder([self.formula]) if node.op == "pow"]
        return [name for name in self.params if any(name in power.variables for power in powers)]

    @functools.cached_property
    def has_slow_path(self) -> bool:
        """Samples cover the range of one variable. With more, a slow path sees to the range."""
        used = (self.domain(name) for name in self.formula.variables)
        has_several = sum(isinstance(domain, Interval) for domain in used) > 1
        return self.asks_for_slow_path or (has_several and not self.in_row)

    @functools.cached_property
    def density(self) -> float:
        """The share of the usual number of points that a formula of this size can afford."""
        corners = math.comb(len(self.inputs) + self.order + 1, self.order + 1)
        ops = [node.op for node in postorder([self.formula])]
        steps = sum(_SLOW_STEP ** (("gamma" in op) + ("gammainc" in op)) for op in ops)
        effort = corners * (steps + 2 * len(self.partials()))
        return min(1, max(0.1, _AFFORDABLE_EFFORT / effort))

    def domain(self, name: str) -> Domain:
        return self.domains.get(name, REALS)

    def partials(self) -> list[Wrt]:
        """Every partial up to `order`, lowest first; only sorted ones if mixed partials commute."""
        commutes, positions = is_exact(self.formula), range(len(self.inputs))
        every = (w for k in range(self.order + 1) for w in itertools.product(positions, repeat=k))
        return [wrt for wrt in every if not commutes or list(wrt) == sorted(wrt)]
