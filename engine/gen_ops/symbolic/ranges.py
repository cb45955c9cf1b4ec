"""Cheap, sound bounds on a formula's value, enough to prove that a `log` is always real."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import TypeAlias

from .domain import Domain, FiniteSet
from .expr import Expr, fold, variable
from .primitives import PRIMITIVES

Range: TypeAlias = tuple[float, float]  # closed
_ANY: Range = (-math.inf, math.inf)
_MOST_CASES = 16


def value_range(root: Expr, domains: Mapping[str, Domain]) -> Range:
    """Bounds on `root` wherever it is real, taking the members of small finite sets in turn."""
    choices: dict[Expr, list[Range]] = {}
    for name in sorted(root.variables & domains.keys()):
        domain = domains[name]
        if not isinstance(domain, FiniteSet):
            choices[variable(name)] = [(domain.low, domain.high)]
        elif math.prod(map(len, choices.values())) * len(domain.values) <= _MOST_CASES:
            choices[variable(name)] = [(value, value) for value in domain.values]
        else:
            choices[variable(name)] = [(min(domain.values), max(domain.values))]
    cases = itertools.product(*choices.values())
    ranges = [fold(root, _visit, dict(zip(choices, case, strict=True))) for case in cases]
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def node_ranges(root: Expr, domains: Mapping[str, Domain]) -> dict[Expr, Range]:
    """Bounds on every node under `root`."""
    known: dict[Expr, Range] = {
        variable(name): (min(d.values), max(d.values))
        if isinstance(d, FiniteSet)
        else (d.low, d.high)
        for name, d in domains.items()
    }
    fold(root, _visit, known)
    return known


def _visit(node: Expr, args: list[Range]) -> Range:
    low, high = _bounds(node, args)
    return (low, high) if low <= high else _ANY


def _bounds(node: Expr, args: list[Range]) -> Range:
    match node.op, args:
        case "number", _ if 1e-300 < abs(node.value) < 1e300 or not node.value:
            return float(node.value), float(node.value)
        case "pi", _:
            return 3.14, 3.15
        case "add", (a, b):
            return a[0] + b[0], a[1] + b[1]
        case "sub", (a, b):
            return a[0] - b[1], a[1] - b[0]
        case "neg", (a,):
            return -a[1], -a[0]
        case "mul", (a, b):
            low, high = _product(a, b)
            return (max(low, 0), high) if node.args[0] is node.args[1] else (low, high)
        case "div", (a, b) if b[0] >= 0 or b[1] <= 0:
            pole = math.inf if b[0] >= 0 else -math.inf
            return _product(a, (1 / b[1] if b[1] else pole, 1 / b[0] if b[0] else pole))
        case "pow", (a, b):
            even = b[0] == b[1] and b[0] % 2 == 0
            if b[0] >= 0 and (a[0] >= 0 or (even and a[0] >= -1)) and a[1] <= 1:
                return 0, 1
            return (0, math.inf) if even or a[0] >= 0 else _ANY
        case "max" | "min", (a, b):
            pick = max if node.op == "max" else min
            return pick(a[0], b[0]), pick(a[1], b[1])
        case "select", (_, a, b):
            test, chosen = node.args[:2]
            if chosen.op == "exact" and test.op == "lt" and test.args[0] is abs(chosen.args[0]):
                a = _product((-1, 1), _bounds(test.args[1], []))
            return min(a[0], b[0]), max(a[1], b[1])
        case "abs", (a,):
            return max(a[0], -a[1], 0), max(-a[0], a[1])
        case "stop_grad" | "declared" | "exact" | "atom", (a, *_):
            return a
        case "exp", (a,):
            return float(a[0] >= 0), 1 if a[1] <= 0 else math.inf
        case "sqrt", (a,):
            return min(max(a[0], 0), 1), max(a[1], 1)
        case "log" | "log2" | "log10" | "log1p", (a,):
            root = node.op != "log1p"
            return 0 if a[0] >= root else -math.inf, 0 if a[1] <= root else math.inf
        case op, _ if op in PRIMITIVES:
            return PRIMITIVES[op].image.low, PRIMITIVES[op].image.high
    return _ANY


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return min(corners), max(corners)
