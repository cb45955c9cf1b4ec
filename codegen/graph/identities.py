"""Local rewrites of a row-wise formula. Each is an identity, so it holds at every order."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping

from gen_ops.symbolic.domain import Domain
from gen_ops.symbolic.expr import (
    NAN,
    ONE,
    Expr,
    any_of,
    call,
    fold,
    number,
    postorder,
    rebuild,
    select,
    spine,
    substitute,
)
from gen_ops.symbolic.primitives import LOGARITHMS, PRIMITIVES
from gen_ops.symbolic.ranges import value_range
from gen_ops.symbolic.rows import LENGTH, Levels, is_rowwise, mark, masked

from .norms import is_unit
from .signs import as_expm1, log1p_of, with_exact_ties
from .squares import with_squares

# Their slopes are real where they are not.
_REAL_SLOPES = (*LOGARITHMS, "atanh")
_ARCS = ("asin", "acos")


def in_standard_form(root: Expr, levels: Levels) -> Expr:
    """One spelling for what the later passes look for."""

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        match node.op, node.args:
            case "row_sum", (term,):
                return levels.total(term)
            case "row_max", (term,) if not levels.varies(term):
                return term
            case "softplus", (x,):
                return call("log1p", call("exp", x))
            case "log", (x,) if careful := log1p_of(x):
                return careful
            case "pow", (x, p) if x.op == "abs" and p.op == "number" and p.value % 2 == 0:
                return x.args[0] ** p
        return as_a_quotient(old, args)

    return fold(root, visit)


def in_careful_terms(root: Expr) -> Expr:
    """The identities that an elementwise or row-wise formula gets first."""
    return functools.reduce(fold, (with_exact_ties, by_addition, with_squares), root)


def by_half_angle(old: Expr, args: list[Expr]) -> Expr:
    """A hyperbolic or spherical distance, whose cosine would round it away, as that of a chord."""
    match (node := rebuild(old, args)).op, node.args:
        case "acosh", (c,) if c.op == "add" and ONE in c.args:
            return 2 * call("asinh", call("sqrt", c.args[c.args[0] is ONE] / 2))
        case "acos", (c,) if c.op == "sub" and c.args[0] is ONE:
            return 2 * call("asin", call("sqrt", c.args[1] / 2))
    return node


def by_addition(old: Expr, args: list[Expr]) -> Expr:
    """An angle with a margin, `cos(acos(c) + m)`, whose slopes would cancel for a small `m`."""
    node = rebuild(old, args)
    if node.op not in ("sin", "cos") or args[0].op not in ("add", "sub"):
        return node
    angles = args[0].args
    if (angles[0].op in _ARCS) == (angles[1].op in _ARCS) or not all(a.variables for a in angles):
        return node
    (sin_a, cos_a), (sin_b, cos_b) = map(_sine_and_cosine, angles)
    sin_b = sin_b if args[0].op == "add" else -sin_b
    return sin_a * cos_b + cos_a * sin_b if node.op == "sin" else cos_a * cos_b - sin_a * sin_b


def _sine_and_cosine(angle: Expr) -> tuple[Expr, Expr]:
    if angle.op not in _ARCS:
        return call("sin", angle), call("cos", angle)
    [own] = angle.args
    other = call("sqrt", (1 - own) * (1 + own))
    return (own, other) if angle.op == "asin" else (other, own)


def without_sigmoid(node: Expr, args: list[Expr]) -> Expr:
    return 1 / (1 + call("exp", -args[0])) if node.op == "sigmoid" else rebuild(node, args)


def as_a_quotient(old: Expr, args: list[Expr]) -> Expr:
    """Two differences that would cancel: `1 - a/(a + b)`, as in the tail of a sigmoid, and
    `sqrt(s + c**2) - c`, as in a Charbonnier loss."""
    match (node := rebuild(old, args)).op, node.args:
        case "sub", (one, share) if one is ONE and share.op == "div":
            part, whole = share.args
            if whole.op == "add" and part in whole.args:
                return whole.args[whole.args[0] is part] / whole
        case "sub", (root, floor) if root.op == "sqrt" and root.args[0].op == "add":
            for rest, square in (root.args[0].args, root.args[0].args[::-1]):
                if floor.variables and square in (floor**2, floor * floor):
                    return select(call("lt", root, 2 * floor), rest / (root + floor), node)
    return node


def _mean(term: Expr) -> Expr:
    return call("row_sum", term) / LENGTH


def is_centred(node: Expr) -> bool:
    return node.op == "sub" and node.args[1] is _mean(node.args[0])


def with_conventions(root: Expr, levels: Levels, domains: Mapping[str, Domain]) -> Expr:
    """The values and slopes that are promised at awkward points."""

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = as_expm1(old, args)
        match node.op, node.args:
            case "mul", (a, b) if is_weighted_log(a, b):
                weight, log = (b, a) if _is_log(a) else (a, b)
                if levels.varies(weight) and (levels.varies(log) or is_rowwise([log])):
                    return masked_log(a, b)
        return _with_curved_square(node, domains)

    return fold(root, visit)


def masked_log(a: Expr, b: Expr) -> Expr:
    """0 * log(0) is 0, as in an entropy. A NaN that was given stays one."""
    given = any_of(_is_given_nan(x) for side in (a, b) for x in _terms(side))
    ratios = {x: _by_parts(x) for x in _terms(a) + _terms(b) if _is_log_of_ratio(x)}
    return masked(substitute(a, ratios), substitute(b, ratios)) * select(given, NAN, 1)


def _with_curved_square(node: Expr, params: Collection[str]) -> Expr:
    """`abs(x)**p`, whose kink would hide its curvature at `p = 2`."""
    x, p = node.args if node.op == "pow" else (ONE, ONE)
    if not (signed := _magnitude_of(x)) or not p.variables:
        return node
    general = select(call("and", call("eq", signed, 0), call("lt", 0, p)), 0, node)
    return select(call("eq", p, 2), signed * signed, general) if p.name in params else general


def may_hide_a_slope(root: Expr) -> bool:
    """Whether an `abs` or `sign` meets its argument again in a product, and so may have no kink."""

    def kinks(node: Expr) -> set[Expr]:
        return {n.args[0] for n in postorder([node]) if n.op in ("abs", "sign") and n.variables}

    def is_smoothed(node: Expr) -> bool:
        if node.op == "pow":
            return node.args[1] is number(2) and bool(kinks(node.args[0]))
        sides = (node.args, node.args[::-1]) if node.op == "mul" else ()
        return any(not kinks(a).isdisjoint(postorder([b])) for a, b in sides)

    return any(map(is_smoothed, postorder([root])))


def _is_given_nan(term: Expr) -> Expr:
    """The `log(0/0)` of an entry that two distributions both leave out does not count."""
    is_nan = call("ne", term, term)
    if term.op in LOGARITHMS:  # so that a slope need not compute the logarithm
        is_nan = call("not", call("le", number(PRIMITIVES[term.op].domain.low), term.args[0]))
    if _is_log_of_ratio(term):
        return call("and", is_nan, any_of(call("ne", x, 0) for x in term.args[0].args))
    return is_nan


def _is_log_of_ratio(node: Expr) -> bool:
    return node.op == "log" and node.args[0].op == "div"


def _by_parts(log: Expr) -> Expr:
    """With the slopes of `log(a) - log(b)`, since an infinite ratio would make them 0."""
    a, b = log.args[0].args
    return call("declared", call("stop_grad", log), a, 1 / a, b, -1 / b)


def is_weighted_log(a: Expr, b: Expr) -> bool:
    return _is_log(a) != _is_log(b)


def _is_log(node: Expr) -> bool:
    """Whether `node` is a logarithm, or a sum with one."""
    return any(term.op in LOGARITHMS for term in _terms(node))


def _terms(node: Expr) -> list[Expr]:
    sums = ("add", "sub", "neg")
    return [term for term in spine([node], *sums) if term.op not in sums and term.variables]


def _magnitude_of(node: Expr) -> Expr | None:
    """`x` for `abs(x)`, and `x * unit` for `abs(x) * unit`, where the unit is a norm's."""
    if node.op == "mul" and node.args[0].op == "abs" and node.args[1].op == "select":
        return node.args[0].args[0] * node.args[1]
    return node.args[0] if node.op == "abs" else None


def with_nan_slopes(root: Expr, domains: Mapping[str, Domain], in_row: bool = False) -> Expr:
    """Where a step's value is NaN, so are its slopes. In a row, the value pays nothing for that."""

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if node.op not in _REAL_SLOPES or not node.variables:
            return node
        domain, [x] = PRIMITIVES[node.op].domain, args
        low, high = value_range(x, domains)
        below = [call("lt", x, number(domain.low))] if low < domain.low else []
        above = [call("lt", number(domain.high), x)] if high > domain.high else []
        flagged = node * select(any_of(below + above), NAN, 1)
        return call("same", node, flagged) if in_row and flagged is not node else flagged

    return fold(root, visit)


def with_exact_centring(root: Expr) -> Expr:
    """`x - mean(x)` takes away a second mean: that of what rounding the first one left."""
    rough: dict[Expr, Expr] = {}

    def visit(old: Expr, args: list[Expr]) -> Expr:
        # A scale need not wait for such care. A shift must, since it has to equal its entry.
        if is_unit(old):
            return fold(old, lambda n, a: rough.get(n) or rebuild(n, a))
        node = rebuild(old, args)
        if not is_centred(node):
            return node
        exact = recentred(node.args[0])
        rough[old] = exact.args[0]
        return exact

    return fold(root, visit)


def recentred(row: Expr) -> Expr:
    first = row - call("stop_grad", _mean(row))
    return first - _mean(first)


def with_marks(root: Expr) -> Expr:
    """A label only ever selects, so that no kernel uses one as an address."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "pick":
            return call("row_sum", select(call("ne", mark(args[1].name), 0), args[0], 0))
        return mark(args[0].name) if node.op == "one_hot" else rebuild(node, args)

    return fold(root, visit)
