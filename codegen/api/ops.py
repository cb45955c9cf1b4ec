"""The op that `define` gives: that of a package of one op, with a few more members."""

from __future__ import annotations

from typing import Any, ClassVar

from ..read.bare import read_table
from ..spec import OpSpec
from . import packages
from .tables import as_toml

_TARGETS = {"torch": ("c", "torch", "triton"), "jax": ("c", "jax")}
_loaded: dict[str, Any] = {}


class _Framework:
    """The op's function in that library. Its package is written on first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._library = name

    def __get__(self, op: Defined | None, owner: type[Defined]) -> Any:
        if op is None:
            return self
        package = packages.written(op._spec, _TARGETS[self._library])
        function = getattr(package.module(f".{self._library}_ops"), op._spec.name)
        setattr(owner, self._library, staticmethod(function))
        return function


class Defined:
    """Each op has a class of its own, made of this one and of the engine's."""

    _spec: ClassVar[OpSpec]
    _table: ClassVar[dict[str, Any]]
    _forced: str | None
    caveats: ClassVar[tuple[str, ...]]  # its accuracy warnings
    torch, jax = _Framework(), _Framework()

    @property
    def toml(self) -> str:
        """Its table, to paste into `ops.toml`. Printing the op shows it too."""
        return as_toml(self._spec.name, self._table)

    def __str__(self) -> str:
        return self.toml

    def __repr__(self) -> str:
        return f"<op {self._spec.name}{f' on {self._forced}' * bool(self._forced)}>"

    def _repr_latex_(self) -> str:
        from ..explain.write import as_latex

        return f"$${as_latex(packages.built(self._spec))}$$"

    def __reduce__(self) -> tuple[Any, ...]:
        """By its table, so the other process needs gen-ops but not this machine's cache."""
        return load, (self._spec.name, self._table, self._forced)


def load(name: str, table: dict[str, Any], backend: str | None = None) -> Any:
    """Pickles call this, so it keeps its name and arguments."""
    if (key := ascii((name, table))) not in _loaded:
        spec = read_table(name, table)
        package = packages.written(spec, ("c", "engine"))
        op = getattr(package.module(), spec.name)
        members = {"_spec": spec, "_table": table, "caveats": package.caveats}
        kind = type(type(op).__name__, (Defined, type(op)), members)
        _loaded.setdefault(key, kind(op._definition, op._bind))
    return _loaded[key].on_backend(backend) if backend else _loaded[key]
