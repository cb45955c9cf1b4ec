"""A region, which is a few bounds that hold together: as a condition, and tidied for a reader."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.caveat import Bound
from gen_ops.symbolic.domain import FiniteSet
from gen_ops.symbolic.expr import Expr, all_of, any_of, call, number
from gen_ops.symbolic.ranges import value_range

from ..graph.machine import to_machine

Region = tuple[Bound, ...]
ORDINARY = (2.0**-7, 2.0**5)  # sizes


def within(regions: Sequence[Region]) -> Expr:
    """The condition that a point is in one of them."""

    def holds(bound: Bound) -> Expr:
        x = to_machine(bound.quantity)
        if bound.magnitude and x.op == "div" and bound.low <= 0 < bound.high < math.inf:
            return call("lt", abs(x.args[0]), number(bound.high) * abs(x.args[1]))
        x = abs(x) if bound.magnitude else x
        low = [call("le", number(bound.low), x)] * (bound.low > -math.inf)
        return all_of(low + [call("le", x, number(bound.high))] * (bound.high < math.inf))

    return any_of(all_of(map(holds, region)) for region in regions)


def tidied(bounds: Sequence[Bound], subject: Subject) -> Region:
    return _with_signs([_in_domain(_outwards(bound), subject) for bound in bounds])


def distinct(regions: Sequence[Region]) -> tuple[Region, ...]:
    """Without those that lie inside another."""
    return tuple(r for r in dict.fromkeys(regions) if not any(_holds(w, r) for w in regions))


def _holds(wide: Region, narrow: Region) -> bool:
    """Whether each bound of `wide` follows from one of `narrow`, and the two differ."""

    def follows(a: Bound, b: Bound) -> bool:
        is_alike = (a.quantity, a.magnitude) == (b.quantity, b.magnitude)
        return is_alike and a.low <= b.low and b.high <= a.high

    return {*wide} != {*narrow} and all(any(follows(a, b) for b in narrow) for a in wide)


def _outwards(bound: Bound) -> Bound:
    """A band of extreme sizes goes on to the extreme, since few points lie further out."""
    near, far = sorted((bound.low, bound.high), key=abs)
    if near * far <= 0 or math.isinf(far):
        return bound
    if abs(near) > ORDINARY[1]:
        far = math.copysign(math.inf, far)
    elif abs(far) < ORDINARY[0]:
        near = 0.0
    return replace(bound, low=min(near, far), high=max(near, far))


def _in_domain(bound: Bound, subject: Subject) -> Bound:
    """With a label's own values for its ends, and no end that the domains imply."""
    quantity, domain = bound.quantity, subject.domain(bound.name)
    labels = domain.values if isinstance(domain, FiniteSet) and not bound.magnitude else ()
    if held := [x for x in labels if bound.low <= x <= bound.high]:
        return replace(bound, low=min(held), high=max(held))
    low, high = value_range(abs(quantity) if bound.magnitude else quantity, subject.domains)
    if bound.high == low or bound.low == high:  # only an end of the range
        return replace(bound, low=max(bound.low, low), high=min(bound.high, high))
    bound = replace(bound, low=-math.inf) if bound.low <= low < bound.high else bound
    return replace(bound, high=math.inf) if bound.high >= high > bound.low else bound


def _with_signs(bounds: Sequence[Bound]) -> Region:
    """`x > 2 and |x| < 9` reads better as `2 < x < 9`, and `|x| <= 0` as `x = 0`."""
    signed = {bound.quantity: bound for bound in bounds if not bound.magnitude}
    sizes = []
    for size in (bound for bound in bounds if bound.magnitude):
        own = signed.get(
            size.quantity, replace(size, low=-math.inf, high=math.inf, magnitude=False)
        )
        if own.low >= 0 or own.high <= 0 or size.high == 0:
            low, high = max(size.low, 0), size.high
            low, high = (0.0 - high, 0.0 - low) if own.high <= 0 else (low, high)
            signed[size.quantity] = replace(own, low=max(own.low, low), high=min(own.high, high))
        else:
            sizes.append(size)
    return tuple(
        bound
        for bound in (*signed.values(), *sizes)
        if bound.high < math.inf or bound.low > (0 if bound.magnitude else -math.inf)
    )
