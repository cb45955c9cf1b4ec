"""What `ops.toml` says, once read and checked."""

from __future__ import annotations

from dataclasses import dataclass

from gen_ops.symbolic.domain import REALS, Domain
from gen_ops.symbolic.expr import Expr
from gen_ops.symbolic.shapes import ARRAY, entry_names


@dataclass(frozen=True)
class Variable:
    name: str
    domain: Domain = REALS
    default: float | None = None  # params only
    shape: tuple[int, ...] = ()  # its trailing axes; never a param's

    @property
    def entries(self) -> list[str]:
        return entry_names(self.name, self.shape)


@dataclass(frozen=True)
class OpSpec:
    name: str
    inputs: tuple[Variable, ...]
    results: tuple[Expr, ...]  # called ops are inlined; `grad` entries are a `declared` node
    data: tuple[Variable, ...] = ()
    params: tuple[Variable, ...] = ()
    order: int = 2
    doc: str = ""
    formula: str = ""  # as typed
    overrides: tuple[tuple[str, str], ...] = ()  # (input, its `grad` entry as typed)
    returns_tuple: bool = False
    autocast: str = ""  # "float32" or "inputs"; if empty, the op's structure decides

    @property
    def variables(self) -> tuple[Variable, ...]:
        """In the order of every call: inputs, data, params."""
        return self.inputs + self.data + self.params

    @property
    def is_shaped(self) -> bool:
        return any(v.shape for v in self.variables) or any(r.op == ARRAY for r in self.results)
