"""What each partial should be at a point, the conventions at awkward points included."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..symbolic.balls import Ball, ball, magnitude, precision
from ..symbolic.evaluate import evaluate
from ..symbolic.expr import COMPARISONS, FALSE, INF, TRUE, is_exact, postorder, substitute
from ..symbolic.naming import Wrt
from .differences import Differencer, Differences, Estimate, Place
from .subject import Row, Subject

_STEP_BITS = 128  # far below the distance from a float to a singularity beside it
_MORE_BITS = (0, 1200, 4800)  # 1200 reaches the bottom of float64
_WIDEST_ANGLE = 2100  # bits, as in a product of two floats
_NEGLIGIBLE = 2.0**-990
_WITH_TAILS = ("exp", "sigmoid", "div")  # the last as in 1/(1 + exp(-x))
_RUNGS = (80, 160, 320)  # a limit is read off at 2**-rung from the point, or at 2**rung
_NEARER_INFINITY = (7, 8, 9)  # for formulas that cancel beyond any precision further out
# Unrelated ratios, so that no direction lies along a line such as x == y.
_DIRECTIONS = ((1.0, 0.4375, 1.8125, 0.6875, 1.3125), (0.5625, -1.1875, 0.8125, 1.6875, -0.3125))
# For a corner of the domain, where one of those alone is real and would agree with itself.
_SAME_SIGNS = ((0.6875, 1.5625, 0.3125, 1.1875, 0.8125), (1.4375, -0.3125, 1.0625, 0.5625, -1.8125))
_Side = dict[Wrt, Estimate] | Place  # the limits from one direction, or why there are none


class Status(enum.IntEnum):
    KNOWN = 0
    UNKNOWN = 1  # a real number that the reference could not pin down
    FREE = 2  # nothing is promised: a pole, or a derivative without a limit
    DIVERGES = 3  # NaN or an infinity: a derivative at a pole, or singular in several variables
    NOT_REAL = 4  # must be NaN
    NO_LIMIT = 5  # must be NaN, and the user is told


@dataclass(frozen=True)
class Truth:
    status: dict[Wrt, Status]
    known: dict[Wrt, Estimate]
    awkward: bool = False  # at a tie, a singular point or infinity
    nearest_branch: float = math.inf


class Reference:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.differencer = Differencer(subject)
        self.wrts = self.differencer.wrts
        waves = [n for n in postorder([subject.formula]) if n.op in ("sin", "cos", "tan", "mod")]
        self.oscillates = any(wave.variables for wave in waves)
        # The gamma functions have poles all the way down to -inf, and so no limit there.
        self.has_poles = any("gamma" in node.op for node in postorder([subject.formula]))
        # Far out, no precision tells which of two tails is the larger.
        self.has_band = sum(n.op in ("erf", "erfc") for n in postorder([subject.formula])) > 1
        logged = (n.args[0] for n in postorder([subject.formula]) if n.op == "log")
        pairs = (x.args for x in logged if x.op == "sub")
        self.has_band |= any(a.op == b.op and a.op in _WITH_TAILS for a, b in pairs)
        tests = (node for node in postorder([subject.formula]) if node.op in COMPARISONS)
        self._tests_for_inf = [t for t in tests if t.variables and {INF, -INF} & set(t.args)]

    def __call__(self, row: Row) -> Truth:
        if any(map(math.isinf, row)):
            return self._decided(row) or self._at_infinity(row)
        point = [ball(x) for x in row]
        found = self.differences(point)
        if found.place == Place.SINGULAR:
            return self._decided(row) or self._at_singularity(row)
        if found.place == Place.NOT_REAL:
            return Truth(dict.fromkeys(self.wrts, Status.NOT_REAL), {})
        if found.place == Place.UNDECIDED and self.has_band:
            return Truth(dict.fromkeys(self.wrts, Status.FREE), {})
        known = {wrt: estimate for wrt, estimate in found.partials.items() if settled(estimate)}
        if found.place == Place.TIE and () in known:
            known |= self._across_tie(row, known)
        status = dict.fromkeys(self.wrts, Status.UNKNOWN)
        # Real here but not beside it, as a negative base is when its whole exponent moves.
        status |= {w: Status.FREE for w, e in found.partials.items() if not e.value.is_finite()}
        status |= dict.fromkeys(known, Status.KNOWN)
        return Truth(status, known, found.place == Place.TIE, found.nearest_branch)

    def _decided(self, row: Row) -> Truth | None:
        """With each test such as `x == inf` decided at the point, since no limit would see it."""
        if not self._tests_for_inf:
            return None
        point = dict(zip(self.subject.names, row, strict=True))
        answers = {test: TRUE if evaluate(test, point) else FALSE for test in self._tests_for_inf}
        formula = substitute(self.subject.formula, answers)
        if is_exact(formula) != is_exact(self.subject.formula):  # it would list other partials
            return Truth(dict.fromkeys(self.wrts, Status.FREE), {}, awkward=True)
        return replace(Reference(replace(self.subject, formula=formula))(row), awkward=True)

    def differences(self, point: Sequence[Ball], finer: int = 0) -> Differences:
        sizes = [magnitude(x) for x in point]
        if self.oscillates:  # a step must be small beside a turn, however large the angle
            finer += min(self.differencer.angle_bits(point), _WIDEST_ANGLE)
        spread = [abs(size or 0) for size in sizes]
        # One variable can scale another, as in sin(x/a), so a step shrinks with the others.
        powers = [
            min(size or 0, 0) - _STEP_BITS - finer - max(spread[:i] + spread[i + 1 :], default=0)
            for i, size in enumerate(sizes[: len(self.subject.inputs)])
        ]
        lost = max(max(size or 0, 0) - power for size, power in zip(sizes, powers, strict=False))
        steps = [ball((1, power)) for power in powers]
        for more in _MORE_BITS:
            with precision((self.subject.order + 1) * lost + 96 + more):
                found = self.differencer(point, steps)
            done = found.partials and all(map(settled, found.partials.values()))
            if done or found.place > Place.UNDECIDED:
                break
        return found

    def _approach(self, points: Sequence[Sequence[Ball]], finer: int) -> _Side:
        """The limits along `points` of the partials that have one, or why there are none."""
        rungs = []
        for point in points:
            rungs.append(self.differences(point, finer))
            if rungs[-1].place > Place.TIE:
                return rungs[-1].place
        limits = {wrt: _limit([rung.partials[wrt] for rung in rungs]) for wrt in self.wrts}
        return {wrt: limit for wrt, limit in limits.items() if limit is not None}

    def _sides(self, row: Row, moved: int) -> list[_Side]:
        """Limits from opposite pairs of directions, moving the first `moved` variables."""
        sides: list[_Side] = []
        for direction in (*_DIRECTIONS, *_SAME_SIGNS)[: 4 if moved > 1 else 1]:
            if direction in _SAME_SIGNS and Place.NOT_REAL not in sides:
                break
            slopes = [direction[i % 5] * (1 + i // 5 / 8) for i in range(moved)]
            sides += self._both_ways(row, slopes)
        return sides

    def _both_ways(self, row: Row, slopes: Sequence[float]) -> Iterator[_Side]:
        """The first variables move by `slopes`, and the rest stay."""
        below = sum(abs(math.frexp(x)[1]) for x in row)
        slopes = [*slopes, *[0.0] * (len(row) - len(slopes))]
        for sign in (1, -1):
            with precision(4 * below + 1024):
                steps = (sign * ball((1, -k - below)) for k in _RUNGS)
                points = [[x + s * h for x, s in zip(row, slopes, strict=True)] for h in steps]
            yield self._approach(points, _RUNGS[-1] + below if any(row) else 0)

    def _across_tie(self, row: Row, known: Mapping[Wrt, Estimate]) -> dict[Wrt, Estimate]:
        """The partials whose one-sided limits agree, if the op is continuous here."""

        def agreeing(sides: Sequence[_Side]) -> dict[Wrt, Estimate]:
            limits = [side for side in sides if isinstance(side, dict)]
            agreed = {wrt: _agreed([side.get(wrt) for side in limits]) for wrt in self.wrts}
            if len(limits) < len(sides) or _agreed([agreed[()], known[()]]) is None:
                return {}
            found = {wrt: e for wrt, e in agreed.items() if e and e.value.is_finite()}
            # Half of a Hessian from its limits and half from the rules of a kink is neither.
            kinked = {(i, len(wrt)) for wrt in self.wrts if wrt not in found for i in wrt}
            whole = {wrt for wrt in found if kinked.isdisjoint((i, len(wrt)) for i in wrt)}
            whole |= {wrt for wrt in found if len({*wrt}) == 1 and wrt[1:] in found}
            return {wrt: limit for wrt, limit in found.items() if wrt and wrt in whole}

        moved = len(self.subject.inputs)
        found = agreeing(sides := self._sides(row, moved))
        if moved < 2 or all(_agreed([limit, known.get(wrt)]) for wrt, limit in found.items()):
            return found
        # Where three tie in a `max`, one may have led on none of those sides. Here each does.
        for turn in range(moved):
            sides += self._both_ways(row, [4.3125 ** ((i + turn) % moved) for i in range(moved)])
        return agreeing(sides)

    def _at_singularity(self, row: Row) -> Truth:
        if _hides_limits(row):
            return Truth(dict.fromkeys(self.wrts, Status.FREE), {}, awkward=True)
        sides = self._sides(row, len(self.subject.inputs))
        if Place.SINGULAR in sides:  # the data or a param is what makes it singular
            sides = self._sides(row, len(row))
        limits = [side for side in sides if isinstance(side, dict)]
        agreed = {wrt: _agreed([side.get(wrt) for side in limits]) for wrt in self.wrts}
        value, status = agreed[()], dict.fromkeys(self.wrts, Status.FREE)
        if value and value.value.is_finite() and len(limits) == len(sides):
            for wrt in self.wrts:
                if len(wrt) == 1:  # the tip of a norm has the mean of opposite slopes
                    pairs = zip(limits[::2], limits[1::2], strict=True)
                    means = [_mean(a.get(wrt), b.get(wrt)) for a, b in pairs]
                    agreed[wrt] = agreed[wrt] or _agreed(means)
        elif value is None:
            bounded = all(() not in side or side[()].value.is_finite() for side in limits)
            if limits and bounded and len(self.subject.formula.variables) == 1:
                status[()] = Status.NO_LIMIT
            agreed = {}
        known = {wrt: estimate for wrt, estimate in agreed.items() if estimate}
        return self._limits(status, known)

    def _at_infinity(self, row: Row) -> Truth:
        status = dict.fromkeys(self.wrts, Status.FREE)
        # With several infinities only the value counts, and only if it is the same whichever leads.
        leaders = [i for i, x in enumerate(row) if math.isinf(x)]
        wrts, leaders = (self.wrts, leaders) if len(leaders) == 1 else ([()], [*leaders, -1])
        hidden = _hides_limits(row) or (self.has_poles and -math.inf in row)
        sides = [] if hidden else [self._far_out(row, leader) for leader in leaders]
        agreed = {wrt: _agreed([side.get(wrt) for side in sides]) for wrt in wrts}
        known = {
            w: e for w, e in agreed.items() if e and (e.value.is_finite() or not self.oscillates)
        }
        return self._limits(status, known)

    def _far_out(self, row: Row, leader: int) -> dict[Wrt, Estimate]:
        signs = [int(math.copysign(1 + (i == leader), x)) for i, x in enumerate(row)]
        for rungs in (_RUNGS, _NEARER_INFINITY):
            with precision(512):  # off the whole numbers, where x - floor(x) would seem to settle
                sizes = [ball((1, k)) + 2.0**-i for i, k in enumerate(rungs, start=2)]
                pairs = list(zip(row, signs, strict=True))
                points = [
                    [s * size if math.isinf(x) else ball(x) for x, s in pairs] for size in sizes
                ]
            limits = self._approach(points, rungs[-1])  # exp(x*x) needs a step below 1/x
            if limits != Place.UNDECIDED:
                break
        return limits if isinstance(limits, dict) else {}

    def _limits(self, status: dict[Wrt, Status], known: dict[Wrt, Estimate]) -> Truth:
        pole = () not in known or not known[()].value.is_finite()
        lenient = pole or len(self.subject.formula.variables) > 1
        for wrt, estimate in known.items():
            diverges = lenient and wrt and not estimate.value.is_finite()
            status[wrt] = Status.DIVERGES if diverges else Status.KNOWN
        return Truth(status, known, awkward=True)


def _hides_limits(row: Row) -> bool:
    """Whether a variable is too extreme for a trend to be read, as y = 1e-6 is in 0**y."""
    return any(abs(math.frexp(x)[1]) > (30 if len(row) == 1 else 6) for x in row)


def settled(estimate: Estimate) -> bool:
    if estimate.value.rel_accuracy_bits() > 60 and estimate.scale.rel_accuracy_bits() > 10:
        return True  # as most are, at a tenth of the cost
    room = estimate.scale.mid() * 2.0**-58 + _NEGLIGIBLE
    return bool(estimate.value.rad() < room and estimate.scale.rad() < room * 2.0**50)


def _trend(first: Ball, second: Ball, third: Ball) -> Ball | None:
    if abs(third - second) < abs(third) * 2.0**-60:
        return third
    recedes = abs(third) > 1.25 * abs(second) or abs(third - second) > 8
    if recedes and (third - second) / (second - first) > 1.4:
        return ball(math.inf if third > second else -math.inf)
    shrinks = abs(third) < abs(second) * 2.0**-8 and abs(second) < abs(first) * 2.0**-4
    return ball(0) if shrinks or abs(third) < _NEGLIGIBLE * 4 else None


def _limit(estimates: Sequence[Estimate]) -> Estimate | None:
    if not all(map(settled, estimates)):
        return None
    with precision(128):
        value = _trend(*(estimate.value for estimate in estimates))
        _, before, last = scales = [estimate.scale for estimate in estimates]
        # A scale has few digits. If it runs away, a 0 means only that the step was too long.
        scale = last if abs(last - before) < last / 8 else _trend(*scales)
    if value is None or (estimates[-1].value.is_zero() and last > before * 2.0**1000):
        return None
    return Estimate(value, scale if scale is not None and scale.is_finite() else abs(value))


def _agreed(estimates: Sequence[Estimate | None]) -> Estimate | None:
    present = [estimate for estimate in estimates if estimate]
    if not present or len(present) < len(estimates):
        return None
    first = present[0].value
    room = abs(first) * 2.0**-50 + _NEGLIGIBLE  # a 0 whose terms cancel is never exact
    close = (e.value == first or abs(e.value - first) < room for e in present)
    return present[0] if all(close) else None


def _mean(a: Estimate | None, b: Estimate | None) -> Estimate | None:
    if not (a and b and a.value.is_finite() and b.value.is_finite()):
        return None
    total = a.value + b.value
    cancelled = abs(total) < abs(a.value) * 2.0**-50
    return Estimate(ball(0) if cancelled else total / 2, a.scale)
