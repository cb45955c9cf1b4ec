"""A factor that leaves the range in its tail, as `ndtr(z)` does in a mixture's likelihood.

Under the logarithm of a sum, or in a divisor, that still matters. So the factor is written as
the exponential of its own stabilised logarithm, which the row then shifts like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.balls import Ball, ball, precision
from gen_ops.symbolic.domain import FiniteSet
from gen_ops.symbolic.expr import (
    INF,
    ONE,
    TRUE,
    Expr,
    all_of,
    any_of,
    call,
    postorder,
    select,
    spine,
)
from gen_ops.symbolic.primitives import exp
from gen_ops.symbolic.rows import is_rowwise

from ..graph.exponentials import unfloored
from ..graph.machine import RARELY
from ..verify.ball_program import BallProgram
from .in_sight import FACTORS, GROWING, ORDINARY, growing_factors, soars
from .weighted_logs import EXACT

_MODEST = 2**30  # a size whose cube, as in the third derivative of a logarithm, is a float32
_FAR = 4  # an argument of a call; with none so large, a small factor is beside a root of its own
_PROBES = (0, 1, -1, 8, -8, 40, -40, 100, -100)
_PAST_A_POWER = 2**40  # the size that a tail reaches there, and a low power does not


def exposed(roots: Sequence[Expr], params: Collection[str]) -> set[Expr]:
    """The factors whose underflow would show: through a logarithm, a root or a divisor of their
    sum, or beside an exponential of their own variable."""
    steps = unfloored(roots, params, (*FACTORS, "row_sum"))
    sums = [node for node in steps if node.op == "row_sum"]
    found = set(steps).intersection(spine(sums, *FACTORS, "row_sum"))
    for node in postorder(roots):
        if node.op in ("mul", "div") and not is_rowwise([node]):
            for a, b in (node.args, node.args[::-1]):
                divides = node.op == "div" and b is node.args[1] and growing_factors(a)
                if a.variables & b.variables and (divides or soars(a)):
                    found.update(spine([b], *FACTORS))
    return found


def beyond_a_shift(roots: Sequence[Expr]) -> set[Expr]:
    """Factors that a shift would leave to cancel or to overflow: a difference of two exponentials,
    a double exponential less 1, and a learned power in a product with an exponential."""
    found = set()
    for node in postorder(roots):
        if node.op == "sub" and not is_rowwise([node]):
            left, right = map(growing_factors, node.args)
            if (left and right) or any(growing_factors(n.args[0]) for n in left + right):
                found.add(node)
        elif node.op == "row_sum":
            factors = spine(node.args, "mul", "div", "neg")
            if any(factor.op in GROWING for factor in factors):
                found |= set(filter(_is_a_learned_power, factors))
    return found


def _is_a_learned_power(node: Expr) -> bool:
    is_power = node.op == "pow" and all(arg.variables for arg in node.args)
    return is_power and not growing_factors(node)


def carried(subject: Subject, stretch: Callable[[Expr, Expr], Expr]) -> Expr | None:
    """The formula, if it has a tail. `stretch(part, serves)` stabilises a part of it."""
    factor, values = subject.formula, _probed(subject)
    sizes = (x for line in values.values() for x in line)
    tails = [x for x in sizes if 0 < abs(x) * _PAST_A_POWER < 1 or abs(x) > _PAST_A_POWER]
    if not tails:
        return None
    sign = ONE if any(x > 0 for x in tails) else -ONE
    moved = [x for name in subject.inputs for x in values.get(name, ())]
    has_a_root = any(x >= 0 for x in moved) and any(x <= 0 for x in moved)
    is_far = _is_far(factor, factor) if has_a_root else TRUE
    log = stretch(call("log", sign * factor), is_far)
    far = select(call(RARELY, call("not", call("lt", abs(log), INF))), factor, sign * exp(log))
    if not has_a_root:
        return far
    # Beside a root, the derivatives of the logarithm would cancel.
    near = stretch(factor, call("not", is_far))
    return select(call(RARELY, _is_far(factor, near)), far, near)


def _probed(subject: Subject) -> dict[str, list[Ball]]:
    """The formula along each free variable."""
    program = BallProgram([subject.formula], subject.names)
    usual = {name: _ordinary(subject, name) for name in subject.names}

    def at(name: str, x: float) -> Ball:
        return program([ball(each) for each in (usual | {name: x}).values()])[0]

    with precision(1024):
        return {
            name: [at(name, x) for x in _PROBES if x in subject.domain(name)]
            for name in subject.free
        }


def _ordinary(subject: Subject, name: str) -> float:
    """Another value for each variable, so that the two ends of a band differ."""
    if name in subject.params:
        return subject.params[name]
    domain = subject.domain(name)
    if isinstance(domain, FiniteSet):
        return max(domain.values)
    return ORDINARY ** (1 + subject.names.index(name))


def _is_far(factor: Expr, value: Expr) -> Expr:
    """Whether `factor`, which comes to `value`, is in its tail."""
    calls = (n for n in postorder([factor]) if n.op not in EXACT | {"div"})
    is_modest = all_of([call("lt", ONE / _MODEST, abs(value)), call("lt", abs(value), _MODEST)])
    large = (call("le", _FAR, abs(n.args[-1])) for n in calls if n.args[-1].variables)
    return call("and", call("not", is_modest), any_of(large))
