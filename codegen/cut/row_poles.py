"""Find a pole that cancels only across a reduction, as in `log(mean(exp(g*x)))/g` at `g = 0`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gen_ops.accuracy.reference import Reference, Status
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.expr import Expr, postorder
from gen_ops.symbolic.rows import is_rowwise, labels_of
from gen_ops.symbolic.text import to_text

from ..graph.machine import to_machine
from ..graph.places import ShortRow
from ..verify.simulate import Simulator
from .removable import at_the_pole, candidates, unremarkable

_BESIDE = 2.0**-40
_ROUNDING = 2.0**-48  # of an argument, which no form can undo, as in `cos(x/l)` at a small `l`


def pole_caveats(whole: Subject, typed: Sequence[Expr], forms: Sequence[Expr]) -> tuple[str, ...]:
    """`forms` compute the `typed` results."""
    pairs = zip(typed, forms, strict=True) if not labels_of(typed) else ()
    places = (
        place for each, form in pairs for place in _missed(replace(whole, formula=each), form)
    )
    return tuple(
        f"value and partials: loses digits near {place}, and is wrong there; to exclude it, "
        "declare a domain that stops short of it"
        for place in dict.fromkeys(places)
    )


def _missed(subject: Subject, form: Expr) -> Iterator[str]:
    """Each place at which a row of two entries has a limit that `form` does not give."""
    below = (node.args[1] for node in postorder([subject.formula]) if node.op == "div")
    divisors = [to_machine(x) for x in below if x.variables and not is_rowwise([x])]
    for moving, centre in dict.fromkeys(candidates(subject) if divisors else ()):
        row = ShortRow((1, 1), {*subject.params, moving.name, centre.name})
        point = at_the_pole(unremarkable(subject, 0), moving, centre)
        if all(_value(divisor, point) != 0 for divisor in divisors):
            continue
        # At an open end of its domain, only the digits beside that count, and an input's slope too.
        place, domain = point[moving.name], subject.domain(moving.name)
        if is_beside := place not in domain:
            point[moving.name] += _BESIDE if place + _BESIDE in domain else -_BESIDE
        pairs = reversed(list(enumerate([point, unremarkable(subject, 1)])))
        point = {row.at(name, i): x for i, entry in pairs for name, x in entry.items()}
        both = [(row(subject.formula)[0], row(form)[0])]
        if is_beside and moving.name in subject.inputs:
            both += [
                (differentiate(a, moving.name), differentiate(b, moving.name)) for a, b in both
            ]
        if any(_is_wrong(typed, computed, point) for typed, computed in both):
            yield f"{moving.name} = {to_text(centre)}"


def _is_wrong(typed: Expr, form: Expr, point: dict[str, float]) -> bool:
    limit = Reference(Subject(typed, (*point,), (), {}, {}, 0))(tuple(point.values()))
    if limit.status[()] != Status.KNOWN:
        return False
    exact, room = float(limit.known[()].value), _ROUNDING * float(limit.known[()].scale)
    got = _value(to_machine(form), point)
    return math.isfinite(exact) and not math.isclose(got, exact, abs_tol=1e-9 + room)


def _value(form: Expr, point: dict[str, float]) -> float:
    return float(Simulator(list(point), [tuple(point.values())], "float64").value(form)[0])
