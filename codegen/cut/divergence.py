"""A quotient beside its own logarithm, as in the divergence between two Gaussians.

In `(exp(a) + d**2)/exp(b) - a + b - 1` the terms cancel where `a` is near `b`. With the quotient
written as `exp(a - b)`, they meet inside one atom.
"""

from __future__ import annotations

import itertools
import math
from fractions import Fraction

from gen_ops.symbolic.expr import ONE, Expr, call, fold, number, rebuild, spine
from gen_ops.symbolic.primitives import exp, log
from gen_ops.symbolic.ranges import value_range

from ..graph.entries import addends
from ..graph.polynomial import Monomial, Polynomial, expand, factored
from .symbols import Symbols, whole_power


def by_quotient(formula: Expr, symbols: Symbols) -> Expr:
    """`formula`, with its first such quotient and that logarithm written in one gap or ratio."""

    def is_harmless(node: Expr) -> bool:
        """To multiply out: a sum whose terms cannot cancel, any sum times a constant, or the
        `y*(log(y) - f)` of a deviance."""
        if node.op in ("add", "sub") or not all(arg.variables for arg in node.args):
            return True
        if node.op == "mul" and node.args[0].name and node.args[1].op == "sub":
            return any(
                side.op == "log" and side.args == node.args[:1] for side in node.args[1].args
            )
        factors = spine(node.args, "mul", "div", "neg")
        terms = [term for x in factors if x.op in ("add", "sub") for term in addends(x)]
        return all(t.op != "sub" and value_range(t, symbols.domains)[0] >= 0 for t in terms)

    typed = expand(formula, is_harmless)
    total = sum((_with_logs_opened(m, symbols) * _of(w) for m, w in typed.terms), Polynomial())
    weights = [total.slope(x) for x in total.atoms() if x.op == "log"]
    weights = [Polynomial.product(w.terms[0][0]) for w in weights if len(w.terms) == 1]
    for monomial, weight in total.terms:
        # In a deviance, `exp(f)` is a quotient only over the weight `y` of its logarithm.
        over = ((Polynomial.product(monomial) * w**-1).terms[0][0] for w in weights)
        for pair in (*itertools.combinations(monomial, 2), *(m for m in over if len(m) == 2)):
            line = sum((_logarithm(x, symbols) * _of(k) for x, k in pair), Polynomial())
            if not (parts := _gap(line)):
                continue
            gap, named, quotient = parts
            rest = Polynomial.product(monomial) * Polynomial.product(pair) ** -1
            share = total.share_of(rest * gap)
            left = total - rest * gap * _of(share) - Polynomial(((monomial, weight),))
            if share and {*left.atoms()} <= {*typed.atoms()}:
                joined = Polynomial.of(named) * _of(share) + Polynomial.of(quotient) * _of(weight)
                return (left + rest * joined).expr()
    return formula


def with_log_ratios(formula: Expr, symbols: Symbols) -> Expr:
    """`log(a) - log(b)` as `log(a/b)`, which is a function of one value, and does not cancel."""

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if node.op not in ("add", "sub"):
            return node
        terms = expand(node, lambda n: n.op in ("add", "sub")).terms
        total = sum((factored(Polynomial((term,)).expr()) for term in terms), Polynomial())
        logs = [x for x in total.atoms() if x.op in ("log", "log2", "log10") and x.variables]
        for a, b in itertools.permutations(logs, 2):
            weight, (x,), (y,) = total.slope(a), a.args, b.args
            is_first = weight.terms[0][1] > 0 and a.op == b.op and a not in weight.atoms()
            if is_first and not weight + total.slope(b) and len(symbols.homes(a - b)) > 1:
                rest = total - weight * (Polynomial.of(a) - Polynomial.of(b))
                return (rest + weight * Polynomial.of(call(a.op, x / y))).expr()
        return node

    return fold(formula, visit)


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
