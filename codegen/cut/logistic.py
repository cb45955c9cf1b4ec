"""Logistic functions and exponentials whose sum, difference or share is a function of gaps."""

from __future__ import annotations

from gen_ops.symbolic.expr import (
    ONE,
    ZERO,
    Expr,
    all_of,
    call,
    fold,
    postorder,
    rebuild,
    substitute,
)
from gen_ops.symbolic.primitives import exp, log, sigmoid

from ..graph.entries import addends
from ..graph.inners import is_rational
from ..graph.limits import as_chord
from ..graph.machine import RARELY
from .differences import Regime
from .gaps import as_exponentials, band, gap, midpoint, negative_bases, step
from .symbols import Symbols, whole_power

_MOST_TERMS = 3  # of a sum of exponentials, since each has a regime


def by_gaps(formula: Expr, symbols: Symbols) -> tuple[Expr, list[Regime]]:
    """`formula` with each such pair as a product, and the regimes that have a better form."""
    central: dict[Expr, tuple[Expr, Expr]] = {}  # where a new form's slopes cancel, and another
    typed: dict[Expr, Expr] = {}  # of each difference of powers
    logs: dict[Expr, Expr] = {}  # of each product that was made

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if len(symbols.homes(node)) < 2:
            return node
        node = as_chord(node, list(node.args))
        match node.op, node.args:
            case "sub", (p, q) if (a := log_odds(p)) and (b := log_odds(q)):
                either = sigmoid(a) * sigmoid(-b) + sigmoid(-a) * sigmoid(b)
                product = call("tanh", gap(b, a) / 2) * either
                logs[product] = log(band(b, a)) + log(sigmoid(a)) + log(sigmoid(-b))
                even = log(call("cosh", a / 2)) + log(call("cosh", b / 2))
                central[logs[product]] = (
                    all_of(call("lt", abs(x), 1) for x in (a, b)),
                    log(call("sinh", gap(b, a) / 2) / 2) - even,
                )
                if (middle := midpoint(a, b)).size < a.size:  # a bin about its centre
                    top, is_near = call("tanh", gap(b, a) / 4), call("lt", abs(middle), 1)
                    fall = 1 + (call("sinh", middle / 2) / call("cosh", gap(b, a) / 4)) ** 2
                    central[product] = is_near, top / fall
                    central[logs[product]] = is_near, log(top) - log(fall)
                return product
            case "sub", (p, q) if p.op == q.op == "tan" and (turn := step(*q.args, *p.args)):
                return call("sin", turn) / (call("cos", *p.args) * call("cos", *q.args))
            case "log", (product,) if product in logs:
                return logs[product]
            case "log", (mass,) if powers := as_exponentials(typed.get(mass, mass)):
                return powers[1] + log(band(*powers))
            case "sub", _ if not central and (powers := _of_close_powers(node)):
                product = exp(powers[1]) * band(*powers)
                typed[product] = node
                central[product] = call("le", 1, abs(gap(*powers))), node
                return product
            case "div", (part, total) if total.op == "add" and part in total.args:
                return _share(part, total.args[total.args[0] is part], symbols) or node
        return node

    whole = fold(formula, visit)
    used = [node for node in postorder([whole]) if node in central]
    if used:
        condition, form = central[used[0]]
        found = [Regime(condition, substitute(whole, {used[0]: form}))]
    else:
        whole, found = _by_leader(whole, symbols)
    negative = negative_bases(formula, whole, symbols)
    return whole, [Regime(call(RARELY, negative), ZERO, formula)] * bool(negative.variables) + found


def _of_close_powers(difference: Expr) -> tuple[Expr, Expr] | None:
    """The exponents of `(t + d)**k - t**k`."""
    p, q = difference.args
    is_alike = p.op == q.op == "pow" and p.args[1] is q.args[1] and step(q.args[0], p.args[0])
    return as_exponentials(difference) if is_alike else None


def _by_leader(formula: Expr, symbols: Symbols) -> tuple[Expr, list[Regime]]:
    """A logarithm of a sum of exponentials, in the gaps to whichever is the largest."""
    # Any other call might cancel against it, as a mixture's normaliser does.
    calls = [node for node in postorder([formula]) if not is_rational(node)]
    node = calls[-1] if calls else ZERO
    powers = _exponents(node.args[0]) if node.op == "log" else []
    is_alone = len(calls) == 1 + sum(power is not ZERO for power in powers)
    # The search does as well with two terms in two variables.
    is_wide = max(len(powers), len(symbols.homes(node))) > 2
    if not (is_alone and is_wide and 0 < len(powers) <= _MOST_TERMS):
        return formula, []
    found = []
    for leader in powers:
        gaps = [gap(leader, other) for other in powers if other is not leader]
        form = leader + call("log1p", sum(map(exp, gaps), ZERO))
        leads = all_of(call("le", each, 0) for each in gaps)
        found.append(Regime(leads, substitute(formula, {node: form})))
    return found[-1].formula, found[:-1]


def _exponents(total: Expr) -> list[Expr]:
    """Of the terms of a sum of several different exponentials, and perhaps 1."""
    terms = addends(total)
    growing = {term for term in terms if term.op == "exp"}
    fits = 1 < len(growing) == len(terms) - (ONE in terms)
    return [ZERO if term is ONE else term.args[0] for term in terms] if fits else []


def in_logistic_terms(formula: Expr) -> Expr:
    """With `sigmoid` and `softplus` for their other spellings. Those are accurate as they stand,
    and all compute `exp(-abs(u))`, so that a kernel's atoms share it."""

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        other = args[args[0] is ONE] if args[1:] and ONE in args else node
        match node.op, other.op:
            case "div", _ if odds := log_odds(node):
                return sigmoid(odds)
            case "add", "tanh":
                return 2 * sigmoid(2 * other.args[0])
            case "sub", "sigmoid" | "tanh" | "pow" if rest := _complement(other):
                return rest if args[0] is ONE else -rest
            case "log1p", _ if args[0].op == "exp":
                return call("softplus", *args[0].args)
            case "log", _ if args[0].op == "add" and ONE in args[0].args:
                power = args[0].args[args[0].args[0] is ONE]
                return call("softplus", *power.args) if power.op == "exp" else node
            case "log", _ if args[0].op == "sigmoid":
                return -call("softplus", -args[0].args[0])
        return node

    return fold(formula, visit)


def _complement(p: Expr) -> Expr | None:
    """`1 - p`, for a sigmoid, a tanh or the square of a tanh."""
    u = p.args[0]
    if p.op == "pow":
        is_square = u.op == "tanh" and whole_power(p) == 2
        return 4 * sigmoid(2 * u.args[0]) * sigmoid(-2 * u.args[0]) if is_square else None
    return sigmoid(-u) if p.op == "sigmoid" else 2 * sigmoid(-(2 * u))


def log_odds(p: Expr) -> Expr | None:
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
        return 1 / (1 + exp(gap(part.args[0], other.args[0])))
    if part.op == other.op == "pow" and not whole_power(part):
        (a, n), (b, m) = part.args, other.args
        if n is m and symbols.is_positive(a) and symbols.is_positive(b):
            return 1 / (1 + exp(n * log(b / a)))
    return None
