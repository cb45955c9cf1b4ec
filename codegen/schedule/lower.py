"""Turn expression graphs into straight-line programs that share their subexpressions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gen_ops.symbolic.expr import FALSE, Expr, any_of, fold, rebuild, select
from gen_ops.symbolic.naming import Wrt

from ..graph.machine import RARELY, constant, decided, steps
from ..program import Argument, ByDtype, Constant, Dtype, Kernel, Operand, Program, Step, Temporary
from .share import share_magnitudes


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
    positions = {node: Temporary(i) for i, node in enumerate(steps(roots))}

    def operand(node: Expr) -> Operand:
        value = constant(node)
        if value is not None:
            return Constant(value)
        return Argument(names.index(node.name)) if node.op == "variable" else positions[node]

    program = tuple(Step(node.op, tuple(map(operand, node.args))) for node in positions)
    return Program(program, tuple(map(operand, roots)))


def _full(roots: Sequence[Expr], names: Sequence[str]) -> Program:
    def visit(node: Expr, args: list[Expr]) -> Expr:
        return args[0] if node.op == RARELY else rebuild(node, args)

    return lower([fold(root, visit) for root in roots], names)


def _usual(roots: Sequence[Expr], names: Sequence[str]) -> Program | None:
    # For each node: its value if nothing is rare, and the rare conditions that this assumed.
    def visit(node: Expr, args: list[tuple[Expr, list[Expr]]]) -> tuple[Expr, list[Expr]]:
        if node.op == RARELY:
            return FALSE, [*args[0][1], args[0][0]]
        values = [value for value, _ in args]
        if node.op == "select" and not values[0].variables:
            args = [args[0], args[2 if values[0] is FALSE else 1]]
        return decided(node, values), list(dict.fromkeys(c for _, used in args for c in used))

    results = [fold(root, visit) for root in roots]
    rare = any_of(condition for _, used in results for condition in used)
    return lower([*(value for value, _ in results), rare], names) if rare.variables else None
