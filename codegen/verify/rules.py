"""Stop at a derivative that is wrong. Lost digits get a warning; this gets an error."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
from gen_ops.accuracy.reference import Reference, Status, Truth
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.balls import ball, precision
from gen_ops.symbolic.expr import COMPARISONS, ZERO, Expr, call, postorder, value_only, variable
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.primitives import PRIMITIVES

from ..errors import WrongDerivative
from ..graph.machine import unmarked
from ..program import partial_label
from .ball_program import BallProgram
from .evidence import Batch

_POINTS = 12
_BITS, _MOST_BITS = 512, 16384  # with too few, a branch between close sides looks like a tie
_AGREEMENT = 2.0**-40  # of the measure's scale; both sides are far more exact than this
_UNEXPLAINED = 2.0**20  # times the error that rounding could cause
_BRANCHES = (*COMPARISONS, "min", "max", "sign")
_ARGUMENTS = ((0.375, 1.25), (-0.625, 0.75), (1.625, -2.0), (2.25, 0.875))


def check_primitives(roots: Iterable[Expr]) -> None:
    """Hold the slopes of each primitive under `roots` to differences of its value."""
    for name in dict.fromkeys(node.op for node in postorder(roots) if node.op in PRIMITIVES):
        fixed = [1] * (name == "polygamma")
        inputs = ("x", "y")[: PRIMITIVES[name].arity - len(fixed)]
        formula = call(name, *fixed, *map(variable, inputs))
        rules = enumerate(PRIMITIVES[name].slopes[len(fixed) :])
        slopes: dict[Wrt, Expr] = {(i,): rule(*formula.args) for i, rule in rules}
        rows = [row[: len(inputs)] for row in _ARGUMENTS]
        _compare(Subject(formula, inputs, (), {}, {}, 1), slopes, rows, f"{name}'s ")


def check_partials(subject: Subject, plain: Mapping[Wrt, Expr]) -> None:
    """Hold the plain partials to differences of the formula, which know no rule."""
    check_primitives(plain.values())
    sampler = Sampler(subject, "float32", "rules")
    _compare(subject, plain, [sampler.ordinary() for _ in range(_POINTS)])


def check_form(batch: Batch, form: Expr, wrt: Wrt) -> None:
    """Refuse a form that is off, at an ordinary point, by far more than its roundings explain."""
    truth, (value, error, _) = batch.expected(wrt), batch.simulator.outcome(form)
    with np.errstate(all="ignore"):
        wrong = np.abs(value - truth.exact) > _UNEXPLAINED * (error + truth.tolerance)
    wrong &= batch.usual & ~batch.chaotic & np.isfinite(value) & (truth.status == Status.KNOWN)
    for test in (node for node in postorder([form]) if node.op in _BRANCHES):
        a, b = map(batch.simulator.outcome, (*test.args, ZERO)[:2])
        with np.errstate(all="ignore"):  # rounding may have decided this branch
            wrong &= ~(np.abs(a.value - b.value) <= _UNEXPLAINED**0.25 * (a.error + b.error))
    for i in np.flatnonzero(wrong & np.isfinite(truth.exact)).tolist():
        # The estimate leaves out some roundings, as an angle's. Exact arithmetic has none.
        with precision(_BITS):
            program = BallProgram([unmarked(form)], batch.subject.names)
            [unrounded] = program(list(map(ball, batch.rows[i])))
            if abs(unrounded - truth.exact[i]) > abs(value[i] - truth.exact[i]) / 2:
                raise _wrong(batch.subject, wrt, batch.rows[i], value[i], truth.exact[i])


def _compare(subject: Subject, plain: Mapping[Wrt, Expr], rows: list[Row], whose: str = "") -> None:
    reference = Reference(subject)
    program = BallProgram(list(map(value_only, plain.values())), subject.names)

    def fault(row: Row, truth: Truth, bits: int) -> WrongDerivative | None:
        with precision(bits):
            for wrt, got in zip(plain, program(list(map(ball, row))), strict=True):
                exact = None if truth.awkward else truth.known.get(wrt)
                if exact and abs(got - exact.value) > _AGREEMENT * exact.scale + 2.0**-900:
                    return _wrong(subject, wrt, row, float(got), float(exact.value), whose)
        return None

    for row in rows:
        truth = reference(row)
        if fault(row, truth, _BITS) and (confirmed := fault(row, truth, _MOST_BITS)):
            raise confirmed


def _wrong(
    subject: Subject, wrt: Wrt, row: Row, got: float, exact: float, whose: str = ""
) -> WrongDerivative:
    point = ", ".join(f"{name} = {x:.9g}" for name, x in zip(subject.names, row, strict=True))
    return WrongDerivative(
        f"{whose}{partial_label(subject.inputs, wrt)} is wrong: at {point} it is {got:.9g}, but "
        f"the formula gives {exact:.9g}. This is a fault in gen-ops, so nothing was written"
    )
