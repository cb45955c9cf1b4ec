"""The generator. docs/architecture.md follows one formula through its stages."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import moved
from .errors import AccuracyWarning, BadInput, Drift

if TYPE_CHECKING:
    from .api import define, generate

__all__ = ["AccuracyWarning", "BadInput", "Drift", "define", "generate"]

moved.install()


def __getattr__(name: str) -> object:
    """Loaded on first use, since each stage imports this module."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".api", __name__), name)
