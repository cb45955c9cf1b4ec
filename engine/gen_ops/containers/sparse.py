"""`scipy.sparse`: a result of a one-input op that is 0 at 0 keeps its input's pattern."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import broadcasts_to
from .call import Call, kind_of

_SUMS_IN_PLACE = ("bsr", "coo", "csc", "csr")


def elementwise(call: Call, arguments: Sequence[Any]) -> list[Any]:
    x, *others = arguments
    are_plain = (not kind_of(a) and broadcasts_to(np.shape(a), np.shape(x)) for a in others)
    if call.inputs > 1 or not all(are_plain):
        return list(_densely(call, arguments))
    at_zero = call(np.zeros((), x.dtype), *others)
    keeps_pattern = [not np.any(result) for result in at_zero]
    if all(keeps_pattern):
        return _on_pattern(call, x, others)
    dense = _densely(call, arguments)
    sparse = _on_pattern(call, x, others) if any(keeps_pattern) else dense
    return [s if keeps else d for s, d, keeps in zip(sparse, dense, keeps_pattern, strict=True)]


def rowwise(call: Call, arguments: Sequence[Any]) -> Sequence[Any]:
    return _densely(call, arguments)


def _densely(call: Call, arguments: Sequence[Any]) -> tuple[Any, ...]:
    return call(*(a.toarray() if kind_of(a) == "sparse" else a for a in arguments))


def _on_pattern(call: Call, x: Any, others: Sequence[Any]) -> list[Any]:
    needs_coordinates = x.format not in _SUMS_IN_PLACE or any(map(np.ndim, others))
    stored = x.tocoo(copy=True) if needs_coordinates else x.copy()
    stored.sum_duplicates()  # f(a) + f(b) is not f(a + b)
    gathered = [np.broadcast_to(a, x.shape)[stored.coords] if np.ndim(a) else a for a in others]
    results = []
    for values in call(stored.data, *gathered):
        result = stored.copy()
        result.data = values
        results.append(result.asformat(x.format))
    return results
