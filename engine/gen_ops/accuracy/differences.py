"""Partial derivatives as finite differences of the typed formula, in ball arithmetic.

Branches are decided once, at the point itself, so a difference never straddles a kink. A
`stop_grad` keeps its value at the point, and a `declared` node moves along its declared slopes.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..symbolic.balls import FUNCTIONS, UNKNOWN, Ball, ball, from_fraction, magnitude
from ..symbolic.expr import COMPARISONS, INF, Expr, is_exact, postorder, substitute
from ..symbolic.naming import Wrt
from ..symbolic.primitives import PRIMITIVES
from .subject import Subject


class Place(enum.IntEnum):
    """What kind of point this is. A later member outranks an earlier one."""

    SMOOTH = 0
    TIE = 1  # exactly on a kink or a branch point
    UNDECIDED = 2  # at this precision
    SINGULAR = 3  # a step is undefined or has an infinite slope
    NOT_REAL = 4


@dataclass(frozen=True)
class Estimate:
    value: Ball
    scale: Ball  # |value| + sum of |input * d value / d input|


@dataclass(frozen=True)
class Differences:
    place: Place
    partials: dict[Wrt, Estimate]
    nearest_branch: float  # relative distance to the nearest branch point that is not a tie


_STEPS = ("floor", "ceil", "trunc", "rint")
_POLES = ("gamma", "lgamma", "digamma", "polygamma")
_ENDS = {
    name: (p.domain.low, p.domain.high)
    for name, p in PRIMITIVES.items()
    if (p.domain.low, p.domain.high) != (-math.inf, math.inf)
}
_Move = tuple[Callable[..., Ball], Sequence[int]]


def _same(x: Ball) -> Ball:
    return x


class Differencer:
    def __init__(self, subject: Subject) -> None:
        self.nodes = postorder([subject.formula])
        index = {node: i for i, node in enumerate(self.nodes)}
        self.args = [[index[arg] for arg in node.args] for node in self.nodes]
        self.columns = [subject.names.index(n.name) if n.name else -1 for n in self.nodes]
        self.input_count = len(subject.inputs)
        self.exact = is_exact(subject.formula)
        self.wrts = subject.partials()

    def place(self, point: Sequence[Ball]) -> Differences:
        """What kind of point this is, with no partials."""
        centre = _Centre(self, point)
        return Differences(centre.places[-1], {}, centre.nearest_branch)

    def angle_bits(self, point: Sequence[Ball]) -> int:
        """The bits before the point of the largest angle."""
        values, pairs = _Centre(self, point).values, zip(self.nodes, self.args, strict=True)
        angles = (values[args[0]] for node, args in pairs if node.op in ("sin", "cos", "tan"))
        return max([0, *(magnitude(angle) or 0 for angle in angles)])

    def __call__(self, point: Sequence[Ball], steps: Sequence[Ball]) -> Differences:
        """Differences at the working precision, with one step for each input."""
        centre = _Centre(self, point)
        place = centre.places[-1]
        if place > Place.TIE:
            return Differences(place, {}, centre.nearest_branch)
        corners = _Corners(self, centre, steps)
        # A path entry of i + input_count moves input i for real, through any stop_grad.
        real = 0 if self.exact else self.input_count
        partials = {}
        for wrt in self.wrts:
            value = corners.difference(wrt, ())
            slopes = [corners.difference((*wrt, i + real), ()) for i in range(self.input_count)]
            if abs(value) < 8 * sum(abs(slopes[i]) * steps[i] for i in wrt):
                value = ball(0)  # all that is left is the truncation error
            moved = [abs(x * slope) for x, slope in zip(point, slopes, strict=False)]
            partials[wrt] = Estimate(value, sum((m for m in moved if m.is_finite()), abs(value)))
        return Differences(place, partials, centre.nearest_branch)


class _Centre:
    """The formula at the point: each node's value, and how it follows its arguments nearby."""

    def __init__(self, graph: Differencer, point: Sequence[Ball]) -> None:
        self.graph = graph
        self.values: list[Any] = []
        self.places: list[Place] = []
        self.moves: dict[int, _Move] = {}
        self.nearest_branch = math.inf
        for i, node in enumerate(graph.nodes):
            value, place = UNKNOWN, Place.SMOOTH
            if node.op == "variable":
                value = point[graph.columns[i]]
                if graph.columns[i] < graph.input_count:
                    self.moves[i] = (_same, ())
            elif node.op == "number":
                value = from_fraction(node.value)
            elif node.op in ("select", "and", "or", "not"):
                value, place = self._logic(i, node.op, graph.args[i])
            else:
                place = max((self.places[a] for a in graph.args[i]), default=place)
                if place <= Place.TIE:
                    value, own = self._step(i, node.op, graph.args[i])
                    place = max(place, own)
            self.values.append(value)
            self.places.append(place)

    def _logic(self, i: int, op: str, args: list[int]) -> tuple[Any, Place]:
        first, place = self.values[args[0]], self.places[args[0]]
        if place > Place.TIE:
            return UNKNOWN, place
        if op == "not":
            return not first, place
        if op != "select" and first == (op == "or"):
            return first, place
        taken = args[2] if op == "select" and not first else args[1]
        self._follow(i, _same, [taken])
        return self.values[taken], max(place, self.places[taken])

    def _follow(self, i: int, function: Callable[..., Ball], args: Sequence[int]) -> None:
        if any(a in self.moves for a in args):
            self.moves[i] = (function, args)

    def _step(self, i: int, op: str, args: list[int]) -> tuple[Any, Place]:
        values = [self.values[a] for a in args]
        moving = any(a in self.moves for a in args)
        if op in ("stop_grad", "declared"):
            self._follow(i, _same, args)
            return values[0], Place.SMOOTH
        if op in COMPARISONS or op in ("min", "max", "abs", "sign"):
            return self._kink(i, op, args, moving)
        place = _place(op, values, [a in self.moves for a in args])
        if place:
            return UNKNOWN, place
        value = FUNCTIONS[op](*values)
        if op in ("i0e", "i1e") and moving and values[0].is_zero():  # the scale has the kink of abs
            self._follow(i, FUNCTIONS[op[:2]], args)
            return value, Place.TIE
        if op in _STEPS or op == "mod":
            x = values[0] / values[1] if op == "mod" else values[0]
            whole = x.floor() if op == "mod" else value
            if op == "mod":
                self._follow(i, lambda a, b: a - b * whole, args)
            edge = x + 0.5 if op == "rint" else x
            side, place = self._side(edge, (edge + 0.5).floor())
            return value, place if side or moving or place > Place.TIE else Place.SMOOTH
        self._follow(i, FUNCTIONS[op], args)
        is_known = value.is_finite() or self.graph.nodes[i] in (INF, -INF)
        return value, Place.SMOOTH if is_known else Place.UNDECIDED

    def _kink(self, i: int, op: str, args: list[int], moving: bool) -> tuple[Any, Place]:
        a, b = self.values[args[0]], self.values[args[1]] if len(args) == 2 else ball(0)
        inner = self.graph.nodes[args[0]]
        if len(args) == 1 and inner.op in ("add", "sub"):
            left, right = (self.values[k] for k in self.graph.args[args[0]])
            self._side(left, right if inner.op == "sub" else -right)
        side, place = self._side(a, b)
        if place == Place.UNDECIDED and self._are_twins(inner, self.graph.nodes[args[-1]]):
            place = Place.TIE
        if len(args) == 2 and args[0] == args[1]:
            side, place = 0, Place.SMOOTH
        elif place == Place.TIE and not moving:
            place = Place.SMOOTH
        if op in COMPARISONS:
            return COMPARISONS[op](side, 0), place
        if op == "sign":
            return ball(side), place
        if op == "abs":
            self._follow(i, lambda x: side * x, args)
            return side * a, place
        if not side:
            self._follow(i, lambda x, y: (x + y) / 2, args)
            return a, place
        taken = args[0] if (side > 0) == (op == "max") else args[1]
        self._follow(i, _same, [taken])
        return self.values[taken], place

    def _are_twins(self, a: Expr, b: Expr) -> bool:
        """Whether a kink is between the same steps on equal numbers, as `log(x)` and `log(y)` are
        at `x = y`. No precision would show that their difference is 0."""
        pairs = zip(self.graph.nodes, self.values, strict=False)
        known = {node: value for node, value in pairs if node.name}
        same = {x: next((y for y in known if known[y] == known[x]), x) for x in known}
        sides = a.args if a is b and a.op == "sub" else (a, b)
        return sides[0] is not sides[1] and len({substitute(x, same) for x in sides}) == 1

    def _side(self, a: Ball, b: Ball) -> tuple[int, Place]:
        if a == b:
            return 0, Place.TIE
        if not (a < b or a > b):
            return 0, Place.UNDECIDED
        gap, size = magnitude(a - b), magnitude(a)
        if gap is not None and size is not None:
            self.nearest_branch = min(
                self.nearest_branch, math.ldexp(1, max(-99, min(gap - size, 0)))
            )
        return (1 if a > b else -1), Place.SMOOTH


def _place(op: str, values: list[Ball], moving: list[bool]) -> Place:
    """Whether a primitive is undefined at `values`, or has no finite slope there."""
    if op == "nan" or (op == "mod" and values[1].is_zero()):
        return Place.NOT_REAL
    if op in _ENDS:
        low, high = _ENDS[op]
        if any(x < low or x > high for x in values):
            return Place.NOT_REAL
        ends = [moves for x, moves in zip(values, moving, strict=True) if x in (low, high)]
        singular = bool(ends) and (any(ends) or not FUNCTIONS[op](*values).is_finite())
    elif op == "pow":
        base, exponent = values
        if base < 0 and not exponent.contains_integer():
            return Place.NOT_REAL
        natural = not moving[1] and exponent.is_integer() and exponent >= 0
        singular = base.is_zero() and not natural and (any(moving) or not exponent > 0)
    elif op == "div":
        singular = values[1].is_zero()
    elif op in ("cbrt", "hypot", "atan2"):
        singular = any(moving) and all(value.is_zero() for value in values)
    else:
        singular = op in _POLES and values[-1].is_integer() and values[-1] <= 0
    return Place.SINGULAR if singular else Place.SMOOTH


class _Corners:
    """The formula after a path of small steps, the first of which is the first derivative taken."""

    def __init__(self, graph: Differencer, centre: _Centre, steps: Sequence[Ball]) -> None:
        self.graph, self.steps = graph, [*steps, *steps]
        needed = {len(graph.nodes) - 1}
        for i in reversed(centre.moves):
            if i in needed:
                needed.update(centre.moves[i][1])
        self.program = [(i, graph.nodes[i].op, *m) for i, m in centre.moves.items() if i in needed]
        self.known: dict[Wrt, list[Ball]] = {(): centre.values}
        # Most steps see only some of the inputs, and so have one value at many corners.
        self.shared: dict[tuple[int, ...], Ball] = {}
        self.differences: dict[tuple[Wrt, Wrt], Ball] = {}

    def difference(self, wrt: Wrt, later: Wrt) -> Ball:
        if self.graph.exact:
            wrt, later = tuple(sorted(wrt)), tuple(sorted(later))
        if not wrt:
            return self._values(later)[-1]
        if (wrt, later) not in self.differences:
            ahead = self.difference(wrt[:-1], (wrt[-1], *later))
            change = ahead - self.difference(wrt[:-1], later)
            self.differences[wrt, later] = change / self.steps[wrt[-1]]
        return self.differences[wrt, later]

    def _values(self, path: Wrt) -> list[Ball]:
        if path not in self.known:
            count = self.graph.input_count
            values = list(self.known[()])
            for i, op, function, args in self.program:
                if op == "variable":
                    column = self.graph.columns[i]
                    times = path.count(column) + path.count(column + count)
                    if times:
                        moved = values[i] + times * self.steps[column]
                        values[i] = self.shared.setdefault((i, times), moved)
                elif op not in ("stop_grad", "declared"):
                    key = (i, *[id(values[a]) for a in args])
                    if key not in self.shared:
                        self.shared[key] = function(*[values[a] for a in args])
                    values[i] = self.shared[key]
                elif path[0] >= count:
                    values[i] = values[args[0]]
                else:
                    before = self._values(path[1:])
                    pairs = zip(args[1::2], args[2::2], strict=True)
                    values[i] = sum(
                        (before[s] * (values[x] - before[x]) for x, s in pairs), before[i]
                    )
            self.known[path] = values
        return self.known[path]
