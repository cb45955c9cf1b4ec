"""What LaTeX and MathML each write for the parts of a formula."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

_LETTERS = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma
tau phi chi psi omega Gamma Delta Theta Lambda Sigma Phi Psi Omega"""
GREEK = dict(zip(_LETTERS.split(), "αβγδεζηθικλμνξπρστφχψωΓΔΘΛΣΦΨΩ", strict=True))
_GREEK_NAMES = {letter: name for name, letter in GREEK.items()}
# Each sign, in LaTeX and in Unicode.
_SIGNS = {
    "-": ("-", "\N{MINUS SIGN}"),
    "*": (r"\cdot", "\N{DOT OPERATOR}"),
    "times": (r"\times", "\N{MULTIPLICATION SIGN}"),
    "<=": (r"\le", "≤"),
    ">=": (r"\ge", "≥"),
    "!=": (r"\ne", "≠"),
    "%": (r"\bmod", "mod"),
    "and": (r"\land", "∧"),
    "or": (r"\lor", "\N{LOGICAL OR}"),
    "not": (r"\lnot", "¬"),
}


@dataclass(frozen=True)
class Markup:
    """A pattern's `$1` and `$2` take parts that are already marked up."""

    name: Callable[[str], str]
    sign: Callable[[str], str]
    patterns: Mapping[str, str]

    def __call__(self, pattern: str, *parts: str) -> str:
        return re.sub(r"\$(\d)", lambda m: parts[int(m[1]) - 1], self.patterns[pattern])

    def brackets(self, inner: str) -> str:
        """They grow only around a fraction or cases; an exponent would make them lopsided."""
        starts = (self.patterns[tall].partition("$")[0] for tall in ("fraction", "cases"))
        return self("tall brackets" if any(s in inner for s in starts) else "brackets", inner)

    def row(self, *parts: str) -> str:
        return self("row", self.patterns["space"].join(parts))


def _latex_name(name: str) -> str:
    name = _GREEK_NAMES.get(name, name)
    if name in GREEK or name == "inf":
        return "\\infty" if name == "inf" else f"\\{name}"
    escaped = name.replace("_", r"\_")
    if not name.isascii():
        return rf"\text{{{escaped}}}"
    return name if len(escaped) == 1 else rf"\mathrm{{{escaped}}}"


def _mathml_name(name: str) -> str:
    return f"<mi>{html.escape('∞' if name == 'inf' else GREEK.get(name, name))}</mi>"


LATEX = Markup(
    name=_latex_name,
    sign=lambda sign: _SIGNS.get(sign, (sign, sign))[0],
    patterns={
        "row": "$1",
        "space": " ",
        "number": "$1",
        "e": r"\mathrm{e}",
        "slash": "/",
        "beside": r"$1 \, $2",
        "fraction": r"\frac{$1}{$2}",
        "power": "{$1}^{$2}",
        "subscript": "{$1}_{$2}",
        "sqrt": r"\sqrt{$1}",
        "brackets": "($1)",
        "tall brackets": r"\left($1\right)",
        "abs": r"\left|$1\right|",
        "floor": r"\left\lfloor $1 \right\rfloor",
        "ceil": r"\left\lceil $1 \right\rceil",
        "call": "$1$2",
        "partial": r"\partial",
        "cases": r"\begin{cases} $1 \end{cases}",
        "case": r"$1 & \text{if } $2 \\",
        "otherwise": r"$1 & \text{otherwise}",
    },
)

_LEFT = '<mtd columnalign="left">'
MATHML = Markup(
    name=_mathml_name,
    sign=lambda sign: f"<mo>{html.escape(_SIGNS.get(sign, (sign, sign))[1])}</mo>",
    patterns={
        "row": "<mrow>$1</mrow>",
        "space": "",
        "number": "<mn>$1</mn>",
        "e": '<mi mathvariant="normal">e</mi>',
        "slash": "<mi>/</mi>",
        "beside": '<mrow>$1<mspace width=".17em"/>$2</mrow>',
        "fraction": "<mfrac>$1$2</mfrac>",
        "power": "<msup>$1$2</msup>",
        "subscript": "<msub>$1$2</msub>",
        "sqrt": "<msqrt>$1</msqrt>",
        "brackets": '<mrow><mo stretchy="false">(</mo>$1<mo stretchy="false">)</mo></mrow>',
        "tall brackets": "<mrow><mo>(</mo>$1<mo>)</mo></mrow>",
        "abs": "<mrow><mo>|</mo>$1<mo>|</mo></mrow>",
        "floor": "<mrow><mo>⌊</mo>$1<mo>⌋</mo></mrow>",
        "ceil": "<mrow><mo>⌈</mo>$1<mo>⌉</mo></mrow>",
        "call": "<mrow>$1$2</mrow>",
        "partial": '<mi mathvariant="normal">∂</mi>',
        "cases": "<mrow><mo>{</mo><mtable>$1</mtable></mrow>",
        "case": f"<mtr>{_LEFT}$1</mtd>{_LEFT}<mtext>if&#160;</mtext>$2</mtd></mtr>",
        "otherwise": f"<mtr>{_LEFT}$1</mtd>{_LEFT}<mtext>otherwise</mtext></mtd></mtr>",
    },
)
