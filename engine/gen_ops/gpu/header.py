"""Runs the functions of the C maths header on symbols, so that Triton has no second copy of them.

Those marked `GEN_INLINE` are straight-line code. Only the C that they use is understood.
"""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from pycparser import CParser, c_ast

_FOLDED: Mapping[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
}
_NAMES = {
    "INFINITY": math.inf,
    "NAN": math.nan,
    "FLT_MIN": 2.0**-126,
    "DBL_MIN": 2.0**-1022,
    "FLT_EPSILON": 2.0**-23,
    "DBL_EPSILON": 2.0**-52,
    "GEN_HAS_FMA": True,
}
_BYTES = {"uint32_t": 4, "uint64_t": 8}
_REALS = ("float", "double")


class Unsupported(Exception):
    """A step that has no form in Triton."""


class Machine(Protocol):
    """Makes the symbols. A Python number stands for a constant, and a dict for a struct."""

    def apply(self, name: str, *values: Any) -> Any: ...

    def step(self, template: str, *values: Any) -> Any: ...

    def negated(self, value: Any) -> Any: ...


class Header:
    def __init__(self, text: str) -> None:
        text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
        self._macros = dict(re.findall(r"^#define (GEN_\w+) (.+)", text, re.MULTILINE))
        functions = r"^GEN_INLINE (\w+ gen_(\w+)\(.*(?:\n(?:[ }].*)?$)*)"
        self._texts = {name: body for body, name in re.findall(functions, text, re.MULTILINE)}
        self._types = "".join(f"typedef int {name};" for name in ("bool", *_BYTES))
        self._types += "".join(re.findall(r"^typedef struct \{.*", text, re.MULTILINE))
        self._parse = functools.cache(lambda source: CParser().parse(self._types + source).ext)

    def call(self, machine: Machine, name: str, *values: Any) -> Any:
        """`name` ends in the dtype's suffix, and lacks `gen_`."""
        if name not in self._texts:
            raise Unsupported(name)
        function = self._parse(self._texts[name])[-1]
        pairs = zip(function.decl.type.args.params, values, strict=True)
        scope = {p.name: self._converted(p.type, value) for p, value in pairs}
        for statement in function.body.block_items:
            value = functools.partial(self._value, machine, scope)
            match statement:
                case c_ast.Decl(name=target, type=kind, init=source):
                    scope[target] = self._converted(kind, value(source))
                case c_ast.Assignment(op="=", lvalue=target, rvalue=source):
                    scope[target.name] = value(source)
                case c_ast.Assignment(op=op, lvalue=target, rvalue=source):
                    scope[target.name] = value(c_ast.BinaryOp(op[:-1], target, source))
                case c_ast.Return(expr=source):
                    return value(source)
                case _:
                    break
        raise Unsupported(name)

    def _converted(self, kind: Any, value: Any) -> Any:
        [name] = kind.type.names
        if isinstance(value, list):
            [struct] = (t.type.type for t in self._parse("") if t.name == name)
            return {field.name: each for field, each in zip(struct.decls, value, strict=True)}
        return float(value) if name in _REALS and isinstance(value, int) else value

    def _value(self, machine: Machine, scope: Mapping[str, Any], node: Any) -> Any:
        value = functools.partial(self._value, machine, scope)
        match node:
            case c_ast.Constant(type="int", value=text):
                return int(text, 0)
            case c_ast.Constant(value=text):
                return (float.fromhex if "x" in text else float)(text.removesuffix("f"))
            case c_ast.ID(name=name) if name in scope or name in _NAMES:
                return scope.get(name, _NAMES.get(name))
            case c_ast.ID(name=name) if name in self._macros:
                return value(self._parse(f"int macro = {self._macros[name]};")[-1].init)
            case c_ast.StructRef(name=struct, field=field):
                return value(struct)[field.name]
            case c_ast.InitList(exprs=items):
                return list(map(value, items))
            case c_ast.Cast(expr=inner) if isinstance(number := value(inner), float):
                return number
            case c_ast.FuncCall(name=function, args=args):
                name = re.sub(r"^gen_|_f\d\d$", "", function.name)
                return machine.apply(name, *map(value, args.exprs))
            case c_ast.TernaryOp(cond=condition, iftrue=yes, iffalse=no):
                return machine.apply("select", value(condition), value(yes), value(no))
            case c_ast.UnaryOp(op="sizeof", expr=kind):
                return _BYTES[kind.type.type.names[0]]
            case c_ast.UnaryOp(op="-", expr=inner):
                return machine.negated(value(inner))
            case c_ast.UnaryOp(op="!", expr=inner):
                return machine.apply("not", value(inner))
            case c_ast.BinaryOp(op=op, left=left, right=right):
                pair = value(left), value(right)
                if op in _FOLDED and all(isinstance(x, int | float) for x in pair) and pair[1]:
                    return _FOLDED[op](*pair)
                if op == "/":
                    return machine.apply("div", *pair)
                return machine.step(f"{{}} {op} {{}}", *pair)
        raise Unsupported(type(node).__name__)
