"""NumPy's masked arrays: a result is masked wherever an argument is."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .call import Call


def elementwise(call: Call, arguments: Sequence[Any]) -> list[Any]:
    mask = functools.reduce(np.logical_or, map(np.ma.getmask, arguments))
    results = call(*(a.data if np.ma.isMaskedArray(a) else a for a in arguments))
    return [np.ma.array(r, mask=np.broadcast_to(mask, r.shape).copy()) for r in results]


def rowwise(call: Call, arguments: Sequence[Any]) -> Sequence[Any]:
    if any(map(np.ma.is_masked, arguments)):
        raise TypeError(
            f"{call.name} is row-wise and cannot leave masked elements out: fill them with a value "
            "that suits it, such as array.filled(-np.inf) for a softmax"
        )
    return call(*(a.data if np.ma.isMaskedArray(a) else a for a in arguments))
