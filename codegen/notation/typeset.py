"""Lay out text in the formula language as maths."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..read.document import Document
from ..read.syntax import Source
from .markup import GREEK, Markup

_CHOICE, _OR, _AND, _NOT, _COMPARISON, _SUM, _SIGN, _PRODUCT, _POWER, _ATOM = range(10)
_INFIX: dict[type[ast.AST], tuple[str, int]] = {
    ast.Or: ("or", _OR),
    ast.BitOr: ("or", _OR),
    ast.And: ("and", _AND),
    ast.BitAnd: ("and", _AND),
    ast.Lt: ("<", _COMPARISON),
    ast.LtE: ("<=", _COMPARISON),
    ast.Gt: (">", _COMPARISON),
    ast.GtE: (">=", _COMPARISON),
    ast.Eq: ("=", _COMPARISON),
    ast.NotEq: ("!=", _COMPARISON),
    ast.Add: ("+", _SUM),
    ast.Sub: ("-", _SUM),
    ast.Mod: ("%", _SUM),
}
_FENCES = ("sqrt", "abs", "floor", "ceil")
_LONGEST_EXPONENT = 24  # characters; a longer one is written as exp(...)


class _Box(NamedTuple):
    text: str
    level: int = _ATOM


def equations(left: str, text: str, markup: Markup) -> list[str]:
    """`left = ` the result of `text`, then an equation for each name that `text` assigns."""
    layout, lines = _Layout(markup), []
    for statement in ast.parse("\n".join(Source(text, Document(), ()).python)).body:
        match statement:
            case ast.Assign([target], value):
                lines.append((layout.box(target).text, value))
            case ast.AugAssign(target, op, value):
                lines.append((layout.box(target).text, ast.BinOp(target, op, value)))
            case ast.Expr(value) | ast.Return(ast.expr() as value):
                lines.insert(0, (left, value))
    return [markup.row(name, markup.sign("="), layout.box(value).text) for name, value in lines]


def derivative(function: str, wrt: Sequence[str], markup: Markup) -> str:
    """The left side for a partial of `function` by the inputs `wrt`."""
    layout = _Layout(markup)
    if not wrt:
        return layout.name(function)

    def raised(base: str, count: int) -> str:
        return base if count == 1 else markup("power", base, markup("number", str(count)))

    above = markup.row(raised(markup("partial"), len(wrt)), layout.name(function))
    runs = itertools.groupby(wrt)
    below = [
        markup.row(markup("partial"), raised(layout.name(x), len(list(run)))) for x, run in runs
    ]
    return markup("fraction", above, markup.row(*below))


class _Layout:
    def __init__(self, markup: Markup) -> None:
        self.markup = markup

    def name(self, name: str) -> str:
        if match := re.fullmatch(r"([^\W\d_]+)_?([0-9]+)", name):
            index = self.markup("number", match[2])
            return self.markup("subscript", self.markup.name(match[1]), index)
        return self.markup.name(name)

    def at(self, node: ast.expr, level: int) -> str:
        box = self.box(node)
        return box.text if box.level >= level else self.markup.brackets(box.text)

    def box(self, node: ast.expr) -> _Box:
        markup = self.markup
        match node:
            case ast.Attribute(value, "T"):
                return _Box(markup("power", self.at(value, _ATOM), markup.name("T")), _POWER)
            case ast.Starred(value):
                return self.box(value)
            case ast.Name(name) | ast.Attribute(attr=name):
                return _Box(self.name(name))
            case ast.Constant(value):
                return self._number(repr(value))
            case ast.Call():
                return self._call(node)
            case ast.IfExp():
                return self._cases(node)
            case ast.Subscript(value, index):
                return _Box(markup("subscript", self.at(value, _ATOM), self.box(index).text))
            case ast.Tuple(items) | ast.List(items):
                return _Box(self._listed([self.box(item).text for item in items]))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.box(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return _Box(markup.row(markup.sign("-"), self.at(operand, _PRODUCT)), _SIGN)
            case ast.UnaryOp(_, operand):
                return _Box(markup.row(markup.sign("not"), self.at(operand, _ATOM)), _NOT)
            case ast.BoolOp(op, operands):
                return self._infix([op] * (len(operands) - 1), operands)
            case ast.Compare(left, ops, operands):
                return self._infix(ops, [left, *operands])
            case ast.BinOp():
                return self._binary(node)
        return _Box(markup.name(ast.unparse(node)))

    def _number(self, text: str) -> _Box:
        markup = self.markup
        digits, _, exponent = text.partition("e") if text[0].isdigit() else (text, "", "")
        number = markup("number", digits.removesuffix(".0"))
        if not exponent:
            return _Box(number)
        power = markup("power", markup("number", "10"), markup("number", str(int(exponent))))
        if digits == "1":
            return _Box(power, _POWER)
        return _Box(markup.row(number, markup.sign("times"), power), _PRODUCT)

    def _binary(self, node: ast.BinOp) -> _Box:
        markup, left, right = self.markup, node.left, node.right
        match node.op:
            case ast.Pow():
                return _Box(markup("power", self.at(left, _ATOM), self._exponent(right)), _POWER)
            case ast.Div() | ast.FloorDiv():
                positive = _without_sign(left) if isinstance(node.op, ast.Div) else None
                fraction = markup("fraction", self.box(positive or left).text, self.box(right).text)
                if positive:
                    return _Box(markup.row(markup.sign("-"), fraction), _SIGN)
                floored = isinstance(node.op, ast.FloorDiv)
                return _Box(markup("floor", fraction) if floored else fraction, _POWER)
            case ast.Mult() | ast.MatMult():
                first, second = self.at(left, _SIGN), self.at(right, _PRODUCT)
                level = _SIGN if _without_sign(left) else _PRODUCT
                if _needs_a_dot(left, right):
                    return _Box(markup.row(first, markup.sign("*"), second), level)
                return _Box(markup("beside", first, second), level)
        # A long sum leans left, deeper than Python recurses.
        ops, operands = [node.op], [right]
        while isinstance(left, ast.BinOp) and {type(left.op), type(ops[0])} <= {ast.Add, ast.Sub}:
            ops, operands, left = [left.op, *ops], [left.right, *operands], left.left
        return self._infix(ops, [left, *operands])

    def _infix(self, ops: Sequence[ast.AST], operands: Sequence[ast.expr]) -> _Box:
        level = _INFIX[type(ops[0])][1]
        loose = isinstance(ops[0], ast.Add | ast.Sub)
        parts = [self.at(operands[0], level if loose else level + 1)]
        for op, operand in zip(ops, operands[1:], strict=True):
            sign = self.markup.sign(_INFIX[type(op)][0])
            parts += [sign, self.at(operand, _PRODUCT if level == _SUM else level + 1)]
        return _Box(self.markup.row(*parts), level)

    def _exponent(self, node: ast.expr) -> str:
        """A fraction lies flat here, since a stacked one would be too small to read."""
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            above, below = self.at(node.left, _SIGN), self.at(node.right, _POWER)
            return self.markup.row(above, self.markup("slash"), below)
        return self.box(node).text

    def _call(self, node: ast.Call) -> _Box:
        markup, name = self.markup, ast.unparse(node.func).rpartition(".")[2]
        match name, node.args:
            case _, [argument] if name in _FENCES:
                level = _POWER if name == "sqrt" else _ATOM
                return _Box(markup(name, self.box(argument).text), level)
            case "exp", [argument] if len(ast.unparse(argument)) <= _LONGEST_EXPONENT:
                return _Box(markup("power", markup("e"), self._exponent(argument)), _POWER)
            case "where", [test, chosen, otherwise]:
                return self._cases(ast.IfExp(test, chosen, otherwise))
            case "pick", [row, label]:
                return self.box(ast.Subscript(row, label))
        arguments = [self.box(argument).text for argument in node.args]
        for keyword in node.keywords:
            parts = self.name(keyword.arg or ""), markup.sign("="), self.box(keyword.value).text
            arguments.append(markup.row(*parts))
        head = markup.name("Gamma" if name == "gamma" else name)
        return _Box(markup("call", head, self._listed(arguments)))

    def _listed(self, items: Sequence[str]) -> str:
        parts = [part for item in items for part in (self.markup.sign(","), item)]
        return self.markup.brackets(self.markup.row(*parts[1:]))

    def _cases(self, node: ast.expr) -> _Box:
        rows = []
        while isinstance(node, ast.IfExp):
            rows.append(self.markup("case", self.box(node.body).text, self.box(node.test).text))
            node = node.orelse
        rows.append(self.markup("otherwise", self.box(node).text))
        return _Box(self.markup("cases", self.markup.patterns["space"].join(rows)), _CHOICE)


def _without_sign(node: ast.expr) -> ast.expr | None:
    """`-node`, if `node` is a product that starts with a minus sign."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return node.operand
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
        first = _without_sign(node.left)
        return first and ast.BinOp(first, node.op, node.right)
    return None


def _needs_a_dot(left: ast.expr, right: ast.expr) -> bool:
    """A number or a word would run into its neighbour."""
    while isinstance(right, ast.BinOp) and isinstance(right.op, ast.Mult | ast.Div | ast.Pow):
        right = right.left
    if isinstance(left, ast.BinOp) and isinstance(left.op, ast.Mult):
        left = left.right
    names = [node.id.rstrip("_0123456789") for node in (left, right) if isinstance(node, ast.Name)]
    return isinstance(right, ast.Constant) or any(n[1:] and n not in GREEK for n in names)
