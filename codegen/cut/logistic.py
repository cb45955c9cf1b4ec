"""Logistic functions and exponentials whose difference or share is a function of one gap."""

from __future__ import annotations

from gen_ops.symbolic.expr import ONE, Expr, all_of, call, fold, postorder, rebuild, substitute
from gen_ops.symbolic.primitives import exp, log, sigmoid

from .differences import Regime, gap
from .symbols import Symbols, whole_power


def by_gaps(formula: Expr, symbols: Symbols) -> tuple[Expr, list[Regime]]:
    """`formula` with each such pair as a product, and the regimes that have a better form."""
    central: dict[Expr, tuple[Expr, Expr]] = {}  # for a logarithm: where its slopes cancel, and it
    logs: dict[Expr, Expr] = {}  # of each product that was made

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if len(symbols.homes(node)) < 2:
            return node
        match node.op, node.args:
            case "sub", (p, q) if (a := _log_odds(p)) and (b := _log_odds(q)):
                either = sigmoid(a) * sigmoid(-b) + sigmoid(-a) * sigmoid(b)
                product = call("tanh", gap(b, a) / 2) * either
                logs[product] = log(_band(a, b)) + log(sigmoid(a)) + log(sigmoid(-b))
                even = log(call("cosh", a / 2)) + log(call("cosh", b / 2))
                central[logs[product]] = (
                    all_of(call("lt", abs(x), 1) for x in (a, b)),
                    log(call("sinh", gap(b, a) / 2) / 2) - even,
                )
                return product
            case "log", (product,) if product in logs:
                return logs[product]
            case "log", (band,) if band.op == "sub" and {x.op for x in band.args} == {"exp"}:
                [a], [b] = (x.args for x in band.args)
                return a + log(_band(a, b))
            case "div", (part, total) if total.op == "add" and part in total.args:
                return _share(part, total.args[total.args[0] is part], symbols) or node
        return node

    whole = fold(formula, visit)
    used = [node for node in postorder([whole]) if node in central]
    return whole, [Regime(central[x][0], substitute(whole, {x: central[x][1]})) for x in used[:1]]


def _band(a: Expr, b: Expr) -> Expr:
    """`1 - exp(b - a)`, with its sign right however close they are."""
    return -call("expm1", -gap(b, a))


def _log_odds(p: Expr) -> Expr | None:
    """The argument of `p`, if that is a logistic function."""
    if p.op == "sigmoid":
        return p.args[0]
    if p.op != "div" or p.args[1].op != "add" or ONE not in p.args[1].args:
        return None
    above, terms = p.args[0], p.args[1].args
    power = terms[terms[0] is ONE]
    if power.op != "exp" or above not in terms:
        return None
    return -power.args[0] if above is ONE else power.args[0]


def _share(part: Expr, other: Expr, symbols: Symbols) -> Expr | None:
    """`part/(part + other)`, for two exponentials or like powers of positive numbers."""
    if part.op == other.op == "exp":
        return 1 / (1 + exp(gap(*part.args, *other.args)))
    if part.op == other.op == "pow" and not whole_power(part):
        (a, n), (b, m) = part.args, other.args
        if n is m and symbols.is_positive(a) and symbols.is_positive(b):
            return 1 / (1 + exp(n * log(b / a)))
    return None
