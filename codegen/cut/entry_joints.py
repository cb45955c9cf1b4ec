"""The parts of an op with shapes that fail as typed though their own operands are accurate.

Such a part, like `ndtr(b) - ndtr(a)`, becomes one atom of several arguments. Each is an entry, or
an inner value such as `dot(w, x)`.
"""

from __future__ import annotations

import functools
import itertools
import random
from collections import Counter
from collections.abc import Iterable, Sequence

from gen_ops.symbolic.balls import ball, precision
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.domain import REALS, Domain, FiniteSet
from gen_ops.symbolic.expr import CONDITIONS, Expr, is_exact, postorder, substitute, variable
from gen_ops.symbolic.primitives import LOGARITHMS
from gen_ops.symbolic.ranges import value_range

from ..graph.inners import is_elementwise, is_rational, narrows
from ..spec import OpSpec
from ..verify.ball_program import BallProgram
from .differences import SPECIAL
from .in_sight import GROWING
from .poles import NOT_NEGATIVE

_NAMES = "uvwyz"  # of the arguments, and so the most that there can be
_MOST_INPUTS = 4
_MOST_ENTRIES = 2  # of one variable; more make a sum across entries, which is quicker as typed
_STEEP = {*GROWING, *LOGARITHMS, *SPECIAL, "softplus", "tanh", "asinh", "atanh", "erfcx", "pow"}
# Ordinary values, close pairs, and tails in which a step cancels or underflows.
_VALUES = (0, 0.7, 0.7 + 1e-7, 1, 1 + 1e-7, 1e-7, -1e-7, 2.3, -1.3, 45, -45, 900, -900, 1e9)
_MOST_POINTS = 600
_TOLERANCE = 2.0**-43  # 512 roundings
_FLOOR, _CEILING = 1e-280, 1e300


class Joints:
    def __init__(self, spec: OpSpec) -> None:
        self._owners = {name: v for v in spec.variables for name in v.entries}
        self._domains = {name: v.domain for name, v in self._owners.items()}
        self._still = {name for v in (*spec.data, *spec.params) for name in v.entries}

    def moves(self, argument: Expr) -> bool:
        return not argument.variables <= self._still

    def domain(self, argument: Expr) -> Domain:
        is_positive = value_range(argument, self._domains)[0] >= 0
        return self._domains.get(argument.name, NOT_NEGATIVE if is_positive else REALS)

    def names(self, arguments: Sequence[Expr]) -> tuple[str, ...]:
        """The variables' own, so that a warning can be read and every entry has the same atom."""
        found: list[str] = []
        owners = [self._owners[x.name].name if x.name in self._owners else "" for x in arguments]
        for owner in owners:
            new = (f"{owner}{k}" for k in itertools.count(1)) if owner else iter(_NAMES)
            is_alone = owner and owners.count(owner) == 1
            found.append(owner if is_alone else next(n for n in new if n not in found + owners))
        return tuple(found)

    def arguments(self, node: Expr) -> tuple[Expr, ...]:
        """Those of `node` as such an atom, the inputs first, if it needs to be one and can be."""
        if len(node.variables) < 2 or not is_steep(node):
            return ()
        if node.op in ("mul", "div") and node.args[0].variables.isdisjoint(node.args[1].variables):
            return ()  # it can only overflow, and its factors are quicker apart
        found = sorted(_leaves(node), key=lambda leaf: not self.moves(leaf))
        entries = Counter(map(self._owners.get, node.variables))
        if (
            not 1 < len(found) <= len(_NAMES)
            or sum(map(self.moves, found)) > _MOST_INPUTS
            or any(entries[self._owners.get(leaf.name)] > _MOST_ENTRIES for leaf in found)
        ):
            return ()
        body = body_of(node, found, _NAMES)
        if not (is_exact(body) and all(is_elementwise(n) for n in postorder([body]) if n.args)):
            return ()
        return tuple(found) * _fails(body, tuple(map(self._tried, found)))

    def _tried(self, argument: Expr) -> tuple[float, ...]:
        owner, domain = self._owners.get(argument.name), self.domain(argument)
        if owner and owner.default is not None:
            return (owner.default,)
        if isinstance(domain, FiniteSet):
            return domain.values
        return tuple(x for x in _VALUES if x in domain)


def body_of(node: Expr, arguments: Sequence[Expr], names: Iterable[str]) -> Expr:
    return substitute(node, dict(zip(arguments, map(variable, names), strict=False)))


def is_steep(node: Expr) -> bool:
    """Whether it holds a function with a tail, or with a value that cancels against its like."""
    return any(n.op in _STEEP and not is_rational(n) for n in postorder([node]))


def _leaves(node: Expr) -> list[Expr]:
    """Its variables, but for those that only reach it through one value with no steep step."""
    inner: list[Expr] = []

    def leaves(ends: Sequence[Expr]) -> list[Expr]:
        steps = postorder([node], lambda n: () if n in ends else n.args)
        return [n for n in steps if n.name or n in ends]

    for each in reversed(postorder([node])):
        is_open = len(each.variables) > 1 and not any(each.variables & n.variables for n in inner)
        if is_open and each.op not in CONDITIONS and not is_steep(each):
            others = (leaf for leaf in leaves([each]) if leaf is not each)
            inner += [each] * all(each.variables.isdisjoint(leaf.variables) for leaf in others)
    return leaves(inner)


@functools.cache
def _fails(body: Expr, values: tuple[tuple[float, ...], ...]) -> bool:
    """Whether its last step is 0/0, or loses more to the rounding of its operands than its
    conditioning allows. A function of one inner value counts as one step, since that is an atom."""
    names = _NAMES[: len(values)]
    operands = narrows([body])[body][-1:] or [
        arg for arg in body.args if arg.variables and arg.op not in CONDITIONS
    ]
    slots = {arg: variable(f"_{i}") for i, arg in enumerate(operands)}
    moves = (abs(variable(name) * differentiate(body, name)) for name in names)
    exact = BallProgram([body, sum(moves, abs(body)), *slots], names)
    last = BallProgram([substitute(body, slots)], [*names, *(s.name for s in slots.values())])

    def is_lost(point: Sequence[float]) -> bool:
        value, scale, *given = exact(at := list(map(ball, point)))
        # Weights that are all 0, or that add up to 0, make no hole.
        may_be_a_hole = body.op == "div" and given[1:] and min(point) >= 0 and point.count(0) < 2
        if may_be_a_hole and all(x.contains(0) and abs(x) < 2.0**-400 for x in given):
            return True
        if not (_FLOOR < abs(value) < _CEILING and all(x.rel_accuracy_bits() > 60 for x in given)):
            return False
        [found] = last([*at, *(ball(float(x)) for x in given)])
        return not found.is_finite() or abs(found - value) > _TOLERANCE * scale

    points = list(itertools.product(*values))
    with precision(512):
        return any(map(is_lost, random.Random(0).sample(points, min(len(points), _MOST_POINTS))))
