"""Write a formula in a multiple of one value, as weights times functions of that alone.

In `u = t/l`, a Matern kernel `k*(l + t)*exp(-t/l)` is `k*l` times `(1 + u)*exp(-u)`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TypeAlias

from gen_ops.symbolic.expr import ONE, ZERO, Expr, call, fold, postorder, rebuild

from .inners import ARITHMETIC
from .polynomial import Polynomial, whole

_Parts: TypeAlias = dict[Polynomial, Expr]  # for each weight, which is one term, its function
_UNIT = Polynomial.of(ONE)
_MOST_UNITS = 4


def rescaled(root: Expr, t: Expr) -> Iterator[tuple[Expr, dict[Expr, Expr]]]:
    """Factors `k` of the variable `t`, each with the weights and functions that add up to `root`
    if `k > 0`. In those functions, `t` stands for `k*t`."""
    typed: dict[Expr, _Parts] = {t: {_UNIT: t}}
    fold(root, functools.partial(_separated, t, _UNIT), typed)
    units = [
        weight * next((w for w, rest in parts.items() if not rest.variables), _UNIT) ** -1
        for parts in (typed[arg] for n in postorder([root]) if _is_a_call(n) for arg in n.args)
        for weight, part in parts.items()
        if _is_a_multiple(part, t)
    ]
    for k in [*dict.fromkeys([*units, _UNIT])][:_MOST_UNITS]:
        parts = fold(root, functools.partial(_separated, t, k), {t: {k**-1: t}})
        if all(part.variables <= {t.name} for part in parts.values()):
            yield k.expr(), {weight.expr(): part for weight, part in parts.items()}


def _is_a_call(node: Expr) -> bool:
    return node.op not in ("add", "sub", "neg", "mul")


def _is_a_multiple(part: Expr, t: Expr) -> bool:
    steps = [node for node in postorder([part]) if node.variables]
    return part.variables == {t.name} and all(node is t or node.op in ARITHMETIC for node in steps)


def _separated(t: Expr, k: Polynomial, node: Expr, args: list[_Parts]) -> _Parts:
    if not node.variables:
        return {_UNIT: node}
    has_t, single = t.name in node.variables, [len(parts) == 1 for parts in args]
    match node.op, args:
        case "neg", [a]:
            return {weight: -part for weight, part in a.items()}
        case "add" | "sub", [a, b] if has_t:
            return {w: call(node.op, a.get(w, ZERO), b.get(w, ZERO)) for w in a | b}
        case "mul", [a, b] if any(single):
            return {v * w: f * g for v, f in a.items() for w, g in b.items()}
        case "div", [a, b] if single[1]:
            return {v * w**-1: f / g for v, f in a.items() for w, g in b.items()}
        case "pow", [a, _] if single[0] and (power := whole(node)):
            return {weight**power: part**power for weight, part in a.items()}
        case "max" | "min", [a, _] if node.args[1] is ZERO and [*a] == [k**-1]:
            return {weight: call(node.op, part, ZERO) for weight, part in a.items()}
    if has_t:
        return {_UNIT: rebuild(node, list(map(_joined, args)))}
    return {Polynomial.of(node): ONE}


def _joined(parts: _Parts) -> Expr:
    return sum((weight.expr() * part for weight, part in parts.items()), ZERO)
