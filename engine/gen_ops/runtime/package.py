"""A generated package's side of the engine."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, ParamSpec, TypeAlias

from ..snapshot import Snapshot
from ..symbolic.domain import Domain
from .definition import Definition, Result, RowResult
from .op import Op
from .row_op import RowOp
from .shaped_op import ShapedOp

P = ParamSpec("P")
Arguments: TypeAlias = Sequence[Any]

# What the generator writes today. Raise it when packages begin to need something new from here.
FORMAT = 3


class Package:
    """Checks the package's format, and turns its declarations into ops."""

    def __init__(self, name: str, file: str, *, format: int, **_: object) -> None:
        if not 1 <= format <= FORMAT:
            raise ImportError(
                f"package {name!r} has format {format}, and this gen-ops reads up to format "
                f"{FORMAT}: upgrade gen-ops, or run gen-ops to generate the package again"
            )
        self._name = name
        self._folder = os.path.dirname(os.path.abspath(file))
        self._files = Snapshot(name, self._folder)

    def elementwise(self, **fields: Any) -> Callable[[Callable[P, Arguments]], Op[P]]:
        """Decorates a function that has the op's signature and returns its arguments in order."""
        return lambda bind: Op(self._define(bind, **fields), bind)

    def rowwise(self, **fields: Any) -> Callable[[Callable[P, Arguments]], RowOp[P]]:
        """Like `elementwise`, for a function that returns its `axis` last."""
        return lambda bind: RowOp(self._define(bind, **fields), bind)

    def shaped(self, **fields: Any) -> Callable[[Callable[P, Arguments]], ShapedOp[P]]:
        """Like `elementwise`, for an op with `cores`."""
        return lambda bind: ShapedOp(self._define(bind, **fields), bind)

    def _define(
        self,
        bind: Callable[..., Arguments],
        *,
        inputs: Sequence[str],
        data: Sequence[str] = (),
        labels: Sequence[str] = (),
        domains: Mapping[str, Domain] | None = None,
        cores: Sequence[tuple[int, ...]] = (),
        order: int,
        results: Sequence[Result | RowResult],
        returns_tuple: bool = False,
    ) -> Definition:
        return Definition(
            package=self._name,
            name=bind.__name__,
            source=os.path.join(self._folder, "c", f"{bind.__name__}.c"),
            files=self._files,
            inputs=tuple(inputs),
            data=tuple(data),
            params={k: v for k, v in (bind.__kwdefaults__ or {}).items() if k != "axis"},
            domains=domains or {},
            order=order,
            results=tuple(results),
            returns_tuple=returns_tuple,
            labels=tuple(labels),
            cores=tuple(cores),
        )

    def submodule(self, name: str) -> ModuleType:
        """The package's `__getattr__`, so that `package.torch_ops` needs no import of its own."""
        if f"{name}.py" not in self._files:
            raise AttributeError(f"module {self._name!r} has no attribute {name!r}")
        return self._files.submodule(name)
