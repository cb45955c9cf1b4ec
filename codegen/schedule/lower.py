"""Turn expression graphs into straight-line programs that share their subexpressions."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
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

from ..graph.conditions import alternatives
from ..graph.dekker import with_product_errors
from ..graph.machine import ATOM, MARKS, RARELY, constant, cost, decided, steps, unmarked
from ..program import (
    DTYPES,
    WORTH_WRITING_OUT,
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
from .flags import fused, with_short_flag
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
    is_gradient = _is_gradient(partials)
    usual = ByDtype(*(_usual(both, names, is_gradient) for both in roots(flagged or forms)))
    return Kernel(name, tuple(partials), full, usual)


def lower_usual(flagged: Mapping[Wrt, Expr], names: Sequence[str]) -> Program:
    """A kernel's forms without their rare branches, and then its flag if there are any."""
    return _for_a_loop(share_magnitudes([*flagged.values()]), names, _is_gradient(flagged))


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
        return _usual(roots, names, False, condition) or _full(roots, names)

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
    return _with_calls(roots, _unmarked(roots), names, _unmarked)


def _unmarked(roots: Sequence[Expr]) -> list[Expr]:
    return list(map(unmarked, roots))


def _is_gradient(partials: Iterable[Wrt]) -> bool:
    return all(len(wrt) == 1 for wrt in partials)


def _usual(
    roots: Sequence[Expr], names: Sequence[str], is_gradient: bool, switch: Expr | None = None
) -> Program | None:
    program = _for_a_loop(roots, names, is_gradient, switch)
    return program if len(program.results) > len(roots) else None


def _for_a_loop(
    roots: Sequence[Expr], names: Sequence[str], is_gradient: bool, switch: Expr | None = None
) -> Program:
    """A gradient's partials may share one short flag. Otherwise a kernel keeps those of its
    partials, and so can be written as calls."""
    alone = [_short((root,), tuple(names), switch) for root in roots]
    flag = any_of(test for _, own in alone for test in alternatives(own))
    found = [*(value for value, _ in alone), flag]
    if is_gradient:
        shared = _short(tuple(roots), tuple(names), switch)
        found = [*shared] if cost(*shared) + WORTH_WRITING_OUT < cost(*found) else found
    return _with_calls(roots, found[: len(roots) + bool(found[-1].variables)], names, _unless_rare)


@functools.lru_cache(500)
def _short(
    roots: tuple[Expr, ...], names: tuple[str, ...], switch: Expr | None
) -> tuple[Expr, ...]:
    """The values, and then the flag."""
    found = _unless_rare(roots, switch)
    values, flag = found[: len(roots)], any_of(found[len(roots) :])
    atoms = _unless_rare([node for node in postorder(roots) if node.op == ATOM])
    values, flag = with_short_flag(values, flag, names, whole=atoms)
    if flag.variables:  # or else the loop runs the full form
        *values, flag = with_product_errors([*values, flag])
    return *values, fused(flag, values)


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
    rare = any_of(condition for _, used in results for condition in used)
    return [value for value, _ in results] + [rare] * bool(rare.variables)


def _with_calls(
    roots: Sequence[Expr], computed: Sequence[Expr], names: Sequence[str], values: _Values
) -> Program:
    """The program for `computed`, with a call for each atom of `roots` whose `values` it holds."""
    calls = []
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
