"""The tables with which a standalone file differentiates a plain formula past the op's order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from gen_ops.symbolic.expr import CONDITIONS, PI, ZERO, Expr, fold, postorder, variable
from gen_ops.symbolic.primitives import PRIMITIVES

from ..program import Argument, Program, Step, Temporary
from .printer import Dialect, statements

_ARITHMETIC = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "div": "{} / {}", "neg": "-{}"}
_ARGUMENTS = ("a", "b", "c")
_ARITY = {name: primitive.arity for name, primitive in PRIMITIVES.items()}
_ARITY |= dict.fromkeys(CONDITIONS, 2) | {"not": 1, "select": 3}
# What the chain rule itself builds with.
_ALWAYS = ("add", "mul", "select", "lt")


def _builder(op: str) -> str:
    return f"_graph.{op}_" if op in ("and", "or", "not") else f"_graph.{op}"


GRAPH = Dialect(
    functions={
        op: _builder(op)
        for op in (*_ARITY, "stop_grad", "declared", "isnan")
        if op not in _ARITHMETIC
    },
    module="_graph",
    typed="{number}",
)


def slopes(steps: Iterable[str]) -> dict[str, list[str]]:
    """For each step that can arise from `steps` at any order, the code of its slopes."""
    table: dict[str, list[str]] = {}
    waiting = [*_ALWAYS, *steps]
    while waiting:
        op = waiting.pop()
        if op in _ARITY and op not in table:
            arguments = [variable(name) for name in _ARGUMENTS[: _ARITY[op]]]
            rules = PRIMITIVES[op].slopes if op in PRIMITIVES else ()
            found = [rule(*arguments) for rule in rules]
            if all(slope is ZERO for slope in found):
                found = []
            waiting += [node.op for node in postorder(found)]
            head = f"lambda {', '.join(a.name for a in arguments)}: "
            table[op] = [head + fold(slope, _code) for slope in found]
    return dict(sorted(table.items()))


def spellings(table: Mapping[str, object], dialect: Dialect) -> dict[str, str]:
    """The code of a function of arrays for each step in `table`, and for `isnan`."""
    return {op: _spelling(op, dialect) for op in table} | {"isnan": dialect.functions["isnan"]}


def _spelling(op: str, dialect: Dialect) -> str:
    if op in dialect.functions:
        return dialect.functions[op]
    arguments = _ARGUMENTS[: _ARITY[op]]
    step = Step(op, tuple(map(Argument, range(len(arguments)))))
    [line] = statements(Program((step,), (Temporary(0),)), arguments, dialect, "float64")
    return f"lambda {', '.join(arguments)}: {line.removeprefix('return ')}"


def _code(node: Expr, args: list[str]) -> str:
    if not args:
        return node.name or ("_graph.pi" if node is PI else repr(float(node.value)))
    if node.op in _ARITHMETIC:
        nested = [a.op in _ARITHMETIC for a in node.args]
        grouped = [f"({text})" if n else text for text, n in zip(args, nested, strict=True)]
        return _ARITHMETIC[node.op].format(*grouped)
    return f"{_builder(node.op)}({', '.join(args)})"
