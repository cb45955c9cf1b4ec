"""What the factors of a cut formula are: each one's variable, and whether it needs a search."""

from __future__ import annotations

import math

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.domain import Domain, FiniteSet, Interval
from gen_ops.symbolic.expr import Expr, postorder

from ..graph.polynomial import Polynomial
from ..graph.signs import open_range

_PLAIN_CALLS = ("exp", "log", "sqrt")  # as accurate as their argument, or as its rounding allows


class Symbols:
    """A symbol is an expression in one free variable, its home, or in fixed variables alone."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.domains: dict[str, Domain] = {name: subject.domain(name) for name in subject.names}
        labels = (
            n for n in (*subject.data, *subject.params) if isinstance(self.domains[n], FiniteSet)
        )
        # An exponent stays inside its power, which a loop can multiply out where it is whole.
        # A bounded param is a weight, and the terms that it weighs cancel inside one atom.
        stays = (n for n in subject.params if subject.in_row or _is_bounded(self.domains[n]))
        self.fixed = frozenset([*labels, *stays, *subject.exponents])

    def homes(self, value: Expr | Polynomial) -> frozenset[str]:
        parts = [value] if isinstance(value, Expr) else value.atoms()
        return frozenset().union(*(part.variables for part in parts)) - self.fixed

    def is_plain(self, symbol: Expr) -> bool:
        """Whether `symbol` is accurate as it stands."""
        if symbol.op in _PLAIN_CALLS and self.homes(symbol):
            [argument] = symbol.args
            shifted = any(n.op in ("add", "sub") and self.homes(n) for n in postorder([argument]))
            return not shifted and self.is_polynomial(argument)
        return self.is_polynomial(symbol)

    def is_polynomial(self, symbol: Expr) -> bool:
        def allowed(node: Expr) -> bool:
            if node.op in ("div", "pow"):
                divisor = node.args[1].args[0] if whole_power(node.args[1]) else node.args[1]
                divides = node.op == "div" and (divisor.op == "variable" or not self.homes(divisor))
                return divides or (whole_power(node) or 0) > 0
            return node.op in ("variable", "add", "sub", "mul", "neg")

        return all(allowed(node) for node in postorder([symbol]) if self.homes(node))

    def is_positive(self, symbol: Expr) -> bool:
        return symbol.op == "exp" or open_range(symbol, self.domains)[0] > 0

    def may_vanish(self, symbol: Expr) -> bool:
        return not self.is_positive(symbol) and open_range(symbol, self.domains)[1] >= 0


def _is_bounded(domain: Domain) -> bool:
    return isinstance(domain, Interval) and domain.high - domain.low < math.inf


def whole_power(node: Expr) -> int | None:
    """The exponent, if `node` is a small whole power."""
    if node.op != "pow" or node.args[1].op != "number":
        return None
    exponent = node.args[1].value
    return int(exponent) if exponent.denominator == 1 and abs(exponent) <= 32 else None
