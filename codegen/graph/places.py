"""A row-wise formula written out for a short row, on which it is an elementwise one."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.domain import FiniteSet
from gen_ops.symbolic.expr import ZERO, Expr, call, fold, number, rebuild, select, variable
from gen_ops.symbolic.rows import LENGTH, mark


@dataclass(frozen=True)
class ShortRow:
    """It has a few places, each with its own value of a variable, as `x[0]` is."""

    copies: Sequence[int]  # how often each value stands in the row
    shared: Collection[str]  # the variables that are one number a row
    labels: Collection[str] = ()  # those among them that name a place

    def at(self, name: str, place: int) -> str:
        return name if name in self.shared else f"{name}[{place}]"

    def subject(self, whole: Subject) -> Subject:
        """With a variable for each place, and the formula at the first."""
        places = range(len(self.copies))

        def spread(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(dict.fromkeys(self.at(name, i) for name in names for i in places))

        domains = {self.at(n, i): whole.domain(n) for n in whole.names for i in places}
        # A label among copies would leave their gradients to cancel in a sum of them.
        singles = FiniteSet(tuple(i for i in places if self.copies[i] == 1))
        return replace(
            whole,
            formula=self(whole.formula)[0],
            inputs=spread(whole.inputs),
            data=spread(whole.data),
            domains=domains | dict.fromkeys(self.labels, singles),
        )

    def __call__(self, root: Expr) -> list[Expr]:
        """`root` at the first copy of each value."""
        places = range(len(self.copies))
        known = {mark(n): [_is_at(variable(n), i) for i in places] for n in self.labels}
        known[LENGTH] = [number(sum(self.copies))] * len(places)
        return fold(root, lambda node, args: [self._step(node, args, i) for i in places], known)

    def _step(self, node: Expr, args: list[list[Expr]], place: int) -> Expr:
        match node.op, args:
            case "variable", _:
                return variable(self.at(node.name, place))
            case "row_sum", [terms]:
                return sum((k * term for k, term in zip(self.copies, terms, strict=True)), ZERO)
            case "row_max" | "row_peak", [terms]:
                return functools.reduce(functools.partial(call, "max"), terms)
            case "pick", [[*terms, picked], [label, *_]]:
                for i, term in reversed(list(enumerate(terms))):
                    picked = select(call("eq", label, i), term, picked)
                return picked
            case "one_hot", [[label, *_]]:
                return _is_at(label, place)
        return rebuild(node, [arg[place] for arg in args])


def _is_at(label: Expr, place: int) -> Expr:
    return select(call("eq", label, place), 1, 0)
