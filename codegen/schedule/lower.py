"""Turn expression graphs into straight-line programs that share their subexpressions."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gen_ops.symbolic.expr import FALSE, Expr, any_of, fold, postorder, select, substitute, variable
from gen_ops.symbolic.naming import Wrt

from ..graph.machine import ATOM, MARKS, RARELY, constant, decided, steps, unmarked
from ..program import (
    Argument,
    ByDtype,
    Call,
    Constant,
    Dtype,
    Kernel,
    Operand,
    Program,
    Step,
    Temporary,
)
from .share import share_magnitudes

_ARGUMENT = variable("_x")


def lower_kernel(
    name: str, partials: Sequence[Wrt], forms: Mapping[Wrt, ByDtype[Expr]], names: Sequence[str]
) -> Kernel:
    single = share_magnitudes([forms[wrt].float32 for wrt in partials])
    double = share_magnitudes([forms[wrt].float64 for wrt in partials])
    full = ByDtype(_full(single, names), _full(double, names))
    return Kernel(
        name, tuple(partials), full, ByDtype(_usual(single, names), _usual(double, names))
    )


def lower_special(
    partials: Sequence[Wrt],
    condition: Expr,
    special: Mapping[Wrt, ByDtype[Expr]],
    general: Mapping[Wrt, ByDtype[Expr]],
    names: Sequence[str],
) -> ByDtype[Program]:
    def program(dtype: Dtype) -> Program:
        either = [select(condition, special[wrt][dtype], general[wrt][dtype]) for wrt in partials]
        roots = [condition, *share_magnitudes(either)]
        return _usual(roots, names) or _full(roots, names)

    return ByDtype(program("float32"), program("float64"))


def lower_plain(partial: Expr, names: Sequence[str]) -> Program:
    """A program that a framework may differentiate: it keeps `stop_grad` and `declared`."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if not node.variables and node.op in ("stop_grad", "declared"):
            return args[0]
        return decided(node, args)

    return lower([fold(partial, visit)], names)


def lower(roots: Sequence[Expr], names: Sequence[str]) -> Program:
    positions = {node: i for i, node in enumerate(steps(roots))}
    operand = functools.partial(_operand, names=names, positions=positions)
    program = tuple(Step(node.op, tuple(map(operand, node.args))) for node in positions)
    return Program(program, tuple(map(operand, roots)))


def _operand(node: Expr, names: Sequence[str], positions: Mapping[Expr, int]) -> Operand:
    value = constant(node)
    if value is not None:
        return Constant(value)
    return Argument(names.index(node.name)) if node.op == "variable" else Temporary(positions[node])


def _full(roots: Sequence[Expr], names: Sequence[str]) -> Program:
    return _with_calls(roots, names, lambda forms: list(map(unmarked, forms)))


def _usual(roots: Sequence[Expr], names: Sequence[str]) -> Program | None:
    return (
        _with_calls(roots, names, _unless_rare) if len(_unless_rare(roots)) > len(roots) else None
    )


def _unless_rare(roots: Sequence[Expr]) -> list[Expr]:
    """The values of `roots` if nothing is rare, and then the condition that something is."""

    def visit(node: Expr, args: list[tuple[Expr, list[Expr]]]) -> tuple[Expr, list[Expr]]:
        if node.op == RARELY:
            return FALSE, [*args[0][1], args[0][0]]
        if node.op in MARKS:
            value, used = args[0]
            return value, [any_of(used)] if node.op == ATOM and used else used
        values = [value for value, _ in args]
        if node.op == "select" and not values[0].variables:
            args = [args[0], args[2 if values[0] is FALSE else 1]]
        return decided(node, values), list(dict.fromkeys(c for _, used in args for c in used))

    results = [fold(root, visit) for root in roots]
    rare = any_of(condition for _, used in results for condition in used)
    return [value for value, _ in results] + [rare] * bool(rare.variables)


def _with_calls(
    roots: Sequence[Expr], names: Sequence[str], values: Callable[[Sequence[Expr]], list[Expr]]
) -> Program:
    """The program for `values(roots)`, with a call for each atom that it holds whole."""
    computed, calls = values(roots), []
    positions = {node: i for i, node in enumerate(steps(computed))}
    for atom in (node for node in postorder(roots) if node.op == ATOM):
        body = substitute(atom.args[0], {atom.args[1]: _ARGUMENT})
        fixed = [name for name in names if name in body.variables]
        operands = [values(atom.args[1:])[0], *map(variable, fixed)]
        own, results = values([body]), values([atom])
        used = all(node in positions for node in results) and len(own) == len(results)
        if used and (operands[0] in positions or operands[0].op == "variable"):
            program = lower(own, [_ARGUMENT.name, *fixed])
            name = f"atom_{hashlib.sha256(repr(program).encode()).hexdigest()[:8]}"
            passed = tuple(_operand(node, names, positions) for node in operands)
            calls.append(
                Call(name, program, passed, tuple(Temporary(positions[r]) for r in results))
            )
    return replace(lower(computed, names), calls=tuple(dict.fromkeys(calls)))
