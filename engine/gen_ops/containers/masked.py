"""NumPy's masked arrays: a result is masked wherever an argument is."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import Call


def apply(call: Call, arguments: Sequence[Any]) -> list[Any]:
    mask = functools.reduce(np.logical_or, map(np.ma.getmask, arguments))
    results = call(*(a.data if np.ma.isMaskedArray(a) else a for a in arguments))
    return [np.ma.array(r, mask=np.broadcast_to(mask, r.shape).copy()) for r in results]
