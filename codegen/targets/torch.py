"""`torch_ops.py`: the ops on PyTorch tensors, as operators of `torch.library`."""

from __future__ import annotations

from collections.abc import Sequence

from ..program import Op
from .dialect import SHARED, Dialect
from .excerpt import Copy
from .standalone import render_module

_SAME = """abs acos asin asinh atan atan2 ceil cos digamma erfc erfinv exp exp2 floor hypot
lgamma log log10 log1p log2 pow sin sqrt tan tanh trunc"""
# Functions of `gen_ops.standalone`, for what the library lacks or gets wrong.
_OWN = "acosh atanh cbrt cosh erf expm1 gamma isnan mod polygamma sigmoid sign sinh softplus"

DIALECT = Dialect(
    functions={name: f"torch.{name}" for name in _SAME.split()}
    | SHARED
    | {name: f"_{name}" for name in _OWN.split()}
    | {
        "erfcx": "torch.special.erfcx",
        "i0e": "torch.special.i0e",
        "max": "torch.maximum",
        "min": "torch.minimum",
        "rint": "torch.round",
        "select": "torch.where",
    },
    module="torch",
    typed="{like}.new_full((), {number})",
    cast="to",
    arrays_only=frozenset({"atan2", "hypot", "max", "min", "mod", "pow"}) | frozenset(SHARED),
    # `2 / x` is `x.reciprocal() * 2`, which rounds twice and can overflow on the way.
    reflected={"div": "torch.div"},
)


def render(ops: Sequence[Op]) -> dict[str, str]:
    run_time = Copy(["standalone.torch.calls"])
    return {"torch_ops.py": render_module(ops, "torch/torch_ops.py.j2", DIALECT, run_time)}
