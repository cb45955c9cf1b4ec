"""Make a partial NaN wherever the op is: at a NaN input, or where the formula is not real."""

from __future__ import annotations

from gen_ops.symbolic.domain import FiniteSet
from gen_ops.symbolic.expr import (
    COMPARISONS,
    NAN,
    Expr,
    all_of,
    any_of,
    call,
    fold,
    number,
    select,
    variable,
)
from gen_ops.symbolic.validity import not_real

from .machine import RARELY, to_machine
from .spec import OpSpec, Variable

_NAN, _TRUE, _FALSE, _UNKNOWN = range(4)


def outside(spec_variable: Variable) -> Expr:
    """The condition that a variable is outside the closure of its domain."""
    x, domain = variable(spec_variable.name), spec_variable.domain
    if isinstance(domain, FiniteSet):
        return all_of(call("ne", x, number(value)) for value in domain.values)
    sides = [(x, number(domain.low)), (number(domain.high), x)]
    return any_of(call("lt", a, b) for a, b in sides if "number" in (a.op, b.op))


def with_nan(form: Expr, spec: OpSpec, formula: Expr, undefined: Expr) -> Expr:
    """`form`, but NaN where `undefined` holds and for each NaN that it would have swallowed."""
    swallowed = [v for v in spec.variables if not _passes_nan(form, v.name)]
    inputs = [variable(v.name) for v in swallowed if v in spec.inputs]
    # NaN in data counts only on the selected path, so that a formula can mask missing labels.
    others = [v.name for v in swallowed if v not in spec.inputs]
    read_nan = not_real(formula, {}, others, check_domains=False)
    condition = any_of([undefined, *(call("ne", x, x) for x in inputs), read_nan])
    return select(to_machine(condition), NAN, form)


def _passes_nan(form: Expr, name: str) -> bool:
    def visit(node: Expr, args: list[int]) -> int:
        if node.op == "nan" or node.name == name:
            return _NAN
        if node.op in COMPARISONS:
            return _UNKNOWN if _NAN not in args else _TRUE if node.op == "ne" else _FALSE
        if node.op == "select":
            taken = {_TRUE: args[1:2], _FALSE: args[2:]}.get(args[0], args[1:])
            return _NAN if set(taken) == {_NAN} else _UNKNOWN
        if node.op in ("and", "or", RARELY):
            decisive = _TRUE if node.op == "or" else _FALSE
            return decisive if decisive in args else args[0] if len(set(args)) == 1 else _UNKNOWN
        if node.op == "not":
            return {_TRUE: _FALSE, _FALSE: _TRUE}.get(args[0], _UNKNOWN)
        # pow(1, NaN) is 1, pow(NaN, 0) is 1 and hypot(inf, NaN) is inf.
        if node.op in ("pow", "hypot") and all(arg.variables for arg in node.args):
            return _UNKNOWN
        return _NAN if _NAN in args else _UNKNOWN

    return fold(form, visit) == _NAN
