"""A kernel's forms and conditions without the detail that only a machine needs.

Nothing is cancelled or moved across a sum, since that order is the point of a stable form.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gen_ops.symbolic.expr import CONDITIONS, NAN, ONE, ZERO, Expr, call, fold, rebuild
from gen_ops.symbolic.text import to_text

from ..graph.machine import constant, to_machine

_LONG_POLYNOMIAL = 5  # terms
_LONGEST_QUANTITY = 80
_SYMBOLS = {"lt": "<", "le": "<="}
_MIRRORED = {"<": ">", "<=": ">="}


@dataclass(frozen=True)
class Form:
    text: str  # in the formula language
    notes: tuple[str, ...] = ()  # one for each polynomial that `text` names


def summarise(form: Expr) -> Form:
    notes: list[str] = []
    letter = "P" if not any(name.startswith("P") for name in form.variables) else "Poly"
    form = fold(form, _without_guards)
    known: dict[Expr, Expr] = {}
    for node in _outermost_polynomials(form):
        argument, coefficients = _horner(node)
        name = f"{letter}{len(notes) + 1}"
        known[node] = call(name, fold(argument, _compact))
        first, second = coefficients[:2]
        start = f"{first:.6g} {'-' if second < 0 else '+'} {abs(second):.6g}*z + ..."
        notes.append(f"{name}(z) = {start}, a polynomial of degree {len(coefficients) - 1}")
    return Form(to_text(fold(form, _compact, known)), tuple(notes))


def condition_text(condition: Expr) -> str:
    """Only the tightest bounds on each quantity, as in `-1 < x <= 4 and y == 0`."""
    bounds: dict[Expr, dict[bool, tuple[float, str]]] = {}  # by whether it is an upper one
    others = []
    parts = _operands("and", condition)
    pinned = {arg for part in parts if part.op == "eq" and ZERO in part.args for arg in part.args}
    for part in parts:
        a, b = part.args[0], part.args[-1]
        upper = bool(a.variables)
        limit = _constant(b if upper else a) if part.op in _SYMBOLS else None
        if limit is None:
            text = _one_line(call(part.op, b, a) if part.op in ("eq", "ne") and not upper else part)
            others.append(f"({text})" if part.op == "or" else text)
            continue
        if (a if upper else b) in pinned:
            continue
        found = bounds.setdefault(a if upper else b, {})
        options = [(limit, _SYMBOLS[part.op]), *([found[upper]] if upper in found else [])]
        found[upper] = min(options, key=lambda bound: (bound[0] if upper else -bound[0], bound[1]))
    return " and ".join([*others, *(_range(_one_line(x), found) for x, found in bounds.items())])


def _range(quantity: str, bounds: dict[bool, tuple[float, str]]) -> str:
    quantity = f"({quantity})" if " if " in quantity else quantity
    upper = f" {bounds[True][1]} {_threshold(bounds[True][0])}" if True in bounds else ""
    if False not in bounds:
        return quantity + upper
    low, symbol = _threshold(bounds[False][0]), bounds[False][1]
    return f"{low} {symbol} {quantity}{upper}" if upper else f"{quantity} {_MIRRORED[symbol]} {low}"


def _threshold(value: float) -> str:
    return f"{value:.3g}" if not 1e-4 < abs(value) < 1e5 else repr(value).removesuffix(".0")


def _one_line(node: Expr) -> str:
    """A long quantity is an intermediate result of the form, which the form itself shows."""
    text = summarise(node).text
    return text if len(text) <= _LONGEST_QUANTITY and "\n" not in text else "[an inner term]"


def _constant(node: Expr) -> float | None:
    return None if node.variables or node.op in CONDITIONS else constant(to_machine(node))


def _operands(op: str, node: Expr) -> list[Expr]:
    """Those of a nest of `op`s, such as the factors of a product."""
    return [part for arg in node.args for part in _operands(op, arg)] if node.op == op else [node]


def _without_guards(node: Expr, args: list[Expr]) -> Expr:
    """`0 if t == 0 else t*u` is `t*u`, but for an infinite `u`."""
    if node.op == "select" and args[1:] == [NAN, ONE]:  # a factor that only spreads NaN
        return ONE
    if node.op == "select" and args[1] is ZERO and args[0].op == "eq" and ZERO in args[0].args:
        factors = [factor for factor in _operands("mul", args[2]) if factor is not ZERO]
        if set(factors) & set(args[0].args):
            return args[2]
    return rebuild(node, args)


def _compact(node: Expr, args: list[Expr]) -> Expr:
    """Repeated factors as powers, and no `x - -3` or `-1*x`."""
    node = rebuild(node, args)
    match node.op, node.args:
        case "add" | "sub", (a, b) if b.op == "neg" or (b.op == "number" and b.value < 0):
            return a - -b if node.op == "add" else a + -b
        case "mul", _:
            return _product(_operands("mul", node))
    return node


def _product(factors: list[Expr]) -> Expr:
    powers: Counter[Expr] = Counter()
    negative = False
    while factors:
        factor = factors.pop(0)
        exponent = factor.args[1].value if factor.op == "pow" else 0
        if factor.op == "neg" or (factor.op == "number" and factor.value < 0):
            factors, negative = [*_operands("mul", -factor), *factors], not negative
        elif exponent > 1 and exponent.denominator == 1:
            powers[factor.args[0]] += int(exponent)
        else:
            powers[factor] += 1
    ordered = sorted(powers, key=lambda factor: bool(factor.variables))
    product = math.prod((factor ** powers[factor] for factor in ordered), start=ONE)
    return -product if negative else product


def _outermost_polynomials(root: Expr) -> Iterator[Expr]:
    waiting, seen = [root], set()
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            if len(_horner(node)[1]) >= _LONG_POLYNOMIAL:
                yield node
            else:
                waiting += reversed(node.args)


def _horner(node: Expr) -> tuple[Expr, list[float]]:
    """The `z` and the coefficients of `c0 + z*(c1 + z*(...))`, which are none for another form."""
    terms: list[tuple[float, list[Expr]]] = []
    rest = node
    while rest.op == "add" and (coefficient := _constant(rest.args[0])) is not None:
        *factors, rest = sorted(_operands("mul", rest.args[1]), key=_rest_last)
        terms.append((coefficient, factors))
    last = _constant(rest)
    if last is None or not terms or any(factors != terms[0][1] for _, factors in terms):
        return node, []
    return math.prod(terms[0][1], start=ONE), [*(coefficient for coefficient, _ in terms), last]


def _rest_last(factor: Expr) -> tuple[bool, int]:
    """A sort key that puts the rest of a polynomial after its argument."""
    return not factor.variables, factor.size
