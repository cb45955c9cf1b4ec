"""Derive the condition under which a step that left the range may have changed the result.

An underflow is off by at most the smallest float, and later factors magnify that. Intervals bound
most factors, and the others are multiplied up at run time. An overflow shows in the result, unless
a step such as a division hides it, so only the operands of those steps are tested. At a kink of the
formula, the least error may choose the other side.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Mapping
from decimal import ROUND_DOWN, ROUND_UP, Context
from typing import NamedTuple

import numpy as np
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.domain import Domain
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import (
    COMPARISONS,
    CONDITIONS,
    FALSE,
    ONE,
    ZERO,
    Expr,
    any_of,
    call,
    fold,
    number,
    postorder,
    select,
    substitute,
    variable,
)
from gen_ops.symbolic.incomplete_gamma import _INCOMPLETE
from gen_ops.symbolic.ranges import node_ranges

from ..graph.conditions import not_finite, shortened
from ..graph.machine import ATOM, EXACT, MARKS, RARELY, constant, steps, to_machine, unmarked

_X = variable("_x")
_MODEST = 4  # a factor no larger than this is not worth a step at run time
_INSIDE_AN_ATOM = 2.0**14  # what its own factors make of an underflow, as x*x does of exp(-x)
_DECAYING = {
    "div",
    "exp",
    "exp2",
    "pow",
    "erfc",
    "erfcx",
    "gamma",
    "polygamma",
    "atan2",
    *_INCOMPLETE,
}
_GROWING = {"add", "sub", "mul", "expm1", "sinh", "cosh", "hypot", "lgamma"} | _DECAYING
# These are as good at an infinity as at any number past the largest float.
_SATURATING = {"exp", "exp2", "expm1", "sinh", "cosh", "tanh", "erf", "erfc", "sign", "min", "max"}
_STEEP_AT_ZERO = {"sqrt", "cbrt", "pow", "log", "log2", "log10", "atan2", "mod"}
_STEEP_AT_ZERO |= {"gamma", "lgamma", "digamma", "polygamma", *_INCOMPLETE}
_JUMPS = {*COMPARISONS, "sign", "floor", "ceil"}
_KINKS = _JUMPS | {"abs", "min", "max"}
_WAVES, _SIGNS = {"sin", "cos", "tan"}, {"neg", "abs"}
_LARGEST_PHASE = 30_000  # half its last place in float32, squared, is a few roundings
_FACTORS = {"mul": 2, "div": 1, "pow": 1}  # how many operands can make the step exactly 0


class Overflow(enum.IntEnum):
    NEVER = 0
    TRUE = 1  # the exact value is too large as well
    FALSE = 2  # an infinity or NaN that may stand for anything


class Risk(NamedTuple):
    """Unless `lost`, underflow has cost at most `fixed * (1 + moving)` of the smallest floats."""

    fixed: float = 0
    moving: Expr = ZERO
    overflow: Overflow = Overflow.NEVER
    lost: Expr = FALSE


@functools.lru_cache(2000)
def unsafe(form: Expr, subject: Subject, dtype: str) -> Expr:
    """Where `form` must give way to the slow path."""
    if not subject.has_slow_path:
        return FALSE
    tests = [_Analysis(form, subject.domains, dtype).of_result(form)]
    # The form's own conditions choose between equals. Only those of the formula must be right.
    jumps = {node.variables for node in steps([form]) if node.op in _JUMPS}
    tests += [test for names, test in _kinks(subject, dtype) if any(map(names.issubset, jumps))]
    return shortened(any_of(tests), loosely=True)


@functools.lru_cache(64)
def _kinks(subject: Subject, dtype: str) -> list[tuple[frozenset[str], Expr]]:
    """The variables of each kink of the formula, and where its side is in doubt."""
    formula = to_machine(subject.formula)
    analysis = _Analysis(formula, subject.domains, dtype)
    # The steps of a sigmoid branch too, but between equals.
    typed = {to_machine(node) for node in postorder([subject.formula]) if node.op in _KINKS}
    kinks = (step for step in steps([formula]) if step.op in _KINKS and step in typed)
    return [(kink.variables, analysis.of_kink(kink)) for kink in kinks]


class _Analysis:
    def __init__(self, form: Expr, domains: Mapping[str, Domain], dtype: str) -> None:
        self._ranges, info = node_ranges(form, domains), np.finfo(dtype)
        self._eps, self._floor = float(info.eps), float(info.tiny) / float(info.eps)
        self._is_single = dtype == "float32"
        self._vast = _short(1 / math.sqrt(float(info.tiny)))
        self._risks: dict[Expr, Risk] = {}
        fold(form, self._visit, self._risks)

    def of_result(self, node: Expr) -> Expr:
        risk = self._risks[node]
        has_constant = not all(side.variables for side in node.args[1:])
        is_apart = node.op == "select" and (has_constant or node.args[0].op == RARELY)
        if is_apart and not self._tests_for_underflow(node):
            return self._by_branch(node.args[0], *map(self.of_result, node.args[1:]))
        # Each half of the measure's floor is worth 1/(2*eps) of the smallest floats.
        room = 0.5 / self._eps / (risk.fixed or 1)
        is_magnified = _reaches(risk.moving + (room < 2), room, self._floor / 2 / self._eps, node)
        return any_of(
            [risk.lost]
            + [not_finite(node)] * (risk.overflow == Overflow.FALSE)
            + [is_magnified] * (risk.moving is not ZERO or room < 2)
        )

    def of_kink(self, kink: Expr) -> Expr:
        """Where its sides may tie at an infinity, or a step in them has underflowed."""
        risks = [self._risks[side] for side in kink.args]
        tests = [not_finite(kink.args[0])] * (sum(bool(risk.overflow) for risk in risks) > 1)
        if _sum(risks).moving is ZERO and any(self._sizes(side)[0] for side in kink.args):
            return any_of(tests)
        for node in postorder(kink.args, lambda n: n.args if self._risks[n].fixed else ()):
            is_scaled = node.op in ("mul", "div") and not node.args[node.op == "div"].variables
            if self._risks[node].fixed and self._underflows(node) and not is_scaled:
                factors = dict.fromkeys(node.args[: _FACTORS.get(node.op, 0)])
                nonzero = (call("ne", x, 0) for x in factors if x.variables)  # 0 is ordinary data
                is_tiny = call("lt", abs(node), _short(self._floor * self._eps, ROUND_UP))
                tests.append(functools.reduce(functools.partial(call, "and"), nonzero, is_tiny))
        return any_of(tests)

    def _by_branch(self, condition: Expr, yes: Expr, no: Expr) -> Expr:
        sides = [call("and", condition, yes), call("and", call("not", condition), no)]
        return any_of([self._risks[condition].lost, *([yes] if yes is no else sides)])

    def _tests_for_underflow(self, choice: Expr) -> bool:
        """Whether it is `0 if t == 0 else ...`, where that 0 is as wrong as an underflow of `t`."""
        test, chosen, _ = choice.args
        is_at_zero = test.op == "eq" and test.args[1] is chosen is ZERO
        return is_at_zero and bool(self._risks[test.args[0]].fixed)

    def _sizes(self, node: Expr) -> tuple[float, float]:
        low, high = self._ranges[node] if node.variables else [constant(node) or 0] * 2
        return max(low, -high, 0), max(-low, high)

    def _times(self, risk: Risk, factor: Expr, power: int = 1) -> Risk:
        least, most = self._sizes(factor)
        bound = most if power > 0 else 1 / least if least else math.inf
        if not risk.fixed or bound <= _MODEST or (not factor.variables and bound < math.inf):
            return risk._replace(fixed=risk.fixed and risk.fixed * max(bound, 1))
        size = factor if self._ranges[factor][0] >= 0 and factor.op == "exp" else abs(factor)
        return risk._replace(moving=(1 + risk.moving) * (size if power > 0 else 1 / size))

    def _in_full(self, node: Expr, risk: Risk) -> Risk:
        """For a step that needs every digit of `node`, however small that is."""
        level = _short(risk.fixed * self._floor, ROUND_UP) * (1 + risk.moving)
        blurred = call("lt", abs(node), level)
        if risk.moving is not ZERO:
            blurred = _not_below(level, abs(node))
        return Risk(0, ZERO, risk.overflow, any_of([risk.lost, *[blurred] * bool(risk.fixed)]))

    def _while_slight(self, risk: Risk) -> Risk:
        """For a step that passes on a slight error in its argument, but may magnify a large one."""
        if risk.moving is ZERO:
            return risk
        is_large = _not_below(risk.moving, _short(self._eps / self._floor))
        return risk._replace(lost=any_of([risk.lost, is_large]))

    def _of_phase(self, phase: Expr, risk: Risk) -> Risk:
        """The square of a large phase's rounding error shows, and float64 has the bits for it."""
        is_rounded = phase.op != EXACT and any(n.op not in _SIGNS for n in steps([phase]) if n.args)
        if not (self._is_single and is_rounded and self._sizes(phase)[1] > _LARGEST_PHASE):
            return risk
        return risk._replace(lost=any_of([risk.lost, call("lt", _LARGEST_PHASE, abs(phase))]))

    def _visit(self, node: Expr, risks: list[Risk]) -> Risk:
        op, args = node.op, node.args
        if not (args and node.variables):
            return Risk()
        if op == ATOM and (body := substitute(args[0], {args[1]: _X})).variables == {_X.name}:
            overflow = Overflow(self._sizes(node.args[0])[1] == math.inf)
            risk = self._atom(body, args[1], risks[1])._replace(overflow=overflow)
            has_wave = any(step.op in _WAVES for step in postorder([body]))
            return self._of_phase(args[1].args[0], risk) if has_wave else risk
        if op == "eq" and any(abs(constant(arg) or 0) == math.inf for arg in args):
            return Risk()  # an infinite bound is ordinary data
        if op in MARKS or op in ("neg", "abs", "not"):
            return risks[0]
        if _is_a_residual(node):  # what underflows in it is far smaller in the value that it mends
            return Risk(lost=risks[0].lost)
        if op == "select":
            _, a, b = risks
            return Risk(
                max(a.fixed, b.fixed),
                b.moving
                if self._tests_for_underflow(node)
                else select(args[0], a.moving, b.moving),
                max(a.overflow, b.overflow),
                self._by_branch(args[0], a.lost, b.lost),
            )
        least, most = self._sizes(node)
        if op in ("add", "sub", "mul", "div"):
            total = _sum(self._arithmetic(node, *risks))
        else:
            harmless = Overflow.TRUE if op in _SATURATING or op in CONDITIONS else Overflow.NEVER
            risks = [_tested(a, r, harmless) for a, r in zip(args, risks, strict=True)]
            total = _sum(list(map(self._in_full, args, risks)) if op in _STEEP_AT_ZERO else risks)
        if op in CONDITIONS:
            return Risk(lost=total.lost)
        if op in _WAVES:
            total = self._of_phase(args[0], total)
        if op == "exp":
            total = self._while_slight(total)
        if total.moving is ZERO and (least > 0 or op in ("exp", "cos", "cosh", "erfc", "erfcx")):
            total = total._replace(fixed=0)
        own = Overflow(op in _GROWING and most == math.inf and not self._keeps_size(node))
        return total._replace(
            fixed=max(total.fixed, self._underflows(node)),
            overflow=max(own, total.overflow) if most == math.inf or op in _GROWING else own,
        )

    def _underflows(self, node: Expr) -> bool:
        shrinks = node.op == "mul" and all(self._sizes(arg)[0] < 1 for arg in node.args)
        return (shrinks or node.op in _DECAYING) and not self._sizes(node)[0]

    def _keeps_size(self, node: Expr) -> bool:
        """Whether `node` is finite wherever its operands are."""
        most = [self._sizes(arg)[1] for arg in node.args]
        if node.op == "div":
            return self._sizes(node.args[1])[0] >= 1
        return (
            min(most) <= 1 if node.op == "mul" else node.op in ("add", "sub") and min(most) < 2**64
        )

    def _arithmetic(self, node: Expr, a: Risk, b: Risk) -> list[Risk]:
        x, y = node.args
        if node.op == "div":
            b = self._in_full(y, _tested(y, b, Overflow.NEVER))
            return [_spoiled(self._times(a, y, -1), self._sizes(y)[1] > 1), b]
        if node.op == "mul" and x is y and a.moving is ZERO:
            return [a]
        if node.op == "mul":
            if a.moving is not ZERO and b.moving is not ZERO:  # each may hide the other's size
                is_vast = _not_below(_sum([a, b]).moving, self._vast)
                a = a._replace(lost=any_of([a.lost, is_vast]))
            return [
                _spoiled(risk if _is_horner(own, other) else self._times(risk, other), spoils)
                for risk, own, other in ((a, x, y), (b, y, x))
                for spoils in [self._sizes(other)[0] < 1]
            ]
        is_shift = not (x.variables and y.variables)
        if is_shift and a.moving is b.moving is ZERO:
            a, b = a._replace(fixed=0), b._replace(fixed=0)
        return [_spoiled(a, not is_shift), _spoiled(b, not is_shift)]

    def _atom(self, body: Expr, x: Expr, risk: Risk) -> Risk:
        """An atom of one variable is right over the whole range, to the measure's floor."""
        risk = self._while_slight(_tested(x, risk, Overflow.NEVER))
        if risk.fixed and _is_steep_at_zero(body):
            risk = self._in_full(x, risk)
        decays = any(node.op in _DECAYING for node in postorder([body]))
        fixed = max(_INSIDE_AN_ATOM if decays else 1, risk.fixed)
        return risk._replace(fixed=fixed)


@functools.lru_cache(256)
def _is_steep_at_zero(atom: Expr) -> bool:
    near, nearer = evaluate(unmarked(atom), {_X.name: np.array([2.0**-100, 2.0**-120])}).tolist()
    return not abs(near - nearer) <= 2.0**-80 + 2.0**-40 * abs(near)


def _sum(risks: list[Risk]) -> Risk:
    return Risk(
        max(risk.fixed for risk in risks),
        sum(dict.fromkeys(risk.moving for risk in risks), ZERO),
        max(risk.overflow for risk in risks),
        any_of(risk.lost for risk in risks),
    )


def _spoiled(risk: Risk, may_shrink: bool) -> Risk:
    return risk._replace(overflow=Overflow.FALSE) if risk.overflow and may_shrink else risk


def _tested(node: Expr, risk: Risk, harmless: Overflow) -> Risk:
    if risk.overflow <= harmless:
        return risk
    return risk._replace(overflow=Overflow.NEVER, lost=call("or", risk.lost, not_finite(node)))


def _not_below(size: Expr, limit: Expr) -> Expr:
    """True at NaN, which is what a product of factors is if one overflows and another is 0."""
    return call("not", call("lt", size, limit))


def _reaches(moving: Expr, room: float, small: float, result: Expr) -> Expr:
    """Whether `moving` is `room * (1 + abs(result)/small)` or more."""
    above, last = moving.args if moving.op == "mul" else (ONE, moving)
    if last.op == "div" and last.args[0] is ONE:
        # The divisor changes sides. That limit could overflow before a tiny one brought it back.
        size = (_short(small) + abs(result)) * last.args[1]
        return _not_below(above * _short(small / room, ROUND_UP), size)
    return _not_below(moving, _short(room) + _short(room / small) * abs(result))


def _is_a_residual(node: Expr) -> bool:
    """Whether `node` is a rounding error, or else 0 where that is not small."""
    return node.op == "select" and node.args[2] is ZERO and node.args[1].op == EXACT


def _is_horner(t: Expr, other: Expr) -> bool:
    """Whether `other` is `c + t*(...)`, which is near `c` wherever `t` underflows."""
    shifted = other.op in ("add", "sub") and not all(arg.variables for arg in other.args)
    return shifted and any(a is t or (a.op == "mul" and t in a.args) for a in other.args)


def _short(threshold: float, rounding: str = ROUND_DOWN) -> Expr:
    """To one digit, which is all that a reader of the generated code needs."""
    return number(float(Context(1, rounding).create_decimal(threshold)))
