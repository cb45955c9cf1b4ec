"""A generated package's side of the engine."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, ParamSpec, TypeAlias

from ..symbolic.domain import Domain
from .definition import Definition, Result
from .op import Op

P = ParamSpec("P")
Arguments: TypeAlias = Sequence[Any]

# What the generator writes today. Raise it when packages begin to need something new from here.
FORMAT = 1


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

    def elementwise(
        self,
        *,
        inputs: Sequence[str],
        data: Sequence[str] = (),
        domains: Mapping[str, Domain] | None = None,
        order: int,
        results: Sequence[Result],
        returns_tuple: bool = False,
    ) -> Callable[[Callable[P, Arguments]], Op[P]]:
        """Decorates a function that has the op's signature and returns its arguments in order."""

        def declare(bind: Callable[P, Arguments]) -> Op[P]:
            definition = Definition(
                package=self._name,
                name=bind.__name__,
                source=os.path.join(self._folder, "c", f"{bind.__name__}.c"),
                inputs=tuple(inputs),
                data=tuple(data),
                params=dict(bind.__kwdefaults__ or {}),
                domains=domains or {},
                order=order,
                results=tuple(results),
                returns_tuple=returns_tuple,
            )
            return Op(definition, bind)

        return declare

    def submodule(self, name: str) -> ModuleType:
        """The package's `__getattr__`, so that `package.torch_ops` needs no import of its own."""
        if not (name.endswith("_ops") and os.path.exists(os.path.join(self._folder, f"{name}.py"))):
            raise AttributeError(f"module {self._name!r} has no attribute {name!r}")
        return import_module(f"{self._name}.{name}")
