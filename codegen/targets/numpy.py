"""`numpy_ops.py`: the ops on NumPy arrays, and the engine's kernels where there is no compiler."""

from __future__ import annotations

from collections.abc import Sequence

from gen_ops.symbolic.primitives import PRIMITIVES

from ..program import Op
from .dialect import SHARED, Dialect
from .excerpt import Copy
from .printer import OPERATORS
from .standalone import render_module

# Functions of `gen_ops.standalone`, for what the library lacks or gets wrong.
_OWN = ("sigmoid", "softplus", "polygamma", "erfc")

DIALECT = Dialect(
    functions={
        name: primitive.numpy.replace("special.", "_special.")
        for name, primitive in PRIMITIVES.items()
        if name not in OPERATORS
    }
    | SHARED
    | {name: f"_{name}" for name in _OWN}
    | {"select": "np.where", "isnan": "np.isnan"},
    module="np",
    arrays_only=frozenset(SHARED),
    typed="{like}.dtype.type({number})",
)


def render(ops: Sequence[Op]) -> dict[str, str]:
    entry = "standalone.numpy_rows" if any(op.rows for op in ops) else "standalone.numpy"
    more = ["standalone.shaped"] * any(op.shaped for op in ops)
    run_time = Copy([entry, *more], "from numpy.typing import ArrayLike")
    return {"numpy_ops.py": render_module(ops, "numpy/numpy_ops.py.j2", DIALECT, run_time)}
