"""What every form needs around it: NaN where the op is NaN, and the plain form off the domain."""

from __future__ import annotations

import functools
import math

import numpy as np
from gen_ops.accuracy.reference import Status
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.domain import Domain, FiniteSet
from gen_ops.symbolic.evaluate import nearest_float
from gen_ops.symbolic.expr import (
    COMPARISONS,
    CONDITIONS,
    FALSE,
    NAN,
    Expr,
    all_of,
    any_of,
    call,
    fold,
    number,
    postorder,
    select,
    variable,
)
from gen_ops.symbolic.validity import not_real, tested_for_nan

from ..graph.conditions import shortened
from ..graph.machine import RARELY, steps, to_machine
from ..verify.evidence import Batch
from ..verify.simulate import Simulator

_NAN, _TRUE, _FALSE, _UNKNOWN = range(4)
_TURNED = {"lt": "le", "le": "lt"}
_NOISY = 0.005  # of the points: too many to be just those beside the edge of the domain
_NOISY_FAR_OUT = 0.04  # the same over the whole range, as for sinh(x) - x below 1e-8


class Conventions:
    def __init__(self, subject: Subject, batch: Batch) -> None:
        self.subject = subject
        used = {
            name: subject.domain(name)
            for name in subject.names
            if name in subject.formula.variables
        }
        sets = {name: domain for name, domain in used.items() if isinstance(domain, FiniteSet)}
        self.off_set = off_set(subject)
        self.typed = to_machine(subject.formula)
        self._anywhere = to_machine(not_real(subject.formula, sets))
        sides = [side for name, d in used.items() if name not in sets for side in _outside(name, d)]
        ends = list(filter(self._undefined_beyond, sides))
        self.off_interval = any_of(side for side in sides if side not in ends)
        inside = any_of([*ends, to_machine(not_real(subject.formula, used))])
        self.undefined = min(self._anywhere, inside, key=_work)  # either serves inside the domain
        self.reliable = self._is_reliable(batch)
        if not (self.reliable or (batch.expected(()).status == Status.NOT_REAL).any()):
            self.undefined, self.reliable = any_of(ends), True  # it held through rounding alone

    def _is_reliable(self, batch: Batch) -> bool:
        """`undefined` runs as typed, where rounding can push a log's argument below 0."""
        real = batch.expected(()).status <= Status.UNKNOWN
        compared = (n.args for n in postorder([self.undefined]) if n.op in COMPARISONS)
        # Whether an exponent is whole matters only beside a negative base.
        gaps = (a - b for a, b in compared if a.op != "floor")
        floor = batch.simulator.tiny / batch.simulator.eps
        is_noise = any(
            (blurred & batch.usual).mean() > _NOISY
            or (blurred & (floor < error) & (error < math.inf)).mean() > _NOISY_FAR_OUT
            # Tails that underflow one after another leave their sum any sign on the way.
            or (gap.op in ("add", "sub") and (blurred & batch.moderate & (error < floor)).any())
            for gap in gaps
            for value, error, _ in [batch.simulator.outcome(gap)]
            for blurred in [real & (error > abs(value))]
        )
        is_pole = batch.awkward & np.isinf(batch.expected(()).exact)  # where NaN will do
        return not (is_noise or (batch.simulator.value(self.undefined) & real & ~is_pole).any())

    def _undefined_beyond(self, side: Expr) -> bool:
        """Whether the op is NaN anyway past this end of a domain, as log(1 + x) is below -1."""
        if self._anywhere.variables != side.variables:
            return False
        below = bool(side.args[0].variables)
        end = nearest_float(side.args[below])
        rows = [(end + (-1 if below else 1) * (1 + abs(end)) * 2.0**k,) for k in range(-40, 40)]
        return bool(Simulator(list(side.variables), rows, "float64").value(self._anywhere).all())

    def applied(self, form: Expr, plain: Expr | None, value: Expr) -> Expr:
        """`form` made safe. `plain` serves off the domain, if the result is to be used there.
        `value` is the form of the op's value."""
        undefined = self.undefined
        if form is self.typed and not any(node.op in CONDITIONS for node in postorder([form])):
            undefined = FALSE
        elif plain and undefined is not self._anywhere:
            plain = select(self._anywhere, NAN, plain)
        if plain and form is not plain and self.off_interval.variables:
            form = select(call(RARELY, self.off_interval), plain, form)
        if not self.reliable and undefined.variables:
            form = select(
                call(RARELY, undefined), select(call("ne", value, value), NAN, form), form
            )
            undefined = FALSE
        undefined = any_of([self.off_set, undefined])
        form = functools.reduce(_showing_nan, self.subject.names, form)
        swallowed = self._swallowed(select(undefined, NAN, form))
        return select(shortened(any_of([undefined, swallowed])), NAN, form)

    def _swallowed(self, form: Expr) -> Expr:
        """The condition that a variable is NaN and `form` might hide it."""
        names = [name for name in self.subject.names if not _passes_nan(form, name)]
        strict = set(self.subject.inputs) - tested_for_nan(self.subject.formula)
        inputs = [variable(name) for name in names if name in strict]
        # NaN in data counts only on the selected path, so that a formula can mask missing labels.
        others = [name for name in names if name not in strict]
        read = not_real(self.subject.formula, {}, others, check_domains=False)
        return any_of([*(call("ne", x, x) for x in inputs), to_machine(read)])


def _work(test: Expr) -> int:
    """Comparing the variables themselves costs next to nothing."""
    return sum(node.op not in CONDITIONS for node in steps([test]))


def off_set(subject: Subject) -> Expr:
    """The condition that a variable with a finite set is not in it."""
    used = ((n, subject.domain(n)) for n in subject.names if n in subject.formula.variables)
    return any_of(side for n, d in used if isinstance(d, FiniteSet) for side in _outside(n, d))


def _outside(name: str, domain: Domain) -> list[Expr]:
    """The ways in which a variable can be outside the closure of its domain."""
    x = variable(name)
    if isinstance(domain, FiniteSet):
        return [all_of(call("ne", x, number(value)) for value in domain.values)]
    sides = [(x, number(domain.low)), (number(domain.high), x)]
    return [call("lt", a, b) for a, b in sides if "number" in (a.op, b.op)]


def _showing_nan(form: Expr, name: str) -> Expr:
    """With a threshold of the variable turned round, if its NaN then needs no test of its own."""
    if form.op != "select" or form.args[0].op not in _TURNED or _passes_nan(form, name):
        return form
    x, (test, yes, no) = variable(name), form.args
    choices = [select(test, yes, _showing_nan(no, name))]
    if all(side in (x, abs(x)) or side.op == "number" for side in test.args):
        turned = call(_TURNED[test.op], *reversed(test.args))
        choices.append(select(turned, no, _showing_nan(yes, name)))
    return next((choice for choice in choices if _passes_nan(choice, name)), form)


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
