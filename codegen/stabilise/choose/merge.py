"""Let the two sides of a select share their costly steps."""

from __future__ import annotations

from gen_ops.symbolic.expr import ZERO, Expr, call, select, substitute

from ...graph.machine import constant, step_cost, usual_cost, usual_steps
from ...verify.meter import Meter

_STEPS_A_NODE = 4  # on the `Meter`
_WORTH_SHARING = 6
_MOST_TRIES = 12
_LARGEST = 200  # steps; past this one shared step saves too little for the time that it takes
_EXPONENTIALS = ("exp", "expm1")


def merged_select(condition: Expr, yes: Expr, no: Expr, context: tuple[Expr, ...] = ()) -> Expr:
    """`f(a) if c else f(b)` as `f(a if c else b)`, at any depth. The bits do not change.

    `context` is what is computed in any case, so that sharing it saves nothing.
    """
    anyway = (condition, *context)
    tried: list[tuple[Expr, Expr]] = []
    while len(tried) < _MOST_TRIES:
        size = len(usual_steps([yes, no]))
        Meter.reading += _STEPS_A_NODE * size
        pair = _next_pair(yes, no, anyway, tried) if size < _LARGEST else None
        if pair is None:
            break
        tried.append(pair)
        a, b = pair
        args = [_choose(condition, *both) for both in zip(a.args, b.args, strict=True)]
        # These two come almost free beside each other, so sharing one alone would gain nothing.
        ops = _EXPONENTIALS if a.op in _EXPONENTIALS else [a.op]
        new_yes = substitute(yes, {call(op, *a.args): call(op, *args) for op in ops})
        new_no = substitute(no, {call(op, *b.args): call(op, *args) for op in ops})
        if usual_cost(new_yes, new_no, *anyway) < usual_cost(yes, no, *anyway):
            yes, no = new_yes, new_no
    return select(condition, yes, no)


def _next_pair(
    yes: Expr, no: Expr, context: tuple[Expr, ...], tried: list[tuple[Expr, Expr]]
) -> tuple[Expr, Expr] | None:
    left, right, anyway = usual_steps([yes]), usual_steps([no]), set(usual_steps(context))
    common = anyway | (set(left) & set(right))
    for a in left:
        if a not in common and step_cost(a) >= _WORTH_SHARING and a.op != "polygamma":
            for b in right:
                if b.op == a.op and b not in common and (a, b) not in tried:
                    return a, b
    return None


def _choose(condition: Expr, a: Expr, b: Expr) -> Expr:
    if condition.op in ("lt", "le") and condition.args[1] is ZERO:
        x = condition.args[0]
        if {a, b} == {x, -x}:
            return -abs(x) if a is x else abs(x)
        if (
            a.op == b.op == "mul"
            and a.args[1] is b.args[1] is x
            and _opposite(a.args[0], b.args[0])
        ):
            return b.args[0] * abs(x)
    return select(condition, a, b)


def _opposite(a: Expr, b: Expr) -> bool:
    value = constant(a)
    return value is not None and constant(b) == -value
