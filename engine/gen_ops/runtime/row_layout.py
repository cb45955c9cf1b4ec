"""A row-wise op's arguments and labels, which line up as they do in the standalone files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.tensor import Tensor, is_differentiated
from ..standalone.layout import _RangeError
from ..standalone.numpy import _ARRAYS
from ..standalone.rows import _RowRule
from .definition import Definition

LabelError = _RangeError
_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)


def rule_of(definition: Definition) -> _RowRule:
    rule = _RowRule(
        definition.name,
        _ARRAYS._replace(spelling=_spelling),
        kernels=(),
        spread_by=[result.spread_by for result in definition.results],
        labels=definition.labels,
        stable=[result.stable for result in definition.results],
        inputs=definition.inputs,
        data=definition.data,
        params=tuple(definition.params),
    )
    for result in definition.results:
        rule.add_result(result.formula)
    return rule


def _spelling(op: str) -> Any:
    from ..symbolic.evaluate import numpy_function

    return numpy_function(op)


def integers(definition: Definition, position: int, label: object) -> Any:
    """A copy of a label as int64."""
    given = label._data if isinstance(label, Tensor) else np.asarray(label)
    if given.dtype.kind in "iu" or not given.size:
        return given.astype(_INT64)
    name = f"{definition.name}: {definition.variables[position]}"
    if is_differentiated(label):
        raise TypeError(f"{name} gets no gradient, but it is being differentiated: detach it")
    # A Tensor has no integer dtype to be given in.
    if isinstance(label, Tensor) and np.all(given == np.floor(given)):
        return np.clip(given.astype(float), -(2.0**62), 2.0**62).astype(np.int64)
    raise TypeError(f"{name} indexes a row, so it must hold integers, not {given.dtype}")


def check_labels(rule: _RowRule, arrays: Sequence[Any], length: int) -> None:
    for position in rule.labels:
        unsigned = arrays[position].view(_UINT64)  # so that a negative label is too large as well
        if unsigned.size and unsigned.item(unsigned.argmax()) >= length:
            with np.errstate(all="ignore"):
                return rule.check_labels(arrays.__getitem__, length)
