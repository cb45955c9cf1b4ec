"""What the module of each kind of container works with."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import PYTHON_NUMBERS
from ..core.tensor import Tensor

PLAIN = frozenset({np.ndarray, Tensor, *PYTHON_NUMBERS})
# The module here for each kind, the outermost first, and where that kind's classes are defined.
_KINDS = {
    "named": ("xarray", ("DataArray", "Dataset", "Variable")),
    "lazy": ("dask.base", ("DaskMethodsMixin",)),
    "frames": ("pandas", ("DataFrame", "Series")),
    "sparse": ("scipy.sparse", ("sparray", "spmatrix")),
    "masked": ("numpy.ma", ("MaskedArray",)),
}


@dataclass(frozen=True)
class Call:
    """A call on bare arrays, with every result in one flat tuple. It pickles, to reach workers."""

    name: str
    function: Callable[..., tuple[Any, ...]]
    inputs: int
    results: int
    axis: Any = None  # that of a row-wise op, whose `function` takes it first
    labels: tuple[int, ...] = ()  # the positions of the arguments that index a row

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        if self.axis is None:
            return self.function(*arguments)
        return self.function(self.axis, *arguments)


def outermost(arguments: Sequence[object]) -> str | None:
    """The kind of container that comes off first. A Tensor result has room for none."""
    found = set(map(kind_of, arguments))
    if found == {None} or any(isinstance(argument, Tensor) for argument in arguments):
        return None
    return next(kind for kind in _KINDS if kind in found)


def kind_of(argument: object) -> str | None:
    cls: type = type(argument)
    return _kind_of_class(cls)


@functools.cache
def _kind_of_class(cls: type) -> str | None:
    for kind, (library, names) in _KINDS.items():
        if any(issubclass(cls, getattr(sys.modules.get(library), name, ())) for name in names):
            return kind
    return None
