"""Each atom as a formula of its own, under standard names, so that ops share its search."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TypeAlias

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.domain import Domain
from gen_ops.symbolic.expr import Expr, call, substitute, variable
from gen_ops.symbolic.text import to_text

from ..graph.machine import ATOM, EXACT
from ..program import Atom, Dtype
from ..stabilise import Stabilised
from .logistic import in_logistic_terms
from .roots import near_roots

Stabiliser: TypeAlias = Callable[[Subject], Stabilised]


class Atoms:
    def __init__(self, subject: Subject, stabiliser: Stabiliser) -> None:
        self._subject, self.stabiliser = subject, functools.cache(stabiliser)
        self._numbers: dict[Expr, int] = {}
        self._families: dict[Expr, tuple[Expr, int]] = {}

    def relate(self, root: Expr, slopes: Mapping[Expr, Expr]) -> None:
        """Search `root` together with its derivatives, as an op with that formula would be."""
        member = root
        for order in range(self._subject.order + 1):
            self._families.setdefault(member, (root, order))
            member = slopes.get(member, root)

    def applied(
        self, atom: Expr, home: str, argument: Expr, domains: Mapping[str, Domain], dtype: Dtype
    ) -> tuple[Expr, Atom]:
        """The stabilised form of `atom` with `argument` for its variable, and the same in words."""
        subject, (root, order) = self._subject, self._families.get(atom, (atom, 0))
        fixed = [name for name in subject.names if name in root.variables and name != home]
        names = {home: "x"} | {name: f"p{i}" for i, name in enumerate(fixed)}
        renamed = {variable(old): variable(new) for old, new in names.items()}
        own = Subject(
            in_logistic_terms(substitute(root, renamed)),
            inputs=("x",),
            data=tuple(names[name] for name in fixed if name in subject.data),
            params={names[name]: subject.params[name] for name in fixed if name in subject.params},
            domains={new: domains[old] for old, new in names.items()},
            order=subject.order
            * (atom in self._families and home not in (*subject.data, *subject.params)),
            in_row=subject.in_row and bool(fixed),
        )
        stable, wrt, marked = self.stabiliser(own), (0,) * order, call(EXACT, argument)
        operands = {new: old for old, new in renamed.items()}
        form = substitute(stable.forms[wrt][dtype], operands | {variable("x"): marked})
        number = self._numbers.setdefault(atom, len(self._numbers) + 1)
        text = substitute(atom, renamed)
        words = Atom(
            f"g{number}({', '.join(names.values())})",
            to_text(text, one_line=True),
            stable.pieces[wrt][dtype],
        )
        form = call(ATOM, form, marked)
        if home not in subject.names and not argument.variables.isdisjoint(subject.data):
            form = near_roots(form, text, argument, subject.inputs, dtype)
        return form, words
