"""Find a pole that cancels only across a reduction, as in `log(mean(exp(g*x)))/g` at `g = 0`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gen_ops.accuracy.reference import Reference, Status
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.expr import Expr, call, fold, number, postorder, rebuild, substitute, variable
from gen_ops.symbolic.rows import LENGTH, is_rowwise, labels_of
from gen_ops.symbolic.text import to_text

from ..graph.machine import to_machine
from ..verify.simulate import Simulator
from .removable import at_the_pole, candidates, unremarkable

_OF_TWO = {"row_sum": "add", "row_max": "max", "row_peak": "max"}
_BESIDE = 2.0**-40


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
        shared = {*subject.params, moving.name, centre.name}
        twins = {name: f"_second_{name}" for name in subject.names if name not in shared}
        point = at_the_pole(unremarkable(subject, 0), moving, centre)
        second = unremarkable(subject, 1)
        point |= {twin: second[name] for name, twin in twins.items()}
        if all(_value(divisor, point) != 0 for divisor in divisors):
            continue
        # A param never reaches an open end of its domain, so only the digits beside that count.
        place, domain = point[moving.name], subject.domain(moving.name)
        if moving.name in subject.params and place not in domain:
            point[moving.name] += _BESIDE if place + _BESIDE in domain else -_BESIDE
        row = tuple(point.values())
        limit = Reference(Subject(_of_two(subject.formula, twins), (*point,), (), {}, {}, 0))(row)
        exact = float(limit.known[()].value) if limit.status[()] == Status.KNOWN else math.inf
        got = _value(to_machine(_of_two(form, twins)), point)
        if math.isfinite(exact) and not math.isclose(got, exact, abs_tol=1e-9):
            yield f"{moving.name} = {to_text(centre)}"


def _value(form: Expr, point: dict[str, float]) -> float:
    return float(Simulator(list(point), [tuple(point.values())], "float64").value(form)[0])


def _of_two(root: Expr, twins: dict[str, str]) -> Expr:
    """The first entry of `root` in a row whose second has the variables `twins`."""
    swap = {variable(a): variable(b) for pair in twins.items() for a, b in (pair, pair[::-1])}

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op in _OF_TWO:
            return call(_OF_TWO[node.op], args[0], substitute(args[0], swap))
        return rebuild(node, args)

    return fold(root, visit, {LENGTH: number(2)})
