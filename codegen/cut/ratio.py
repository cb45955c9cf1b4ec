"""A formula that scales with two positive inputs is a power of one times a function of a ratio.

So the logarithmic mean `(a - b)/(log(a) - log(b))` is `b*g(a/b)`, and `g` is an atom.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from gen_ops.symbolic.expr import ONE, ZERO, Expr, fold, postorder, rebuild, spine, variable

from ..graph.polynomial import RULES, Polynomial, expand
from .symbols import Symbols, whole_power


class _Scaling(NamedTuple):
    """With both inputs times t, a value v becomes `t**power * v + shift*log(t)`. One is 0."""

    power: Polynomial = Polynomial()
    shift: Polynomial = Polynomial()


def by_ratio(symbols: Symbols) -> Expr:
    """The subject's formula, in the ratio if two logarithms or powers meet in a divisor or base."""
    formula = symbols.subject.formula
    calls = (n for n in postorder([formula]) if n.op in ("log", "pow") and not whole_power(n))
    bases = {node.args[0] for node in calls}
    meetings = bases | {node.args[1] for node in postorder([formula]) if node.op == "div"}
    inputs = [x for x in map(variable, symbols.subject.inputs) if x in bases]
    for a, b in itertools.combinations(filter(symbols.is_positive, inputs), 2):
        known: dict[Expr, _Scaling | None] = dict.fromkeys((a, b), _Scaling(expand(ONE)))
        whole = fold(formula, _scaling, known)
        # With no power of `b` outside the atom, nothing can be lost where `b` is 0.
        places = spine(meetings, "mul", "div") if whole and not whole.power else meetings
        do_meet = any(n.op in ("add", "sub") and {a.name, b.name} <= n.variables for n in places)
        if do_meet and whole and not whole.shift and not whole.power.atoms():
            return b ** whole.power.expr() * fold(formula, _at_one, {a: a / b, b: ONE})
    return formula


def _at_one(node: Expr, args: list[Expr]) -> Expr:
    if node.op in ("log", "pow") and args[0] is ONE:
        return ZERO if node.op == "log" else ONE
    return rebuild(node, args)


def _scaling(node: Expr, args: list[_Scaling | None]) -> _Scaling | None:
    known, fixed = [arg for arg in args if arg is not None], _Scaling()
    if len(known) < len(args):
        return None
    if all(arg == fixed for arg in known):
        return fixed
    a, b = known[0], known[-1]
    sign = expand(-ONE if node.op in ("sub", "div") else ONE)
    match node.op:
        case "neg":
            return _Scaling(a.power, -a.shift)
        case "add" | "sub" if a.power == b.power:
            return _Scaling(a.power, a.shift + sign * b.shift)
        case "mul" | "div" if not node.args[1].variables and a.shift:
            return _Scaling(shift=RULES[node.op](a.shift, expand(node.args[1])))
        case "mul" if not node.args[0].variables and b.shift:
            return _Scaling(shift=expand(node.args[0]) * b.shift)
        case _ if a.shift or b.shift:
            return None
        case "mul" | "div":
            return _Scaling(a.power + sign * b.power)
        case "pow" if b == fixed:
            return _Scaling(a.power * expand(node.args[1]))
        case "log":
            return _Scaling(shift=a.power)
    return None
