"""Ops to files. A target is a module here with `render(ops) -> {path in the package: text}`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib import import_module

from ..program import Op
from . import tests
from .environment import render_template

# Each target, and the others that its output cannot run without.
TARGETS: dict[str, tuple[str, ...]] = {
    "c": (),
    "engine": ("numpy",),
    "jax": (),
    "numpy": (),
    "torch": (),
    "triton": ("torch",),
}


def render(
    ops: Sequence[Op], target_names: Iterable[str], with_tests: bool = True
) -> dict[str, str]:
    """Every file of the package, by its path inside it."""
    chosen = {name for target in target_names for name in (target, *TARGETS[target])}
    files: dict[str, str] = {}
    for name in sorted(chosen):
        files |= import_module(f".{name}", __name__).render(ops)
    files |= tests.render(ops, chosen) if with_tests else {}
    if "__init__.py" not in files:
        files["__init__.py"] = render_template("python/__init__.py.j2")
    return dict(sorted(files.items()))
