"""Keeps each released module importable under the name that it was released with."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_FOLDERS = {
    ("", "graph"): "machine",
    ("", "schedule"): "lower share",
    ("", "stabilise"): "specialise",
    ("rows.", "graph"): "exponentials norms pivots polynomial",
    ("rows.", "schedule"): "differentiable usual",
    ("stabilise.", "verify"): "boundaries evidence simulate verdict",
    ("stabilise.", "stabilise.choose"): "assemble cuts losses merge tree",
    (
        "stabilise.",
        "stabilise.propose",
    ): "algebra arrange chebyshev cures emit field fits ratio series",
}
MOVED = {
    "rows": "rowwise",
    "rows.rewrites": "graph.identities",
    **{o + n: f"{new}.{n}" for (o, new), names in _FOLDERS.items() for n in names.split()},
}


class _Alias:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        new = (
            MOVED.get(name.removeprefix(f"{__package__}.")) if name.startswith("gen_ops") else None
        )
        return ModuleSpec(name, self, origin=new, is_package=True) if new else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        new = importlib.import_module(f"{__package__}.{module.__spec__.origin}")
        vars(module).update({k: v for k, v in vars(new).items() if not k.startswith("__")})


def install() -> None:
    sys.meta_path.append(_Alias())
