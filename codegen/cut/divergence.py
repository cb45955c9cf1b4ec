"""A quotient beside its own logarithm, as in the divergence between two Gaussians.

In `(exp(a) + d**2)/exp(b) - a + b - 1` the terms cancel where `a` is near `b`. With the quotient
written as `exp(a - b)`, they meet inside one atom.
"""

from __future__ import annotations

import itertools
import math
from fractions import Fraction

from gen_ops.symbolic.expr import ONE, Expr, number, spine
from gen_ops.symbolic.primitives import exp, log
from gen_ops.symbolic.ranges import value_range

from ..graph.entries import addends
from ..graph.polynomial import Monomial, Polynomial, expand
from .symbols import Symbols, whole_power


def by_quotient(formula: Expr, symbols: Symbols) -> Expr:
    """`formula`, with its first such quotient and that logarithm written in one gap or ratio."""

    def is_harmless(node: Expr) -> bool:
        """To multiply out: a sum whose terms cannot cancel, or any sum times a constant."""
        if node.op in ("add", "sub") or not all(arg.variables for arg in node.args):
            return True
        factors = spine(node.args, "mul", "div", "neg")
        terms = [term for x in factors if x.op in ("add", "sub") for term in addends(x)]
        return all(t.op != "sub" and value_range(t, symbols.domains)[0] >= 0 for t in terms)

    typed = expand(formula, is_harmless)
    total = sum((_with_logs_opened(m, symbols) * _of(w) for m, w in typed.terms), Polynomial())
    for monomial, weight in total.terms:
        for pair in itertools.combinations(monomial, 2):
            line = sum((_logarithm(x, symbols) * _of(k) for x, k in pair), Polynomial())
            if not (parts := _gap(line)):
                continue
            (gap, named, quotient), rest = parts, Polynomial.product(set(monomial) - set(pair))
            share = total.share_of(rest * gap)
            left = total - rest * gap * _of(share) - Polynomial(((monomial, weight),))
            if share and {*left.atoms()} <= {*typed.atoms()}:
                joined = Polynomial.of(named) * _of(share) + Polynomial.of(quotient) * _of(weight)
                return (left + rest * joined).expr()
    return formula


def _gap(line: Polynomial) -> tuple[Polynomial, Expr, Expr] | None:
    """For `k*(a - b)`: the gap `a - b`, the same as one step, and the exponential of `line`."""
    if len(line.terms) != 2:
        return None
    (second, opposite), (first, rate) = sorted(line.terms, key=lambda term: term[1])
    if opposite != -rate or not (first and second):
        return None
    a, b = (Polynomial.product(monomial).expr() for monomial in (first, second))
    gap = line * _of(1 / rate)
    if a.op == b.op == "log":
        ratio = a.args[0] / b.args[0]
        return gap, log(ratio), ratio ** number(rate)
    return gap, a - b, exp(number(rate) * (a - b))


def _with_logs_opened(monomial: Monomial, symbols: Symbols) -> Polynomial:
    factors = (
        _logarithm(x.args[0], symbols) if x.op == "log" and k == 1 else Polynomial.of(x, k)
        for x, k in monomial
    )
    return math.prod(factors, start=Polynomial.of(ONE))


def _logarithm(node: Expr, symbols: Symbols) -> Polynomial:
    """As a sum over the positive factors of `node`."""
    if node.op == "exp":
        return expand(node.args[0])
    if node.op in ("mul", "div") and all(map(symbols.is_positive, node.args)):
        a, b = (_logarithm(arg, symbols) for arg in node.args)
        return a + b if node.op == "mul" else a - b
    if (power := whole_power(node)) and symbols.is_positive(node.args[0]):
        return _logarithm(node.args[0], symbols) * _of(power)
    return Polynomial.of(log(node))


def _of(weight: Fraction | float) -> Polynomial:
    return Polynomial.of(number(weight))
