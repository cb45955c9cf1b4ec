"""How far from 1 the operands of a kernel with shapes may be, before float32 runs out of range.

A step's size is a product of powers. That of `det(A)` is `size(A)**3`, and in `w/norm(w)` they
cancel. A sum of unlike terms is about its largest, and counts as a new factor. So a step's exponent
is bounded by a weighted sum of those of the operands, which a kernel can test at little cost.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gen_ops.symbolic.expr import CONDITIONS, Expr, fold, postorder

from ..graph.machine import constant
from ..program import Reach

_ROOM = 110  # binades: float32 has 126, and the rest is for sums that grow or cancel a little
_HEAVIEST = 1000  # a weight that leaves no room at all
_MODEST = 8  # binades, within which a constant counts as 1
_SUMS = ("add", "sub", "neg", "select")  # these make no more of a lost value than it was
_POWERS = {"sqrt": 1 / 2, "cbrt": 1 / 3}

# Factors with their powers. A factor is an operand's position, `_TWO`, a `_Sum` or a `_Call`.
_Size: TypeAlias = frozenset[tuple[Any, float]]
_ONE: _Size = frozenset()
_TWO = "two"


class _Sum(NamedTuple):
    terms: frozenset[_Size]


class _Call(NamedTuple):
    """Of any other function. Its value is taken to be as far from 1 as its arguments are, and for
    large ones a `power` of that, since each derivative of a ratio falls off sooner."""

    arguments: frozenset[_Size]
    power: int


def reach(
    roots: Sequence[Expr], operands: Sequence[Sequence[str]], params: Collection[int]
) -> Reach:
    """`operands` has the names of each one's entries, and `params` the positions of some."""
    homes = {name: i for i, names in enumerate(operands) for name in names}
    sizes: dict[Expr, _Size] = {}
    for root in roots:
        fold(root, functools.partial(_size, homes), sizes)
    # Any other step ends in a result, where overflow shows and underflow does no harm.
    used = (node.args for node in postorder(roots) if node.op not in _SUMS)
    risky = {sizes[arg] for args in used for arg in args if not arg.name}
    bound = np.fmin(_Bounds(len(operands), params).either_way(risky), _HEAVIEST)
    *weights, spent = map(math.ceil, bound.round(6))  # whatever order a set was summed in
    return Reach(_ROOM - spent, tuple(weights[::2]), tuple(weights[1::2]))


def _size(homes: dict[str, int], node: Expr, args: list[_Size]) -> _Size:
    if node.name:
        return frozenset({(homes[node.name], 1)})
    if node.op in CONDITIONS or node.op == "sign":
        return _ONE
    if (value := constant(node)) is not None:
        exponent = math.frexp(value)[1]
        return frozenset({(_TWO, exponent)}) if abs(exponent) > _MODEST else _ONE
    match node.op:
        case "neg" | "abs" | "copysign":
            return args[0]
        case "mul" | "times" | "both" | "div":
            return _product((args[0], 1), (args[1], -1 if node.op == "div" else 1))
        case "select":  # a constant stands in where the other side is 0 or is not finite
            sides = [
                size for arg, size in zip(node.args[1:], args[1:], strict=True) if arg.variables
            ]
            return _largest(sides or args[1:])
        case "add" | "sub" | "min" | "max":
            return _largest(args)
    if power := constant(node.args[1]) if node.op == "pow" else _POWERS.get(node.op):
        return _product((args[0], power))
    return frozenset({(_Call(frozenset(args), 1 + node.op.count("'")), 1)})


def _product(*factors: tuple[_Size, float]) -> _Size:
    powers: Counter[Any] = Counter()
    for size, times in factors:
        powers.update({factor: power * times for factor, power in size})
    return frozenset(pair for pair in powers.items() if pair[1])


def _largest(sizes: Sequence[_Size]) -> _Size:
    terms: set[_Size] = set()
    for size in sizes:
        [(factor, power)] = size if len(size) == 1 else [(None, 0)]
        terms |= factor.terms if isinstance(factor, _Sum) and power == 1 else {size}
    return terms.pop() if len(terms) == 1 else frozenset({(_Sum(frozenset(terms)), 1)})


class _Bounds:
    """A bound on an exponent has two weights for each operand, which multiply the binades by which
    that is above 1 and below 1. A constant comes last."""

    def __init__(self, count: int, params: Collection[int]) -> None:
        self._zero, self._params = np.zeros(2 * count + 1), params
        self._of_factor = functools.cache(self._new_factor)

    def either_way(self, sizes: Iterable[_Size]) -> Any:
        return self._most(self._of(size, sign) for size in sizes for sign in (1, -1))

    def _most(self, bounds: Iterable[Any]) -> Any:
        return functools.reduce(np.maximum, bounds, self._zero)

    def _of(self, size: _Size, sign: int) -> Any:
        """Of `size**sign`."""
        each = (abs(power) * self._of_factor(factor, power * sign > 0) for factor, power in size)
        return sum(each, self._zero)

    def _new_factor(self, factor: Any, is_up: bool) -> Any:
        if isinstance(factor, _Call):
            large = (factor.power * self._of(size, 1) for size in factor.arguments)
            return self._most([self.either_way(factor.arguments), *large])
        if not isinstance(factor, _Sum):
            bound = self._zero.copy()
            bound[-1 if factor == _TWO else 2 * factor + (not is_up)] = is_up or factor != _TWO
            return bound
        if is_up or _ONE in factor.terms:
            return self._most(self._of(term, 1) for term in factor.terms if is_up)
        # A sum is no smaller than any term that is not 0, so a floor such as `eps` is left out.
        floors = {_TWO, *self._params}
        terms = [term for term in factor.terms if not floors.issuperset(dict(term))]
        return self._most(self._of(term, -1) for term in terms or factor.terms)
