"""Write an expression graph in the formula language."""

from __future__ import annotations

import itertools
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from .expr import Expr, postorder
from .primitives import SHORTHANDS

_CHOICE, _OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(10)
_INFIX = {
    "or": (" or ", _OR),
    "and": (" and ", _AND),
    "lt": (" < ", _COMPARISON),
    "le": (" <= ", _COMPARISON),
    "eq": (" == ", _COMPARISON),
    "ne": (" != ", _COMPARISON),
    "add": (" + ", _SUM),
    "sub": (" - ", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "pow": ("**", _POWER),
}
_MIRRORED = {"lt": " > ", "le": " >= "}
_ONE_LINE = 60  # nodes; a larger expression gets names for what it repeats
_LONGEST_LINE = 400


class _Text(NamedTuple):
    text: str
    level: int

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


def to_text(root: Expr, *, one_line: bool = False) -> str:
    """The formula, after lines of `name = ...` if it is long. `one_line` joins them with `;`."""
    nodes = postorder([root], _operands)
    uses = Counter(arg for node in nodes for arg in dict.fromkeys(_operands(node)))
    names = (name for k in itertools.count(1) if (name := f"t{k}") not in root.variables)
    lines: list[str] = []
    texts: dict[Expr, _Text] = {}
    for node in nodes:
        text = _write(node, [texts[arg] for arg in _operands(node)])
        repeated = root.size > _ONE_LINE and uses[node] > 1 and len(text.text) > 8
        if node is not root and (repeated or len(text.text) > _LONGEST_LINE):
            name = next(names)
            lines.append(f"{name} = {text.text}")
            text = _Text(name, _ATOM)
        texts[node] = text
    return ("; " if one_line else "\n").join([*lines, texts[root].text])


def _operands(node: Expr) -> tuple[Expr, ...]:
    """Those of `clip`, if `node` is one, since its two conditionals would repeat the first."""
    if node.op == "select" and (raised := node.args[2]).op == "select":
        operands = raised.args[2], raised.args[1], node.args[1]
        if node is SHORTHANDS["clip"](*operands):
            return operands
    return node.args


def _write(node: Expr, args: list[_Text]) -> _Text:
    if node.op == "number":
        return _number(node.value)
    if not args:
        return _Text(node.name or node.op, _ATOM)
    if node.op == "mul" and node.args[0] is node.args[1]:
        return _Text(args[0].at(_ATOM) + "**2", _POWER)
    if node.op in _INFIX:
        symbol, level = _INFIX[node.op]
        left, right = args
        if node.op in _MIRRORED and not node.args[0].variables:
            symbol, left, right = _MIRRORED[node.op], right, left
        tighter_left = level in (_POWER, _COMPARISON)
        loose_right = node.op in ("and", "or") or (node.op == "mul" and node.args[1].op == "mul")
        right_level = _SIGN if level == _POWER else level + (not loose_right)
        return _Text(left.at(level + tighter_left) + symbol + right.at(right_level), level)
    if node.op == "neg" and args[0].level >= _PRODUCT and args[0].text.startswith("-"):
        return _Text(args[0].text[1:], args[0].level)
    if node.op == "neg":
        return _Text("-" + args[0].at(_PRODUCT), min(_SIGN, max(args[0].level, _PRODUCT)))
    if node.op == "not":
        return _Text("not " + args[0].at(_NOT), _NOT)
    if node.op == "select" and _operands(node) == node.args:
        return _Text(f"{args[1].at(_OR)} if {args[0].at(_OR)} else {args[2].text}", _CHOICE)
    if node.op == "array":
        return _Text(f"[{', '.join(arg.text for arg in args)}]", _ATOM)
    if node.op == "declared":
        return args[0]
    name = "clip" if node.op == "select" else node.op
    return _Text(f"{name}({', '.join(arg.text for arg in args)})", _ATOM)


def _number(value: Fraction) -> _Text:
    level = _ATOM if value >= 0 else _SIGN
    if value.denominator == 1 and abs(value) < 10**9:
        return _Text(str(value), level)
    if Fraction(1, 10**308) < abs(value) < 10**308:
        decimal = repr(float(value))
        short_ratio = value.denominator < 1000 and abs(value.numerator) < 10**6
        if Fraction(decimal) == value or not short_ratio:
            return _Text(decimal, level)
    return _Text(str(value), _PRODUCT)
