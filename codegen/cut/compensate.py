"""Give a steep function back what rounding took from its argument.

The measure forgives an error that moving an input would cause. It does not forgive one in
`f - y` where `f` is tiny and `y` is data, and a tail such as `exp(y - f)` magnifies that error.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
from gen_ops.symbolic.balls import precision, smooth_value
from gen_ops.symbolic.calculus import chain
from gen_ops.symbolic.expr import (
    CONDITIONS,
    INF,
    ONE,
    ZERO,
    Expr,
    call,
    fold,
    number,
    postorder,
    rebuild,
    select,
)

from ..graph.dekker import product_error
from ..graph.machine import ATOM, EXACT, RARELY, constant, steps, to_machine

_TAILS = ("exp", "expm1", "erfc", "erfcx")
# A log near 1, as in a divergence, and a wave of a large phase are steep beside their values.
STEEP = (*_TAILS, "log", "sin", "cos", "sinh", "cosh")
_FOLLOWED = ("add", "sub", "neg", "mul", "div", "exp", "log", "sqrt", "abs", "min", "max", "select")
_ARITHMETIC = {*_FOLLOWED, *CONDITIONS, EXACT, "rint"} - {"exp", "log"}
_SMALL = ONE / 64  # a larger residual is an overflow in the steps that found it
_SLIGHT_TURN = {"float32": ONE / 2**8, "float64": ONE / 2**18}  # its cube is under a rounding


def compensated(form: Expr, dtype: str, steep: Collection[str] = _TAILS) -> Expr:
    form, left = _with_corrected_arguments(form, dtype)

    def visit(old: Expr, args: list[Expr]) -> Expr:
        if old.op not in steep or not old.variables or not _is_worth_it(old):
            return args[0] if old.op == ATOM else rebuild(old, args)
        lost = residual(old.args[0], dtype, left)
        if lost is ZERO:
            return old
        node = call(old.op, call(EXACT, old.args[0]))
        if old.op == "erfcx":  # which is steep only on the left, where it is near 2*exp(x**2)
            lost = select(call("lt", old.args[0], -1), 2 * old.args[0] * lost, 0)
        if old.op == "log":
            lost /= old.args[0]
        small = select(call("lt", abs(lost), _SMALL), call(EXACT, lost), 0)
        if old.op == "log":
            return node + small
        if old.op in ("exp", "erfcx"):
            return node * (1 + small)
        change = to_machine(chain(node, [small]))
        if old.op not in ("sin", "cos"):
            return node + change
        # A phase can be so large that the second order shows, or that whole turns are lost.
        whole = call(EXACT, lost)
        turned = node * call("cos", whole) + to_machine(chain(node, [call("sin", whole)]))
        is_large = call(
            "and", call("le", _SLIGHT_TURN[dtype], abs(lost)), call("lt", abs(lost), INF)
        )
        return select(call(RARELY, is_large), turned, node + (change - node * (small * small / 2)))

    return fold(form, visit, {argument: argument for argument in left})


def _is_worth_it(node: Expr) -> bool:
    """The residual of a call is known only in part, and a search does better with a log of one."""
    return node.op in _TAILS or all(step.op in _ARITHMETIC for step in steps(node.args))


def _with_corrected_arguments(form: Expr, dtype: str) -> tuple[Expr, dict[Expr, Expr]]:
    """An atom's other steps must see nearly the number that its steep ones do. So an argument that
    has cancelled is corrected for all, which leaves it the residual given beside the form."""
    arguments = {node.args[1] for node in postorder([form]) if node.op == ATOM}
    left: dict[Expr, Expr] = {}

    def cancels(node: Expr) -> bool:
        return node.op in ("add", "sub") and any(arg.args and arg.variables for arg in node.args)

    def visit(old: Expr, args: list[Expr]) -> Expr:
        inner = postorder(args) if old in arguments else []
        # An `EXACT` part has been corrected already, or is another atom's argument.
        if not any(map(cancels, inner)) or any(node.op == EXACT for node in inner):
            return rebuild(old, args)
        lost = _finite(residual(args[0], dtype, left))
        better = call(EXACT, args[0] + lost)
        left[better] = lost - (better - args[0])
        return better

    return fold(form, visit), left


def _finite(lost: Expr) -> Expr:
    return select(call("lt", abs(lost), INF), call(EXACT, lost), 0)


def corrected(form: Expr, dtype: str) -> Expr:
    """`form` with its rounding errors added back."""
    return call(EXACT, form) + _finite(residual(form, dtype))


def residual(form: Expr, dtype: str, known: Mapping[Expr, Expr] | None = None) -> Expr:
    """The exact value minus the computed one, to first order. Most calls count as exact."""
    lost = fold(form, lambda node, inherited: _residual(node, inherited, dtype), dict(known or {}))
    return to_machine(lost)


def _residual(node: Expr, inherited: list[Expr], dtype: str) -> Expr:
    if node.op == EXACT:
        return inherited[0]
    if not node.variables:
        return _of_constant(node, dtype)
    if node.op not in _FOLLOWED:
        return ZERO
    if node.op in ("mul", "div"):  # `chain` takes a constant to have no error
        (a, b), (of_a, of_b) = node.args, inherited
        parts = [(b, of_a), (a, of_b)] if node.op == "mul" else [(ONE, of_a), (-node, of_b)]
        passed = sum((slope * error for slope, error in parts if error is not ZERO), ZERO)
        passed = passed / b if node.op == "div" and passed is not ZERO else passed
    else:
        passed = chain(node, inherited)
    return passed + _own(node, dtype)


def _of_constant(node: Expr, dtype: str) -> Expr:
    with np.errstate(all="ignore"), precision(256):
        rounded = float(np.array(constant(node) or 0, dtype))
        return (
            number(float(smooth_value(node, {}) - rounded)) if 0 < abs(rounded) < np.inf else ZERO
        )


def _own(node: Expr, dtype: str) -> Expr:
    a, b = node.args[0], node.args[-1]
    match node.op:
        case "add" | "sub":  # Knuth's two-sum
            taken = node - a
            return a - (node - taken) + (b - taken if node.op == "add" else -(b + taken))
        case "mul" if abs(np.frexp(constant(a) or 0)[0]) != 0.5:
            return product_error(a, b, node, dtype)
        case "div":
            return -product_error(node, b, a, dtype) / b
        case "sqrt":
            return -product_error(node, node, a, dtype) / (2 * node)
        case "exp":  # further out, rounding the argument costs as much
            return select(call("lt", abs(a), ONE / 2), 1 - node + call("expm1", a), 0)
        case "log":  # a reciprocal could be subnormal, which some targets take for 0
            return select(call("lt", 2, abs(node)), a / call("exp", node) - 1, 0)
    return ZERO
