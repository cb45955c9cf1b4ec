"""Rewrite an expression into the very steps that a target will run, and price them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable
from fractions import Fraction

from gen_ops.symbolic.balls import FUNCTIONS, constant_value
from gen_ops.symbolic.evaluate import expanded, nearest_float
from gen_ops.symbolic.expr import (
    COMPARISONS,
    CONDITIONS,
    FALSE,
    INF,
    NAN,
    ONE,
    PI,
    TRUE,
    Expr,
    call,
    fold,
    number,
    postorder,
    rebuild,
    select,
)
from gen_ops.symbolic.primitives import PRIMITIVES

RARELY = "rarely"  # wraps a condition that ordinary inputs never meet
EXACT = "exact"  # wraps a number whose error is accounted for elsewhere
ATOM = "atom"  # (a stabilised form, the `EXACT` node that is its argument)
MARKS = (RARELY, EXACT, ATOM)  # each has the value of its first argument
_LARGEST_MULTIPLIED_POWER = 32
_REMEMBERED = 20_000  # answers; a search asks about the same forms many times
_SHORT_FORMS = {"exp": 11, "expm1": 15, "log1p": 14}  # their costs
LOG1P_SAVING = PRIMITIVES["log1p"].cost - _SHORT_FORMS["log1p"]  # once both sides of 0 share it
_varies = operator.attrgetter("variables")
_PARTNERS = {"exp": "expm1", "cos": "sin", "cosh": "sinh"}


@functools.lru_cache(_REMEMBERED)
def to_machine(root: Expr) -> Expr:
    """The value of `root`, with small powers multiplied out and common factors in one order."""
    return fold(expanded(root), _simplify)


@functools.lru_cache(_REMEMBERED)
def constant(node: Expr) -> float | None:
    """The value of a numeric node that holds no variable."""
    if node.variables:
        return None
    if node.op == "neg":
        inner = constant(node.args[0])
        return None if inner is None else -inner
    if node.op == "number":
        return nearest_float(node)
    if (settled := fold(node, decided)) is not node:
        return constant(settled)
    return {INF: math.inf, NAN: math.nan}[node] if node in (INF, NAN) else constant_value(node)


def without_mark(node: Expr, args: list[Expr]) -> Expr:
    return args[0] if node.op in MARKS else rebuild(node, args)


def never_rare(node: Expr, args: list[Expr]) -> Expr:
    return FALSE if node.op == RARELY else rebuild(node, args)


def with_plain_constants(old: Expr, args: list[Expr]) -> Expr:
    """`old` on new `args`, with no mark, and as one number if it holds no variable."""
    node = args[0] if old.op in MARKS else decided(old, args)
    value = None if node.op in CONDITIONS else constant(node)
    return node if value is None else number(value)


def flagged(form: Expr, risk: Expr) -> Expr:
    """`form` with a rare branch that stands for whatever serves in its place."""
    return select(call(RARELY, risk), NAN, form) if risk.variables else form


def unmarked(root: Expr) -> Expr:
    return fold(root, without_mark)


def decided(node: Expr, args: list[Expr]) -> Expr:
    """`node` on new `args`, with a comparison of constants settled."""
    if node.op in COMPARISONS and not any(arg.variables for arg in args):
        return TRUE if COMPARISONS[node.op](*map(constant, args)) else FALSE
    return rebuild(node, args)


def _simplify(old: Expr, args: list[Expr]) -> Expr:
    node = decided(old, args)
    if not node.variables or node.op not in FUNCTIONS:
        return node
    match node.op, node.args:
        case "pow", (base, exponent) if exponent.op == "number":
            return _power(base, exponent.value) or node
        case "div", (a, b) if b.op == "number" and _is_power_of_two(b.value):
            return _commuted("mul", a, 1 / b)
        case "sin" | "cos" | "tan", (angle,) if (turns := _half_turns(angle)) is not None:
            # Dropping whole half turns is exact, which rounding pi*x first would not be.
            whole = call("rint", turns)
            reduced = call(node.op, _commuted("mul", PI, turns - whole))
            odd = call("ne", whole, _commuted("mul", number(2), call("rint", _half(whole))))
            return reduced if node.op == "tan" else select(odd, -reduced, reduced)
        case "add" | "mul", (a, b):
            return _commuted(node.op, a, b)
    return node


def _commuted(op: str, a: Expr, b: Expr) -> Expr:
    return call(op, *sorted((a, b), key=lambda n: (bool(n.variables), n.size, n.digest)))


def _half(x: Expr) -> Expr:
    return _commuted("mul", ONE / 2, x)


def _half_turns(angle: Expr) -> Expr | None:
    """angle/pi, if pi is a factor of an angle that has not been reduced yet."""
    spine = [angle]
    while spine[-1].op in ("mul", "div", "neg"):
        sides = spine[-1].args[: 1 + (spine[-1].op == "mul")]
        spine.append(next((side for side in sides if PI in postorder([side])), ONE))
    if spine.pop() is not PI:
        return None
    turns, inner = ONE, PI
    for node in reversed(spine):
        at = node.args.index(inner)
        turns, inner = rebuild(node, [*node.args[:at], turns, *node.args[at + 1 :]]), node
    return None if turns.op == "sub" and turns.args[1] is call("rint", turns.args[0]) else turns


def _is_power_of_two(value: Fraction) -> bool:
    size = abs(value.numerator) * value.denominator
    return size.bit_count() == 1 and size < 2**100


def _power(base: Expr, exponent: Fraction) -> Expr | None:
    if exponent.denominator > 2 or abs(exponent) > _LARGEST_MULTIPLIED_POWER:
        return None
    result = call("sqrt", base) if exponent.denominator == 2 else ONE
    for bit in reversed(bin(int(abs(exponent)))[2:]):
        if bit == "1":
            result = _commuted("mul", result, base)
        base = base * base
    return result if exponent > 0 else number(1) / result


def steps(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes under `roots` that are computed at run time, each after its arguments."""
    nodes = postorder(roots, lambda node: node.args if node.variables else ())
    return [node for node in nodes if node.args and node.variables]


def step_cost(node: Expr) -> int:
    if node.op in _SHORT_FORMS and _is_short(node):
        return _SHORT_FORMS[node.op]
    return PRIMITIVES[node.op].cost if node.op in PRIMITIVES else int(node.op not in MARKS)


def _is_short(node: Expr) -> bool:
    """Whether it is `exp(-abs(u))`, or `log1p` of that, which a kernel computes in fewer steps."""
    [x] = node.args
    if node.op == "log1p":
        return x.op == "exp" and _is_short(x)
    is_negated = x.op == "neg" or (x.op == "mul" and (constant(x.args[0]) or 0) < 0)
    return is_negated and x.args[-1].op == "abs"


def _total(nodes: list[Expr]) -> int:
    """The cost of `nodes`. exp(u) comes almost free beside expm1(u), as cos does beside sin."""
    calls = {(node.op, node.args) for node in nodes}
    shared = [node for node in nodes if (_PARTNERS.get(node.op), node.args) in calls]
    return sum(map(step_cost, nodes)) - sum(3 * step_cost(node) // 4 for node in shared)


@functools.lru_cache(_REMEMBERED)
def cost(*roots: Expr) -> int:
    return _total(steps(roots))


def usual_steps(roots: Iterable[Expr], counts: Callable[[Expr], object] = _varies) -> list[Expr]:
    """The steps outside the branches that are marked as rare, down to one that `counts` refuses."""

    def taken(node: Expr) -> tuple[Expr, ...]:
        is_rare = node.op == "select" and node.args[0].op == RARELY
        return node.args[:: 1 + is_rare] if counts(node) else ()

    return [node for node in postorder(roots, taken) if node.args and counts(node)]


@functools.lru_cache(_REMEMBERED)
def usual_cost(*roots: Expr) -> int:
    return _total(usual_steps(roots))
