"""Turn expression graphs into straight-line programs that share their subexpressions."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from gen_ops.symbolic.expr import (
    FALSE,
    Expr,
    any_of,
    call,
    fold,
    postorder,
    select,
    substitute,
    variable,
)
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.scaled import Scaler

from ..graph.machine import ATOM, MARKS, RARELY, constant, decided, steps, unmarked
from ..program import (
    DTYPES,
    Argument,
    ByDtype,
    Call,
    Constant,
    Dtype,
    Kernel,
    Operand,
    Partial,
    Program,
    SlowPath,
    Step,
    Temporary,
)
from ..safety import with_tails
from .share import share_magnitudes

_ARGUMENT = variable("_x")
_Values = Callable[[Sequence[Expr]], list[Expr]]


def lower_kernel(
    name: str,
    partials: Sequence[Wrt],
    forms: Mapping[Wrt, ByDtype[Expr]],
    names: Sequence[str],
    flagged: Mapping[Wrt, ByDtype[Expr]] | None = None,
) -> Kernel:
    """The `flagged` forms also have a rare branch wherever the slow path serves."""

    def roots(each: Mapping[Wrt, ByDtype[Expr]]) -> list[list[Expr]]:
        return [share_magnitudes([each[wrt][dtype] for wrt in partials]) for dtype in DTYPES]

    full = ByDtype(*(_full(both, names) for both in roots(forms)))
    usual = ByDtype(*(_usual(both, names) for both in roots(flagged or forms)))
    return Kernel(name, tuple(partials), full, usual)


def lower_usual(flagged: Sequence[Expr], names: Sequence[str]) -> Program:
    """The forms without their rare branches, and then the condition for those if there are any."""
    return _with_calls(share_magnitudes(flagged), names, _unless_rare)


def lower_slow_path(
    form: ByDtype[Expr], unsafe: ByDtype[Expr], slow: Expr, names: Sequence[str]
) -> SlowPath | None:
    single, double = (
        _full(share_magnitudes([form[d], unsafe[d]]), names) if unsafe[d].variables else None
        for d in DTYPES
    )
    if not (single or double):
        return None
    wide = with_tails(slow)
    return SlowPath(ByDtype(single, double), wide, lower([wide], names))


def in_one_program(partial: Partial, dtype: Dtype, names: Sequence[str]) -> Program:
    """The partial with its slow path written out in the same dtype, for a target that has none."""
    guarded = partial.slow and partial.slow.guarded[dtype]
    if not (partial.slow and guarded):
        return partial.kernel.full[dtype]
    value, unsafe = guarded.graphs(names)
    slow = fold(Scaler(int(np.finfo(dtype).maxexp))(partial.slow.form), decided)
    return lower([select(unsafe, slow, value)], names)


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
        return _usual(roots, names, condition) or _full(roots, names)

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
    operand = functools.cache(functools.partial(_operand, names=names, positions=positions))
    program = tuple(Step(node.op, tuple(map(operand, node.args))) for node in positions)
    return Program(program, tuple(map(operand, roots)))


def _operand(node: Expr, names: Sequence[str], positions: Mapping[Expr, int]) -> Operand:
    value = constant(node)
    if value is not None:
        return Constant(value)
    return Argument(names.index(node.name)) if node.op == "variable" else Temporary(positions[node])


def _full(roots: Sequence[Expr], names: Sequence[str]) -> Program:
    return _with_calls(roots, names, _unmarked)


def _unmarked(roots: Sequence[Expr]) -> list[Expr]:
    return list(map(unmarked, roots))


def _usual(
    roots: Sequence[Expr], names: Sequence[str], switch: Expr | None = None
) -> Program | None:
    values = functools.partial(_unless_rare, switch=switch) if switch else _unless_rare
    program = _with_calls(roots, names, values)
    return program if len(program.results) > len(roots) else None


def _unless_rare(roots: Sequence[Expr], switch: Expr | None = None) -> list[Expr]:
    """The values of `roots` if nothing is rare, and then the condition that something is.

    A loop may know `switch`, and then computes the conditions of one side alone.
    """

    def visit(node: Expr, args: list[tuple[Expr, list[Expr]]]) -> tuple[Expr, list[Expr]]:
        if node.op == RARELY:
            return FALSE, [*args[0][1], args[0][0]]
        if node.op in MARKS:
            value, used = args[0]
            return value, [any_of(used)] if node.op == ATOM and used else used
        values = [value for value, _ in args]
        if node.op == "select" and node.args[0] is switch:
            sides = zip((switch, call("not", switch)), args[1:], strict=True)
            used = [call("and", side, any_of(conditions)) for side, (_, conditions) in sides]
            return decided(node, values), used
        if node.op == "select" and not values[0].variables:
            args = [args[0], args[2 if values[0] is FALSE else 1]]
        return decided(node, values), list(dict.fromkeys(c for _, used in args for c in used))

    known: dict[Expr, tuple[Expr, list[Expr]]] = {}
    results = [fold(root, visit, known) for root in roots]
    conditions = [condition for _, used in results for condition in used]
    implied = {call("not", condition) for condition in conditions}  # where none of them holds
    rare = any_of(c.args[0] if c.op == "and" and c.args[1] in implied else c for c in conditions)
    return [value for value, _ in results] + [rare] * bool(rare.variables)


def _with_calls(roots: Sequence[Expr], names: Sequence[str], values: _Values) -> Program:
    """The program for `values(roots)`, with a call for each atom that it holds whole."""
    computed, calls = values(roots), []
    positions = {node: i for i, node in enumerate(steps(computed))}
    for atom in (node for node in postorder(roots) if node.op == ATOM):
        name, program, operands, results = _alone(atom, tuple(names), values)
        used = all(node in positions for node in results) and len(program.results) == len(results)
        if used and (operands[0] in positions or operands[0].op == "variable"):
            passed = tuple(_operand(node, names, positions) for node in operands)
            calls.append(
                Call(name, program, passed, tuple(Temporary(positions[r]) for r in results))
            )
    return replace(lower(computed, names), calls=tuple(dict.fromkeys(calls)))


@functools.lru_cache(500)
def _alone(
    atom: Expr, names: tuple[str, ...], values: _Values
) -> tuple[str, Program, list[Expr], list[Expr]]:
    """An atom's name and program, and its operands and results inside a host."""
    body = substitute(atom.args[0], {atom.args[1]: _ARGUMENT})
    fixed = [name for name in names if name in body.variables]
    program = lower(values([body]), [_ARGUMENT.name, *fixed])
    name = f"atom_{hashlib.sha256(repr(program).encode()).hexdigest()[:8]}"
    return name, program, [values(atom.args[1:])[0], *map(variable, fixed)], values([atom])
