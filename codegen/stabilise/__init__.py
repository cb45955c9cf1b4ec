"""Choose, for each partial and dtype, the form that is computed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from gen_ops.symbolic.caveat import Caveat
from gen_ops.symbolic.expr import Expr
from gen_ops.symbolic.validity import not_real

from ..conventions import with_nan
from ..machine import to_machine
from ..program import ByDtype, Piece, Wrt
from ..spec import OpSpec


@dataclass(frozen=True)
class Stabilised:
    forms: Mapping[Wrt, ByDtype[Expr]]
    pieces: Mapping[Wrt, ByDtype[tuple[Piece, ...]]]
    caveats: tuple[Caveat, ...]
    probes: ByDtype[tuple[tuple[float, ...], ...]]


def stabilise(spec: OpSpec, formula: Expr, plain: Mapping[Wrt, Expr]) -> Stabilised:
    undefined = not_real(formula, {})
    forms = {wrt: with_nan(to_machine(e), spec, formula, undefined) for wrt, e in plain.items()}
    no_pieces: ByDtype[tuple[Piece, ...]] = ByDtype((), ())
    both = {wrt: ByDtype(form, form) for wrt, form in forms.items()}
    return Stabilised(both, dict.fromkeys(plain, no_pieces), (), ByDtype((), ()))
