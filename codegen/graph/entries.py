"""Identities for formulas that are written out by entry, as `identities` has for rows."""

from __future__ import annotations

from collections.abc import Sequence

from gen_ops.symbolic.expr import ZERO, Expr, call, postorder, rebuild
from gen_ops.symbolic.primitives import LOGARITHMS

from .inners import narrows
from .polynomial import whole

_MOST_ADDENDS = 32


def in_standard_form(old: Expr, args: list[Expr]) -> Expr:
    """Squares are spelt one way, and the zeros of a sparse matrix drop out."""
    node = rebuild(old, args)
    match node.op, node.args:
        case "mul", (a, b) if ZERO in (a, b) or a is b:
            return ZERO if ZERO in (a, b) else a**2
        case "div", (a, _) if a is ZERO:
            return ZERO
        case "hypot", (a, b):
            return call("sqrt", _square(a) + _square(b))
    return node


def _square(x: Expr) -> Expr:
    return x.args[0] if x.op == "sqrt" and _squared(x.args[0]) else x**2


def addends(node: Expr) -> list[Expr]:
    found, waiting = list[Expr](), [node]
    while waiting and len(found) <= _MOST_ADDENDS:
        term = waiting.pop()
        if term.op == "add":
            waiting += term.args[::-1]
        else:
            found.append(term)
    return found + waiting


def _squared(node: Expr) -> list[Expr]:
    """What `node` is the sum of the squares of, if it is one."""
    terms = addends(node)
    return [term.args[0] for term in terms] if all(whole(term) == 2 for term in terms) else []


def pooled_exponentials(roots: Sequence[Expr]) -> set[Expr]:
    """Those that need a shift: the terms of a sum under a log or in a divisor, and a log's factors.

    Where all is a function of one value, an atom does better.
    """
    chains, found = narrows(roots), set[Expr]()
    for node in postorder(roots):
        if node.op in (*LOGARITHMS, "div"):
            inner = (total := node.args[-1], *chains[total])[-1]
            terms, factors = _exponentials(total, "add", "sub"), _exponentials(total)
            wanted = terms if len(terms - factors) > 1 else factors if node.op != "div" else set()
            found |= wanted and wanted.intersection(postorder([inner]))
    return found


def _exponentials(total: Expr, *through: str) -> set[Expr]:
    def above(node: Expr) -> tuple[Expr, ...]:
        is_open = node.op in ("mul", "neg", "select", *through)
        return node.args if is_open else node.args[: node.op == "div"]

    nodes = (node for node in postorder([total], above) if node.variables)
    return {n for n in nodes if n.op in ("exp", "exp2") or (n.op == "pow" and n.args[0].value > 0)}


def with_signs_outside(old: Expr, args: list[Expr]) -> Expr:
    """In a backward pass, so that a minus sign ends in a subtraction."""
    node = call("both", *args) if old.op == "masked" else rebuild(old, args)  # the same value
    signs = [arg.op == "neg" for arg in node.args]
    sizes = [-arg if is_negated else arg for arg, is_negated in zip(node.args, signs, strict=True)]
    if node.op in ("times", "both") and any(signs):
        return call(node.op, *sizes) if all(signs) else -call(node.op, *sizes)
    if node.op == "add" and any(signs):
        a, b = sizes
        return -(a + b) if all(signs) else b - a if signs[0] else a - b
    return node
