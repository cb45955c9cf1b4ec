"""Find where an op with shapes still divides 0 by 0, though its formula has a limit."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from gen_ops.accuracy.reference import Reference, Status
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.expr import INF, ZERO, Expr, postorder
from gen_ops.symbolic.shapes import entries

from ..spec import OpSpec
from .simulate import Simulator

_LARGEST = float(np.finfo(np.float64).max)


def by_entry(spec: OpSpec) -> Subject:
    """With a variable for each entry, and no formula yet."""
    inputs, data = (tuple(n for v in vs for n in v.entries) for vs in (spec.inputs, spec.data))
    params = {param.name: param.default or 0.0 for param in spec.params}
    domains = {name: v.domain for v in spec.variables for name in v.entries}
    return Subject(ZERO, inputs, data, params, domains, 0)


def missed_limits(spec: OpSpec, forms: Sequence[Expr]) -> tuple[str, ...]:
    """`forms` compute the entries of the results."""
    subject = by_entry(spec)
    subject = replace(subject, inputs=subject.inputs + subject.data, data=())  # so that data move
    ordinary = Sampler(subject, "float32", "limits").ordinary()
    awkward = {
        place: tuple(point.values())
        for place, point in _awkward(spec, dict(zip(subject.names, ordinary, strict=True)))
        if all(x in subject.domain(name) for name, x in point.items())
    }
    if not awkward:
        return ()
    simulator = Simulator(subject.names, list(awkward.values()), "float64")
    missed: dict[str, None] = {}
    for formula, form in zip((e for r in spec.results for e in entries(r)), forms, strict=True):
        value, has_a_mask = simulator.value(form), INF in postorder([formula])
        for place in itertools.compress(
            awkward, np.isnan(value) | np.isinf(value) & (not has_a_mask)
        ):
            truth = Reference(replace(subject, formula=formula))(awkward[place])
            if truth.status[()] == Status.KNOWN and abs(truth.known[()].value) < _LARGEST:
                missed[place] = None
    where = ", or ".join(missed)
    return (f"value and partials: gives NaN for {where}, and loses digits near it",) * bool(missed)


def _awkward(spec: OpSpec, point: dict[str, float]) -> Iterator[tuple[str, dict[str, float]]]:
    """`point` with an argument or one of its entries 0, or with two arguments equal."""
    arrays = (*spec.inputs, *spec.data)
    for v in arrays:
        yield from ((f"{name} = 0", point | {name: 0.0}) for name in v.entries)
        yield f"{v.name} = 0", point | dict.fromkeys(v.entries, 0.0)
    for a, b in itertools.combinations(arrays, 2):
        if a.shape == b.shape:
            copied = zip(a.entries, map(point.__getitem__, b.entries), strict=True)
            yield f"{a.name} = {b.name}", point | dict(copied)
