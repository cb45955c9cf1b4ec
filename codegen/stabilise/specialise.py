"""Shorter forms for a whole-number exponent that a param has by default, such as `gamma = 2`.

A stable form often spells `p**gamma` as `exp(gamma*log(p))`, and then no loop can multiply it out.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gen_ops.accuracy.subject import Row
from gen_ops.symbolic.expr import Expr, all_of, call, number, postorder, substitute, variable
from gen_ops.symbolic.naming import Wrt

from ..derive import derive
from ..graph.machine import usual_cost, usual_steps
from ..program import DTYPES, ByDtype
from ..spec import OpSpec
from . import Stabilised, stabilise

_WHOLE = (1, 2, 3, 4)
_MOST_PARTIALS = 6  # a second search would double the time of a large op
_WORTHWHILE = 0.9  # of the general forms' cost


class Special(NamedTuple):
    condition: Expr
    forms: Mapping[Wrt, ByDtype[Expr]]
    probes: ByDtype[tuple[Row, ...]]


def specialise(spec: OpSpec, formula: Expr, general: Stabilised) -> Special | None:
    """None unless the forms are cheaper, and accurate at every point tested."""
    exponents = _exponents(postorder([formula]))
    whole = {p.name: p.default for p in spec.params if p.name in exponents and p.default in _WHOLE}
    is_slow = len(general.forms) * len(spec.results) > _MOST_PARTIALS
    if not whole or is_slow or _exponents(usual_steps(_roots(general))):
        return None
    values = {variable(name): number(value or 0) for name, value in whole.items()}
    fixed = substitute(formula, values)
    plain = derive(fixed, [v.name for v in spec.inputs], spec.order)
    if plain.keys() != general.forms.keys():
        return None
    special = stabilise(spec, fixed, plain)
    if special.caveats or _cost(special) > _WORTHWHILE * _cost(general):
        return None

    def at_the_defaults(rows: Iterable[Row]) -> tuple[Row, ...]:
        names = [v.name for v in spec.variables]
        pairs = (zip(names, row, strict=True) for row in rows)
        return tuple(tuple(whole.get(name) or x for name, x in row) for row in pairs)

    probes = ByDtype(*(at_the_defaults(special.probes[dtype]) for dtype in DTYPES))
    return Special(all_of(call("eq", *pair) for pair in values.items()), special.flagged, probes)


def _exponents(nodes: Iterable[Expr]) -> set[str]:
    return {name for node in nodes if node.op == "pow" for name in node.args[1].variables}


def _roots(stable: Stabilised) -> list[Expr]:
    return [form[dtype] for form in stable.forms.values() for dtype in DTYPES]


def _cost(stable: Stabilised) -> int:
    return sum(map(usual_cost, _roots(stable)))
