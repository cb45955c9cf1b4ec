"""From a formula's syntax tree to its expression graph."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import pairwise

from gen_ops.symbolic.expr import CONDITIONS, FALSE, TRUE, ZERO, Expr, all_of, call, select

from .constants import bounded, literal
from .functions import Value, apply, as_condition, as_number, power
from .rows import pick
from .scope import AlreadyReported, Scope
from .shapes import by_entry, index_parts, indexed, is_shaped, literal_array, matmul, transpose
from .syntax import Formula, Refusal, Source

_ARITHMETIC: Mapping[type[ast.AST], Callable[..., Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: lambda a, b: call("floor", a / b),
    ast.Mod: lambda a, b: call("mod", a, b),
    ast.Pow: power,
    ast.USub: operator.neg,
    ast.UAdd: lambda a: a,
}
_COMPARISONS: Mapping[type[ast.AST], Callable[[Expr, Expr], Expr]] = {
    ast.Lt: lambda a, b: call("lt", a, b),
    ast.LtE: lambda a, b: call("le", a, b),
    ast.Gt: lambda a, b: call("lt", b, a),
    ast.GtE: lambda a, b: call("le", b, a),
    ast.Eq: lambda a, b: call("eq", a, b),
    ast.NotEq: lambda a, b: call("ne", a, b),
}
_MASKS: Mapping[type[ast.AST], str] = {ast.BitAnd: "and", ast.BitOr: "or", ast.Invert: "not"}


def translate(formula: Formula, scope: Scope) -> Value | None:
    """The formula's result, or None once its faults are reported. Adds its names to `scope`."""
    source = formula.source
    for target, value in formula.assignments:
        _assign(target, _evaluate(value, source, scope), source, scope)
    result = _evaluate(formula.result, source, scope)
    if result is None or source.failed:
        return None
    return tuple(map(as_number, result)) if isinstance(result, tuple) else as_number(result)


def _assign(target: ast.expr, value: Value | None, source: Source, scope: Scope) -> None:
    match target:
        case ast.Name(id=name):
            scope.names[name] = value
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            value = value.args if isinstance(value, Expr) and is_shaped(value) else value
            fits = isinstance(value, tuple) and len(value) == len(parts)
            if value is not None and not fits:
                source.report(target, f"the right side does not have {len(parts)} results")
            for i, part in enumerate(parts):
                _assign(
                    part, value[i] if fits and isinstance(value, tuple) else None, source, scope
                )
        case _:
            source.report(target, "only a name can be assigned to")


def _evaluate(root: ast.expr, source: Source, scope: Scope) -> Value | None:
    # Not recursive, because a long sum is a deep tree.
    nodes, stack = [], [root]
    while stack:
        nodes.append(stack.pop())
        stack.extend(_operands(nodes[-1]))
    values: dict[ast.expr, Value] = {}
    for node in reversed(nodes):
        try:
            value = _combine(node, [values.get(n) for n in _operands(node)], source, scope)
            values[node] = value if isinstance(value, tuple) else bounded(value)
        except Refusal as refusal:
            source.report(node.func if isinstance(node, ast.Call) else node, str(refusal))
        except AlreadyReported:
            continue
    return values.get(root)


def _operands(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Call(args=args, keywords=keywords):
            return [*args, *(keyword.value for keyword in keywords)]
        case ast.Subscript(value=row, slice=index):
            return [row, *index_parts(index)]
        case ast.Attribute(value=inner, attr="T") | ast.Starred(value=inner):
            return [inner]
        case ast.List(elts=items):
            return items
        case ast.BinOp() | ast.UnaryOp() | ast.BoolOp() | ast.Compare() | ast.IfExp() | ast.Tuple():
            return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    return []


def _combine(
    node: ast.expr, operands: Sequence[Value | None], source: Source, scope: Scope
) -> Value:
    """The value of `node`, given those of its `_operands`."""
    is_by_entry = isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare | ast.IfExp)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        return matmul(*_numbers(operands))
    if is_by_entry and is_shaped(*operands):
        each: Expr = by_entry(
            lambda *parts: bounded(*_singles([_combine(node, parts, source, scope)])),
            *_singles(operands),
        )
        return each
    match node:
        case ast.Attribute(attr="T"):
            return transpose(*_numbers(operands))
        case ast.Starred() if is_shaped(*_singles(operands)):
            return _numbers(operands)[0].args
        case ast.List(elts=items):
            pairs = zip(items, operands, strict=True)
            parts = (
                v if isinstance(n, ast.Starred) and type(v) is tuple else [v] for n, v in pairs
            )
            return literal_array(_numbers([item for part in parts for item in part]))
        case ast.Constant(value=bool(truth)):
            return TRUE if truth else FALSE
        case ast.Constant(value=int(value) | float(value)):
            return literal(value, source.segment(node))
        case ast.Constant(value=None):
            raise Refusal(
                "a formula has no None; leave the argument out, or write inf for no bound"
            )
        case ast.Constant():
            raise Refusal("the only constants in a formula are real numbers")
        case ast.Name() | ast.Attribute():
            return scope.value(node)
        case ast.Call():
            return _call(node, operands, scope)
        case ast.Tuple(elts=[_, *_]):
            return tuple(_singles(operands))
        case ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Mod(), right=ast.Constant(value=0)) if (
            _numbers(operands)[1].value == 0
        ):
            raise Refusal("division by zero; infinity is spelt `inf`")
        case ast.BinOp(op=op) | ast.UnaryOp(op=op) if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](*_numbers(operands))
        case ast.BinOp(op=op) | ast.UnaryOp(op=op) if type(op) in _MASKS:
            if any(value.op not in CONDITIONS for value in _singles(operands)):
                raise Refusal("`&`, `|` and `~` take comparisons in brackets: (a < x) & (x < b)")
            return call(_MASKS[type(op)], *_singles(operands))
        case ast.UnaryOp(op=ast.Not()):
            return call("not", *map(as_condition, _singles(operands)))
        case ast.BoolOp(op=op):
            return reduce(_and if isinstance(op, ast.And) else _or, _singles(operands))
        case ast.Compare(ops=ops) if all(type(op) in _COMPARISONS for op in ops):
            tests = zip(ops, pairwise(_numbers(operands)), strict=True)
            return all_of(_COMPARISONS[type(op)](a, b) for op, (a, b) in tests)
        case ast.Subscript(slice=index):
            row, *places = _numbers(operands)
            if is_shaped(row):
                return indexed(row, index, places)
            return pick(row, places[0] if index_parts(index) == [index] else ZERO, scope.data)
        case ast.IfExp():
            condition, chosen, otherwise = _numbers(operands)
            return select(as_condition(condition), chosen, otherwise)
    raise Refusal("this is not part of the formula language")


# As in Python, these give one of their operands, so `x > 0 and x` keeps the slope of `x`.
def _and(a: Expr, b: Expr) -> Expr:
    if b.op in CONDITIONS:
        return call("and", as_condition(a), b)
    return select(as_condition(a), b, 0)


def _or(a: Expr, b: Expr) -> Expr:
    if a.op in CONDITIONS and b.op in CONDITIONS:
        return call("or", a, b)
    return select(as_condition(a), as_number(a), as_number(b))


def _call(node: ast.Call, operands: Sequence[Value | None], scope: Scope) -> Value:
    name, function = scope.function(node.func, node)
    args = _numbers(operands)
    count = len(node.args)
    keywords = {k.arg: arg for k, arg in zip(node.keywords, args[count:], strict=True) if k.arg}
    if len(keywords) < len(node.keywords):
        raise Refusal("give each keyword argument once, by its name")
    return apply(name, function, args[:count], keywords)


def _singles(operands: Sequence[Value | None]) -> list[Expr]:
    if any(value is None for value in operands):
        raise AlreadyReported
    singles = [value for value in operands if isinstance(value, Expr)]
    if len(singles) < len(operands):
        raise Refusal("several results are used as one number; name them first, as in `a, b = ...`")
    return singles


def _numbers(operands: Sequence[Value | None]) -> list[Expr]:
    return [as_number(value) for value in _singles(operands)]
