"""Data of 0 under a learned power, as a control's dose is in `dose**n`.

The power is 0 there for any positive `n`, and so are its slopes, though they hold `log(0)`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.balls import ball, smooth_value
from gen_ops.symbolic.expr import ZERO, Expr, all_of, call, fold, is_exact, postorder, variable
from gen_ops.symbolic.naming import Wrt

from ..graph.machine import RARELY, to_machine
from ..program import Dtype
from ..stabilise import Beside, Pole
from ..stabilise.witness import without_zeros
from .atoms import Atoms
from .piecewise import in_regime
from .removable import unremarkable


def zero_bases(subject: Subject, atoms: Atoms) -> Iterator[Pole]:
    powers = [n for n in postorder([subject.formula]) if n.op == "pow" and n.args[1].variables]
    for name in subject.data if is_exact(subject.formula) else ():
        data = variable(name)
        own = [n for n in powers if fold(n.args[0], without_zeros, {data: ZERO}) is ZERO]
        if not own or 0 not in subject.domain(name):
            continue
        rest = fold(subject.formula, without_zeros, dict.fromkeys([data, *own], ZERO))
        point = unremarkable(subject, 0) | {name: 0.0}
        if smooth_value(rest, {variable(x): ball(at) for x, at in point.items()}).is_finite():
            holds = all_of([call("eq", data, 0), *(call("lt", 0, n.args[1]) for n in own)])
            beside = functools.partial(_beside, subject, rest, atoms, holds)
            yield Pole(data, ZERO, tuple(point.values()), beside)


def _beside(
    subject: Subject, formula: Expr, atoms: Atoms, holds: Expr, wrt: Wrt, dtype: Dtype
) -> Beside:
    form, outline, *_ = next(in_regime(subject, formula, atoms)(wrt, dtype))
    return Beside(call(RARELY, to_machine(holds)), form, holds, outline)
