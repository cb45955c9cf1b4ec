"""A part of a formula, as a warning names it."""

from __future__ import annotations

import textwrap

from gen_ops.symbolic.expr import Expr
from gen_ops.symbolic.rows import LENGTH
from gen_ops.symbolic.text import to_text

_LONGEST_QUOTE = 60


def in_words(node: Expr) -> str:
    return to_text(node, one_line=True).replace("row_", "").replace(LENGTH.name, "len")


def quoted(node: Expr) -> str:
    return textwrap.shorten(in_words(node), _LONGEST_QUOTE, placeholder=" ...")
