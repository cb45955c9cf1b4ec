"""`jax_ops.py`: the ops on JAX arrays, with their own derivative rule at every order."""

from __future__ import annotations

from collections.abc import Sequence

from gen_ops.symbolic.primitives import PRIMITIVES

from ..program import Op
from .dialect import SHARED, Dialect
from .excerpt import Copy
from .printer import OPERATORS
from .standalone import render_module
from .xla import FENCE, fenced

# Functions of `gen_ops.standalone`, for what the library lacks or gets wrong.
_OWN = "atanh cosh erfc erfcx exp2 gamma lgamma log1p polygamma sigmoid sinh softplus tanh"
# Where those have branches, whose own slopes are not the function's.
_SMOOTH = "atanh cosh erfc gamma lgamma log1p sinh tanh"

DIALECT = Dialect(
    functions={
        name: primitive.numpy.replace("np.", "jnp.")
        for name, primitive in PRIMITIVES.items()
        if name not in OPERATORS
    }
    | SHARED
    | {name: f"_{name}" for name in _OWN.split()}
    | {"select": "jnp.where", "isnan": "jnp.isnan", FENCE: "_keep"},
    differentiable={name: PRIMITIVES[name].numpy.replace("np.", "jnp.") for name in _SMOOTH.split()}
    | {name: f"special.{name}" for name in ("gammainc", "gammaincc", "i0", "i1", "i1e")}
    | {"lbeta": "special.betaln"}
    | {"stop_grad": "jax.lax.stop_gradient"},
    module="jnp",
    arrays_only=frozenset(SHARED),
    typed="{like}.dtype.type({number})",
    protect=fenced,
)


def render(ops: Sequence[Op]) -> dict[str, str]:
    entry = "standalone.jax_rows" if any(op.rows for op in ops) else "standalone.jax"
    more = ["standalone.jax_shaped"] * any(op.shaped for op in ops)
    run_time = Copy(["standalone.jax_maths", entry, *more], "from jax.typing import ArrayLike")
    return {"jax_ops.py": render_module(ops, "jax/jax_ops.py.j2", DIALECT, run_time)}
