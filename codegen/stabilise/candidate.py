"""One way to compute a partial."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gen_ops.symbolic.expr import Expr

from ..machine import to_machine


@dataclass(frozen=True)
class Candidate:
    """`form` equals the partial wherever its `guards` hold; how accurately is for points to say."""

    form: Expr
    guards: tuple[Expr, ...] = ()
    features: tuple[Expr, ...] = ()  # numbers and conditions that may mark where it is accurate


def candidate(form: Expr, guards: Iterable[Expr] = (), features: Iterable[Expr] = ()) -> Candidate:
    def tidy(nodes: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple(node for node in dict.fromkeys(map(to_machine, nodes)) if node.variables)

    return Candidate(to_machine(form), tidy(guards), tidy(features))
