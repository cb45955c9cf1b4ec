"""A spelling is a table from each kind of step to its code, with `{0}` and `{1}` for operands."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from gen_ops.symbolic.primitives import PRIMITIVES

from ..program import DTYPES, Dtype
from ..targets.c.spelling import SUFFIX
from ..targets.printer import OPERATORS
from ..targets.programs import to_float32

Spelling: TypeAlias = Mapping[str, str]

_ARITY = {name: p.arity for name, p in PRIMITIVES.items() if not p.expansion} | {"select": 3}
_OPERATORS = {
    op: f"{symbol}{{0}}" if op in ("neg", "not") else f"{{0}} {symbol} {{1}}"
    for op, (symbol, _) in OPERATORS.items()
}


def spell(spelling: Spelling, op: str, operands: Sequence[str]) -> str:
    """Not `str.format`, whose attribute lookups would reach past the sandbox."""
    if op not in spelling:
        raise LookupError(f"the spelling has no entry for {op!r}")
    return re.sub(r"\{(\d)\}", lambda match: operands[int(match[1])], spelling[op])


def constant(spelling: Spelling, value: float, dtype: Dtype) -> str:
    size = to_float32(abs(value)) if dtype == "float32" else abs(float(value))
    if math.isfinite(size):
        text = spell({"constant": "{0}", **spelling}, "constant", [repr(size)])
    else:
        text = spell(spelling, "nan" if math.isnan(value) else "inf", [])
    return f"({spell(spelling, 'neg', [text])})" if value < 0 else text


def _calls(functions: Mapping[str, str]) -> dict[str, str]:
    return {
        op: f"{function}({', '.join(f'{{{i}}}' for i in range(_ARITY[op]))})"
        for op, function in functions.items()
    }


def _c(dtype: Dtype) -> Spelling:
    suffix = SUFFIX[dtype]
    return {
        **_calls({op: f"gen_{op}_{suffix}" for op in _ARITY}),
        **_OPERATORS,
        "not": "!{0}",
        "constant": "{0}f" if dtype == "float32" else "{0}",
        "inf": f"GEN_INF_{suffix}",
        "nan": f"GEN_NAN_{suffix}",
    }


def _numpy(dtype: Dtype) -> Spelling:
    names = {op: p.numpy for op, p in PRIMITIVES.items() if "." in p.numpy}
    names |= {op: f"special.{op}" for op in ("gammainc", "gammaincc")} | {"select": "np.where"}
    return {
        **_calls(names),
        **_OPERATORS,
        "row_sum": "np.sum({0}, axis=-1, keepdims=True)",
        **dict.fromkeys(("row_max", "row_peak"), "np.max({0}, axis=-1, keepdims=True)"),
        "constant": f"np.{dtype}({{0}})",
        "inf": f"np.{dtype}(np.inf)",
        "nan": f"np.{dtype}(np.nan)",
    }


SPELLINGS = {
    "c": {dtype: _c(dtype) for dtype in DTYPES},
    "numpy": {dtype: _numpy(dtype) for dtype in DTYPES},
}
