"""Gradients of every order for ops generated from their formulas."""

from importlib import import_module
from types import ModuleType

from . import autograd
from .core.tensor import Tensor

__all__ = ["Tensor", "autograd"]

# Loaded on first use: the generator has to run while `ops` does not exist.
_LAZY = ("boosting", "func", "ops", "testing")


def __getattr__(name: str) -> ModuleType:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f".{name}", __name__)
