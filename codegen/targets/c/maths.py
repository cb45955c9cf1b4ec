"""The maths header, which every generated package carries a copy of.

Its templates are C for no particular dtype: `real` is the number type, `word` an unsigned integer
as wide, `_T` ends each name, and decimal literals take the dtype.
"""

from __future__ import annotations

import functools
import re
import tomllib
from importlib.resources import files

from gen_ops.symbolic.incomplete_gamma import _INCOMPLETE

from ...program import DTYPES, Dtype
from ..environment import render_template
from ..layout import fit
from ..series import tail_rule
from .spelling import REAL, SUFFIX

_SECTIONS = (
    *("basic", "fits", "exponential", "logarithm"),
    *("trigonometric", "error_function", "gamma", "bessel"),
)
_TOKEN = re.compile(r"/\*.*?\*/|\breal\b|\bword\b|_T\b|\b(\d+\.\d+(?:e[-+]?\d+)?)", re.DOTALL)


def maths_header() -> str:
    sections = [_section(name, dtype) for dtype in DTYPES for name in _SECTIONS]
    sections.append(render_template("c/scalar.h.j2"))
    values = {"rule": tail_rule(), "incomplete": _INCOMPLETE}
    sections.append(render_template("c/incomplete_gamma.h.j2", **values))
    scaled = render_template("c/scaled.h.j2")
    found = dict.fromkeys(re.findall(r"GEN_\w+ (?:float|bool) gen_(\w+)_f32\(", "".join(sections)))
    return fit(render_template("c/math.h.j2", sections=[*sections, scaled], functions=found))


def _section(name: str, dtype: Dtype) -> str:
    single = dtype == "float32"
    words = {"real": REAL[dtype], "word": f"uint{dtype[-2:]}_t", "_T": f"_{SUFFIX[dtype]}"}

    def specialise(token: re.Match[str]) -> str:
        return token[0] + "f" if token[1] and single else words.get(token[0], token[0])

    text = render_template(f"c/{name}.h.j2", dtype=dtype, single=single, fits=_fits()[dtype])
    return _TOKEN.sub(specialise, text)


@functools.cache
def _fits() -> dict[str, object]:
    text = files("gen_ops.templates").joinpath("c", "fits.toml").read_text(encoding="utf-8")
    return tomllib.loads(text, parse_float=str)
