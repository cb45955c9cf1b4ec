"""Read back the text of a partial, for programs that have only the text."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable
from fractions import Fraction

from gen_ops.symbolic.expr import INF, NAN, PI, Expr, call, number, select, variable
from gen_ops.symbolic.primitives import SHORTHANDS

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.USub: "neg",
    ast.Not: "not",
    ast.And: "and",
    ast.Or: "or",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_MIRRORED: dict[type[ast.AST], str] = {ast.Gt: "lt", ast.GtE: "le"}


def from_text(text: str, variables: Iterable[str]) -> Expr:
    """The inverse of `to_text`. Text that a user typed goes through `read` instead."""
    scope = {"pi": PI, "inf": INF, "nan": NAN} | {name: variable(name) for name in variables}
    for statement in ast.parse(text).body:
        assert isinstance(statement, ast.Assign | ast.Expr)
        value = _graph(statement.value, scope)
        if isinstance(statement, ast.Assign):
            scope[ast.unparse(statement.targets[0])] = value
    return value


def _graph(node: ast.expr, scope: dict[str, Expr]) -> Expr:
    args = [_graph(child, scope) for child in _operands(node)]
    match node:
        case ast.Name(name):
            return scope[name]
        case ast.Constant(value):
            return number(Fraction(repr(value)))
        case ast.Call(ast.Name("clip")):
            return SHORTHANDS["clip"](*args)
        case ast.Call(ast.Name(name)):
            return call(name, *args)
        case ast.IfExp():
            return select(*args)
        case ast.BoolOp(op):
            return functools.reduce(functools.partial(call, _OPERATORS[type(op)]), args)
        case ast.Compare(ops=[op]) if type(op) in _MIRRORED:
            return call(_MIRRORED[type(op)], *args[::-1])
        case ast.Compare(ops=[op]) | ast.BinOp(op=op) | ast.UnaryOp(op=op):
            return call(_OPERATORS[type(op)], *args)
    raise ValueError(f"`to_text` does not write {ast.unparse(node)}")


def _operands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Call):
        return node.args
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
