"""What a generated package says about one op."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..snapshot import Snapshot
from ..symbolic.domain import Domain


class Result(NamedTuple):
    formula: str  # for `gen_ops.symbolic.expr.loads`
    commutes: bool = True  # whether mixed partials are the same in any order


class RowResult(NamedTuple):
    formula: str  # as typed
    stable: str  # the same function, in the form that is computed and differentiated
    spread_by: tuple[int, ...]  # the inputs and data that it reads outside any reduction


class Definition(NamedTuple):
    package: str  # its import name
    name: str
    source: str  # the path of the C file, which exists if the package has that target
    files: Snapshot
    inputs: tuple[str, ...]
    data: tuple[str, ...]
    params: Mapping[str, float]  # with their defaults
    domains: Mapping[str, Domain]  # of the variables that declare one
    order: int
    results: tuple[Any, ...]  # of `Result`, or of `RowResult`
    returns_tuple: bool
    labels: tuple[str, ...] = ()  # the data that index a row
    cores: tuple[tuple[int, ...], ...] = ()  # the fixed shape of each variable and result, if any

    @property
    def variables(self) -> tuple[str, ...]:
        return (*self.inputs, *self.data, *self.params)
