"""The logarithm of a mixture, `log(p*A + (1 - p)*B)`, as in a zero-inflated likelihood."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from gen_ops.symbolic.expr import ONE, ZERO, Expr, call, postorder, substitute
from gen_ops.symbolic.primitives import log, sigmoid
from gen_ops.symbolic.ranges import value_range

from .differences import Regime
from .gaps import gap
from .logistic import log_odds
from .symbols import Symbols

_Factors = list[tuple[Expr, int]]  # each with its power, which is 1 or -1


class _Part(NamedTuple):
    """`sigmoid(odds) * exp(exponent)`."""

    odds: Expr
    exponent: Expr


def mixtures(formula: Expr, symbols: Symbols) -> list[Regime]:
    """The first such logarithm is that of one part, plus what the other adds."""
    totals = (n.args[0] for n in postorder([formula]) if n.op == "log" and n.args[0].op == "add")
    pairs = ((total, pair) for total in totals for pair in _parts(total, symbols))
    if not (first := next(pairs, None)):
        return []
    total, (a, b) = first
    are_alike = call("lt", abs(gap(a.exponent, b.exponent)), 1)  # then two softplus terms cancel
    close, apart = [], []
    for own, other in ((a, b), (b, a)):
        lead = gap(own.exponent, other.exponent)
        is_close = call("and", are_alike, call("le", other.odds, 0))
        close.append(
            (is_close, own.exponent + log(1 + sigmoid(other.odds) * (call("exp", lead) - 1)))
        )
        share = call("softplus", other.odds + lead) - call("softplus", other.odds)
        apart.append((call("le", other.odds + lead, 0), own.exponent + share))
    return [Regime(when, substitute(formula, {log(total): form})) for when, form in close + apart]


def _parts(total: Expr, symbols: Symbols) -> Iterator[tuple[_Part, _Part]]:
    left, right = map(_factors, total.args)
    for p, q in itertools.product(*([x for x, k in side if k > 0] for side in (left, right))):
        if not (odds := _odds(p, q, symbols)):
            continue
        rests = ([pair for pair in side if pair != (x, 1)] for side, x in ((left, p), (right, q)))
        a, b = (_logarithm(rest, symbols) for rest in rests)
        if (
            a
            and b
            and len(symbols.homes(total)) > 1
            and odds.variables.isdisjoint((a - b).variables)
        ):
            yield _Part(odds, a), _Part(-odds, b)


def _factors(node: Expr, power: int = 1) -> _Factors:
    if node.op not in ("mul", "div") or log_odds(node):
        return [(node, power)]
    a, b = node.args
    return _factors(a, power) + _factors(b, power if node.op == "mul" else -power)


def _odds(p: Expr, q: Expr, symbols: Symbols) -> Expr | None:
    """The log-odds of the weight `p`, if `q` is `1 - p`."""
    if p is 1 - q and q.variables:
        return -odds if (odds := _odds(q, p, symbols)) else None
    odds = log_odds(p)
    return odds if odds and (q is 1 - p or log_odds(q) is -odds) else None


def _logarithm(factors: _Factors, symbols: Symbols) -> Expr | None:
    """Of a product, unless a factor could be negative."""
    total = ZERO
    for factor, power in factors:
        base, exponent = factor.args if factor.op == "pow" else (factor, ONE)
        if value_range(base, symbols.domains)[0] < 0:
            return None
        term = exponent * (base.args[0] if base.op == "exp" else ZERO if base is ONE else log(base))
        total = total + term if power > 0 else total - term
    return total
