"""The maths header, which every generated package carries a copy of.

Its templates are C for no particular dtype: `real` is the number type, `word` an unsigned integer
as wide, `_T` ends each name, and decimal literals take the dtype.
"""

from __future__ import annotations

import re

from ...program import DTYPES, Dtype
from ..environment import render_template
from .spelling import REAL, SUFFIX

_SECTIONS = (
    *("basic", "fits", "exponential", "logarithm"),
    *("trigonometric", "error_function", "gamma"),
)
_TOKEN = re.compile(r"/\*.*?\*/|\breal\b|\bword\b|_T\b|\b(\d+\.\d+(?:e[-+]?\d+)?)", re.DOTALL)


def maths_header() -> str:
    sections = [_section(name, dtype) for dtype in DTYPES for name in _SECTIONS]
    return render_template("c/math.h.j2", sections=[*sections, render_template("c/scalar.h.j2")])


def _section(name: str, dtype: Dtype) -> str:
    single = dtype == "float32"
    words = {"real": REAL[dtype], "word": f"uint{dtype[-2:]}_t", "_T": f"_{SUFFIX[dtype]}"}

    def specialise(token: re.Match[str]) -> str:
        return token[0] + "f" if token[1] and single else words.get(token[0], token[0])

    return _TOKEN.sub(specialise, render_template(f"c/{name}.h.j2", dtype=dtype, single=single))
