"""The parts of a row-wise or shaped op that fail as typed though their own operands are accurate.

Such a part, like `ndtr(b) - ndtr(a)`, is stabilised as a function of several arguments. Each is a
variable, an entry, or an inner value such as `dot(w, x)`.
"""

from __future__ import annotations

import functools
import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.balls import ball, precision
from gen_ops.symbolic.calculus import differentiate, local_slopes
from gen_ops.symbolic.domain import REALS, Domain, FiniteSet, Interval
from gen_ops.symbolic.expr import (
    CONDITIONS,
    TRUE,
    ZERO,
    Expr,
    is_exact,
    postorder,
    substitute,
    variable,
)
from gen_ops.symbolic.primitives import LOGARITHMS
from gen_ops.symbolic.ranges import value_range

from ..graph.inners import X, is_elementwise, is_rational, narrows
from ..graph.polynomial import RULES
from ..verify.ball_program import BallProgram
from .differences import SPECIAL
from .in_sight import GROWING
from .poles import NOT_NEGATIVE
from .weighted_logs import is_unmasked

_NAMES = "uvwyz"  # of the arguments, and so the most that there can be
_MOST_INPUTS = 4
_MOST_ENTRIES = 2  # of one variable; more make a sum across entries, which is quicker as typed
_STEEP = {*GROWING, *LOGARITHMS, *SPECIAL, "softplus", "tanh", "asinh", "atanh", "erfcx", "pow"}
# Ordinary values, close pairs, and tails in which a step cancels or underflows.
_VALUES = (0, 0.7, 0.7 + 1e-7, 1, 1 + 1e-7, 1e-7, -1e-7, 2.3, -1.3, 45, -45, 900, -900, 1e9)
_HEAVIEST = 100  # of data that only multiplies, as a label does in a cross-entropy
_MOST_POINTS = 600
_EPS, _TOLERANCE = 2.0**-52, 2.0**-43  # 512 roundings
_FLOOR, _CEILING = 1e-280, 1e300
_Values = tuple[tuple[float, ...], ...]  # those that each argument is tried at


class Joints:
    def __init__(self, whole: Subject, owners: Mapping[str, str]) -> None:
        """`owners` has, for those of `whole` that the user named, the variable of each."""
        self._whole, self._owners = whole, owners

    def subject(self, node: Expr, arguments: Sequence[Expr]) -> Subject:
        """`node` as a function of `arguments`."""
        is_joint = len(arguments) > 1
        names = self._names(arguments) if is_joint else (X.name,)
        count = sum(map(self._moves, arguments)) if is_joint else 1
        # A label may be smoothed, and so be outside its set.
        domains = (d if isinstance(d, Interval) else REALS for d in map(self._domain, arguments))
        return Subject(
            body := body_of(node, arguments, names),
            inputs=names[:count] or names,
            data=names[count:] if count else (),
            params={},
            domains=dict(zip(names, domains, strict=True)),
            order=self._whole.order if count else 0,
            in_row=is_joint,
            serves=is_unmasked(body) if is_joint else TRUE,
        )

    def arguments(self, node: Expr, can_shift: bool = False) -> tuple[Expr, ...]:
        """Those of `node` as such a function, the inputs first, if it needs to be one and can be.
        With `can_shift`, an exponential that leaves the range is no reason."""
        if len(node.variables) < 2 or not _may_fail(node):
            return ()
        if node.op in ("mul", "div") and node.args[0].variables.isdisjoint(node.args[1].variables):
            return ()  # it can only overflow, and its factors are quicker apart
        found = sorted(_leaves(node), key=lambda leaf: not self._moves(leaf))
        entries = Counter(self._owners.get(name, name) for name in node.variables)
        if (
            not 1 < len(found) <= len(_NAMES)
            or sum(map(self._moves, found)) > _MOST_INPUTS
            or any(entries[self._owners.get(leaf.name, "")] > _MOST_ENTRIES for leaf in found)
        ):
            return ()
        body = body_of(node, found, _NAMES)
        if not (is_exact(body) and all(is_elementwise(n) for n in postorder([body]) if n.args)):
            return ()
        steep = {name for n in postorder([node]) if is_steep_step(n) for name in n.variables}
        tried = (self._tried(leaf, is_a_weight=steep.isdisjoint(leaf.variables)) for leaf in found)
        values, inputs = tuple(tried), sum(map(self._moves, found)) * bool(self._whole.order)
        fails = _fails(body, values, can_shift) or _slopes_cancel(body, values, inputs)
        return tuple(found) * fails

    def _moves(self, argument: Expr) -> bool:
        return not argument.variables.isdisjoint(self._whole.inputs)

    def _domain(self, argument: Expr) -> Domain:
        is_positive = value_range(argument, self._whole.domains)[0] >= 0
        return self._whole.domains.get(argument.name, NOT_NEGATIVE if is_positive else REALS)

    def _names(self, arguments: Sequence[Expr]) -> tuple[str, ...]:
        """The variables' own, so that a warning can be read and every entry has the same atom."""
        found: list[str] = []
        owners = [self._owners.get(x.name, "") for x in arguments]
        for owner in owners:
            new = (f"{owner}{k}" for k in itertools.count(1)) if owner else iter(_NAMES)
            is_alone = owner and owners.count(owner) == 1
            found.append(owner if is_alone else next(n for n in new if n not in found + owners))
        return tuple(found)

    def _tried(self, argument: Expr, is_a_weight: bool) -> tuple[float, ...]:
        domain = self._domain(argument)
        if argument.name in self._whole.params:
            return (self._whole.params[argument.name],)
        if isinstance(domain, FiniteSet):
            return domain.values
        most = _HEAVIEST if is_a_weight and not self._moves(argument) else math.inf
        return tuple(x for x in _VALUES if x in domain and abs(x) < most)


def body_of(node: Expr, arguments: Sequence[Expr], names: Iterable[str]) -> Expr:
    return substitute(node, dict(zip(arguments, map(variable, names), strict=False)))


def _may_fail(node: Expr) -> bool:
    """With no steep step, only a share can, such as `a/(a + b)`, whose slope cancels near 1."""
    if is_steep(node):
        return True
    is_share = node.op == "div" and not node.args[0].variables.isdisjoint(node.args[1].variables)
    return is_share and not any(n.op in ("sub", "neg") and n.variables for n in postorder([node]))


def is_steep(node: Expr) -> bool:
    """Whether it holds a function with a tail, or with a value that cancels against its like."""
    return any(map(is_steep_step, postorder([node])))


def is_nested(node: Expr) -> bool:
    """Whether it holds such a function of another."""
    return any(is_steep_step(n) and any(map(is_steep, n.args)) for n in postorder([node]))


def is_steep_step(node: Expr) -> bool:
    return node.op in _STEEP and not is_rational(node)


def _leaves(node: Expr) -> list[Expr]:
    """Its variables, but for those that only reach it through one value with no steep step."""
    inner: list[Expr] = []

    def leaves(ends: Sequence[Expr]) -> list[Expr]:
        steps = postorder([node], lambda n: () if n in ends else n.args)
        return [n for n in steps if n.name or n in ends]

    for each in reversed(postorder([node])[:-1]):
        is_open = len(each.variables) > 1 and not any(each.variables & n.variables for n in inner)
        if is_open and each.op not in CONDITIONS and not is_steep(each):
            others = (leaf for leaf in leaves([each]) if leaf is not each)
            inner += [each] * all(each.variables.isdisjoint(leaf.variables) for leaf in others)
    return leaves(inner)


@functools.cache
def _fails(body: Expr, values: _Values, can_shift: bool) -> bool:
    """Whether its last step is 0/0, or loses more to the rounding of its operands than its
    conditioning allows. A function of one inner value counts as one step, since that is an atom."""
    names = _NAMES[: len(values)]
    operands = narrows([body])[body][-1:] or [
        arg for arg in body.args if arg.variables and arg.op not in CONDITIONS
    ]
    slots = {arg: variable(f"_{i}") for i, arg in enumerate(operands)}
    exact = BallProgram([body, _with_conditioning(body, names), *slots], names)
    last = BallProgram([substitute(body, slots)], [*names, *(s.name for s in slots.values())])

    def is_lost(point: Sequence[float]) -> bool:
        value, scale, *given = exact(at := list(map(ball, point)))
        # Weights that are all 0, or that add up to 0, make no hole.
        may_be_a_hole = body.op == "div" and given[1:] and min(point) >= 0 and point.count(0) < 2
        if may_be_a_hole and all(x.contains(0) and abs(x) < 2.0**-400 for x in given):
            return True
        if not (_FLOOR < abs(value) < _CEILING and all(x.rel_accuracy_bits() > 60 for x in given)):
            return False
        if can_shift and not all(x == 0 or _FLOOR < abs(x) < _CEILING for x in given):
            return False
        [found] = last([*at, *(ball(float(x)) for x in given)])
        return not found.is_finite() or abs(found - value) > _TOLERANCE * scale

    return _holds_anywhere(is_lost, values)


@functools.cache
def _slopes_cancel(body: Expr, values: _Values, inputs: int) -> bool:
    """Whether an input's paths through the operands of the last step cancel, beyond what the
    conditioning of their sum allows. So they do by `s` in `s*tanh(u/s)`, for a small `u`."""
    names = _NAMES[: len(values)]

    def cancels(name: str) -> bool:
        pairs = local_slopes(body) if body.op in RULES else ()
        paths = [slope * differentiate(body.args[i], name) for i, slope in pairs]
        if sum(path is not ZERO for path in paths) < 2:
            return False
        slope = sum(paths, ZERO)
        sizes = BallProgram([abs(slope), sum(map(abs, paths), ZERO)], names)
        scale = BallProgram([_with_conditioning(slope, names)], names)

        def is_lost(point: Sequence[float]) -> bool:
            size, total = sizes(at := list(map(ball, point)))
            is_suspect = _FLOOR < size < (bound := total * _EPS / _TOLERANCE) < _CEILING
            return bool(is_suspect and scale(at)[0] < bound)

        return _holds_anywhere(is_lost, values)

    return any(map(cancels, names[:inputs]))


def _with_conditioning(function: Expr, names: Iterable[str]) -> Expr:
    moves = (abs(variable(name) * differentiate(function, name)) for name in names)
    return sum(moves, abs(function))


def _holds_anywhere(test: Callable[[Sequence[float]], bool], values: _Values) -> bool:
    points = list(itertools.product(*values))
    with precision(512):
        return any(map(test, random.Random(0).sample(points, min(len(points), _MOST_POINTS))))
