"""Carry each exponential's exponent apart from the rest, so that a ratio or a log cancels it.

A sum of exponentials becomes exp(pivot) times a sum of numbers no larger than 1. The nodes
`pivot(u, sign, kept, *slopes)` and `centred(...)` stand for the `u` at which `sign * u` is largest
among the `kept` entries, and for `u` minus that. Each sum of `exp(slope * u)` whose slope has that
sign shares them. `pivots` writes them out.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gen_ops.symbolic.domain import Domain
from gen_ops.symbolic.expr import (
    INF,
    NAN,
    ONE,
    TRUE,
    ZERO,
    Expr,
    call,
    fold,
    number,
    postorder,
    rebuild,
    select,
)
from gen_ops.symbolic.ranges import value_range
from gen_ops.symbolic.rows import LENGTH, Levels, is_rowwise, masked

from .identities import is_centred
from .polynomial import Polynomial, expand
from .signs import open_range

_LOGS = {"log": ONE, "log2": call("log", 2), "log10": call("log", 10)}
EXPONENTIALS = ("exp", "exp2", "expm1", "sinh", "cosh")
_ON_LOGS = {"mul": "add", "div": "sub", "pow": "mul"}
_DEEPEST = 4  # choices of the largest term that are opened; a long sum would grow as its square
# Steps through which an overflow passes.
_UNBOUNDED = ("add", "sub", "neg", "mul", "abs", "max", "pow", "select", "row_sum", "row_max")


class Split(NamedTuple):
    """`mantissa * exp(exponent)`."""

    mantissa: Expr
    exponent: Polynomial

    @property
    def negated(self) -> Split:
        return Split(-self.mantissa, self.exponent)


class Value(NamedTuple):
    plain: Expr
    split: Split | None = None
    may_overflow: bool = False

    @property
    def parts(self) -> Split:
        return self.split or Split(self.plain, Polynomial())


def is_dominated(total: Expr) -> Expr:
    """Whether one term, which is 1, is more than half of a shifted sum."""
    return call("and", call("le", 1, total), call("lt", total, 2))


def unfloored(
    roots: Sequence[Expr], params: Collection[str], through: Collection[str] | None = None
) -> list[Expr]:
    """The steps of a divisor, a root or a logarithm to which no constant or param is added."""

    def shown(node: Expr) -> tuple[Expr, ...]:
        floors = (a for a in node.args if a is not ZERO and a.variables <= {*params})
        is_open = through is None or node.op in through
        return node.args if is_open and not (node.op in ("add", "max") and any(floors)) else ()

    nodes = postorder(roots)
    below = [node.args[1] for node in nodes if node.op == "div"]
    below += (node.args[0] for node in nodes if node.op in (*_LOGS, "log1p", "sqrt"))
    below += (n.args[0] for n in nodes if n.op == "pow" and n.args[1].value < 1)
    return postorder(below, shown)


def sigmoids_need_a_shift(roots: Sequence[Expr], params: Collection[str]) -> bool:
    """A sigmoid can only underflow. That matters beside an exponential that may overflow, and where
    it is `unfloored`."""
    grows = any(node.op in (*EXPONENTIALS, "softplus") for node in postorder(roots))
    return grows or any(node.op == "sigmoid" for node in unfloored(roots, params))


class Shifter:
    def __init__(
        self, levels: Levels, domains: Mapping[str, Domain], inputs: Collection[str]
    ) -> None:
        self._levels, self._domains, self._inputs = levels, domains, inputs
        self._known: dict[Expr, Value] = {}
        self._logs: dict[Expr, Expr] = {ONE: ZERO}  # careful logarithms of positive mantissas
        self._signed_logs: dict[Expr, Expr] = {}  # and of those that may be negative
        self._excess: dict[Expr, Expr] = {ONE: ZERO}  # over 1, of a sum of bare exponentials
        self._choices: dict[Expr, tuple[Expr, Polynomial, Polynomial]] = {}
        self._slopes: dict[tuple[Expr, ...], dict[Expr, None]] = {}  # that share each pivot
        self.unshifted: list[Expr] = []  # reductions, as typed, whose overflow would be needless

    def __call__(self, roots: Sequence[Expr]) -> list[Expr]:
        def with_slopes(old: Expr, args: list[Expr]) -> Expr:
            slopes = self._slopes.get(old.args, ()) if old.op in ("pivot", "centred") else ()
            return rebuild(old, [*args, *slopes])

        forms = [fold(root, self._visit, self._known).plain for root in roots]
        return [fold(form, with_slopes) for form in forms]

    def overflows(self, node: Expr) -> bool:
        """Whether it is an exponential whose exponent has no bound."""
        return (node.op in EXPONENTIALS and self._is_unbounded(node)) or self._grows(node)

    def _visit(self, node: Expr, args: list[Value]) -> Value:
        typed = rebuild(node, [arg.plain for arg in args])
        if not node.variables:
            return Value(typed)
        if node.op in (*_LOGS, "log1p", "div", "sqrt"):
            last = args[-1]
            if last.may_overflow and not last.split and is_rowwise(node.args[-1:]):
                self.unshifted.append(node.args[-1])
        if node.op == "sub" and ONE in node.args:
            share = args[is_first := node.args[0] is ONE].parts
            if found := self._complement(share):
                rest, parts = found
                return Value(rest, parts) if is_first else Value(-rest, parts.negated)
        if node.op == "expm1" and self._is_unbounded(typed):
            return Value(typed, self._one_less(self._power(self._linear(*typed.args)))[1].negated)
        if node.op == "log1p" and (found := self._complement(args[0].parts.negated)):
            return Value(self._log(found[1]))
        if node.op in _LOGS and args[0].split:
            return Value(self._log(args[0].split) / _LOGS[node.op])
        if node.op == "log1p" and args[0].split:
            shifted = self._log(self._added(Value(ONE).parts, args[0].split))
            if self._careful_log(args[0].split.mantissa):
                return Value(shifted)
            # A small mantissa would make the exponent cancel.
            return Value(select(call("lt", abs(args[0].plain), 1), typed, shifted))
        split = self._carried(node.op, args) or self._born(typed)
        inherits = node.op in _UNBOUNDED and any(arg.may_overflow for arg in args)
        may_overflow = inherits or self.overflows(typed)
        if split is None:
            return Value(typed, None, may_overflow)
        splits = [arg.split is not None for arg in args]
        exponent_shrinks = {"mul": all(splits), "div": splits[-1], "sqrt": True, "pow": splits[0]}
        if exponent_shrinks.get(node.op):
            return Value(self._joined(split), split, may_overflow and node.op == "mul")
        if node.op == "mul":
            typed = self._masked_product(args[0].plain, args[1].plain)
        return Value(typed, split, may_overflow)

    def _complement(self, share: Split) -> tuple[Expr, Split] | None:
        """`1 - p` from the logarithm of `p`, which keeps the digits that a softmax loses near 1."""
        if not (own := self._careful_log(share.mantissa)):
            return None
        return self._one_less(self._power(share.exponent) + own)

    def _one_less(self, log: Expr) -> tuple[Expr, Split]:
        """`1 - exp(log)`, plain and split."""
        is_over = call("lt", 0, log)
        below = select(is_over, -log, log)
        rest = select(is_over, 1, -1) * call("expm1", below)
        fine = select(is_over, NAN, call("log1p", -call("exp", below)))
        self._signed_logs[rest] = select(call("lt", below, -1), fine, call("log", rest))
        exponent = self._either(is_over, Polynomial.of(log), Polynomial())
        return -call("expm1", log), Split(rest, exponent)

    def _careful_log(self, mantissa: Expr) -> Expr | None:
        """For a product of powers of shifted sums, which is positive."""
        if mantissa in self._logs or mantissa.op not in _ON_LOGS:
            return self._logs.get(mantissa)
        a, b = mantissa.args
        first, second = self._careful_log(a), b if mantissa.op == "pow" else self._careful_log(b)
        return first and second and call(_ON_LOGS[mantissa.op], first, second)

    def _is_unbounded(self, node: Expr) -> bool:
        low, high = value_range(node.args[0], self._domains)
        return high == math.inf or (low == -math.inf and node.op in ("sinh", "cosh"))

    def _grows(self, node: Expr) -> bool:
        """Whether it is `b**x`, with a base of params or the row's length and an input in `x`."""
        base, power = node.args if node.op == "pow" else (ONE, ONE)
        is_fixed = base is LENGTH or base.variables <= self._domains.keys()
        return is_fixed and not power.variables.isdisjoint(self._inputs)

    def _is_positive(self, base: Expr) -> bool:
        return base is LENGTH or open_range(base, self._domains)[0] > 0

    def _born(self, node: Expr) -> Split | None:
        match node.op, node.args:
            case "exp", (power,):
                return Split(ONE, self._linear(power))
            case "exp2", (power,):
                return Split(ONE, self._linear(power * _LOGS["log2"]))
            case "pow", (base, power) if (
                base.op == "number" or self._grows(node)
            ) and self._is_positive(base):
                return Split(ONE, self._linear(power * call("log", base)))
            case "cosh", (power,):
                up = self._linear(power)
                return self._added(Split(ONE / 2, up), Split(ONE / 2, -up))
            case "sinh", (power,) if self._is_unbounded(node):
                size = call("expm1", -2 * (far := select(call("lt", power, 0), -power, power)))
                return Split(select(call("lt", power, 0), size, -size) / 2, self._linear(far))
        return None

    def _linear(self, power: Expr) -> Polynomial:
        """`power` with its per-row factors and reductions brought out, and the rest as typed."""

        def splits(node: Expr) -> bool:
            per_row = [arg for arg in node.args if not self._levels.varies(arg)]
            if node.op in ("mul", "div"):
                return bool(per_row)
            # A centred row is met whole elsewhere, as in `u[label]`.
            return is_rowwise(per_row) and not is_centred(node)

        return expand(power, splits)

    def _carried(self, op: str, args: Sequence[Value]) -> Split | None:
        """The split form of a step, if an argument has one."""
        if not any(arg.split for arg in args):
            return None
        a, b = args[0].parts, args[-1].parts
        match op:
            case "neg" | "abs":
                return Split(
                    a.mantissa if a.mantissa is ONE and op == "abs" else call(op, a[0]), a[1]
                )
            case "stop_grad":
                return Split(call(op, a.mantissa), Polynomial.of(call(op, a.exponent.expr())))
            case "mul":
                return Split(a.mantissa * b.mantissa, a.exponent + b.exponent)
            case "div":
                return Split(a.mantissa / b.mantissa, a.exponent - b.exponent)
            case "add" | "sub":
                return self._added(a, b if op == "add" else b.negated)
            case "sqrt" | "pow" if args[0].split:
                power = args[1].plain if op == "pow" else ONE / 2
                mantissa = ONE if a.mantissa is ONE else a.mantissa**power
                return Split(mantissa, a.exponent * self._linear(power))
            case "select":
                return self._selected(args[0].plain, args[1].parts, b)
            case "pick":
                return self._picked(a, args[1].plain)
            case "row_sum":
                return self._summed(a)
        return None

    def _selected(self, condition: Expr, a: Split, b: Split) -> Split:
        mantissa = select(condition, a.mantissa, b.mantissa)
        if b.mantissa is ZERO or a.mantissa is ZERO:
            return Split(mantissa, a.exponent if b.mantissa is ZERO else b.exponent)
        return Split(mantissa, self._either(condition, a.exponent, b.exponent))

    def _either(self, condition: Expr, a: Polynomial, b: Polynomial) -> Polynomial:
        if a == b:
            return a
        choice = select(condition, self._power(a), self._power(b))
        self._choices[choice] = condition, a, b
        return Polynomial.of(choice)

    def _added(self, a: Split, b: Split) -> Split:
        """The sum, in units of its larger exponential."""
        if a.exponent == b.exponent:
            return Split(a.mantissa + b.mantissa, a.exponent)
        lead, lag = self._power(a.exponent - b.exponent), self._power(b.exponent - a.exponent)
        first = call("and", call("le", 0, lead), call("ne", a.mantissa, 0))
        first = call("or", first, call("eq", b.mantissa, 0))
        # Two masked entries have no gap between them.
        is_masked = [call("eq", self._power(part.exponent), -INF) for part in (a, b) if part[1]]
        gap = select(first, lag, lead)
        if len(is_masked) == 2:
            gap = select(call("and", *is_masked), 0, gap)
        rest = masked(select(first, b.mantissa, a.mantissa), call("exp", gap))
        mantissa = select(first, a.mantissa, b.mantissa) + rest
        if a.mantissa in self._excess and b.mantissa in self._excess:
            excess = select(first, self._excess[a.mantissa], self._excess[b.mantissa]) + rest
            self._excess[mantissa], self._logs[mantissa] = excess, call("log1p", excess)
        elif a.mantissa is ONE or b.mantissa is ONE:
            own, other = map(self._careful_log, (a.mantissa, b.mantissa))
            if own and other:
                ratio = rest / select(first, a.mantissa, b.mantissa)
                self._logs[mantissa] = select(first, own, other) + call("log1p", ratio)
            else:
                is_one = first if a.mantissa is ONE else call("not", first)
                fine, rough = call("log1p", rest), call("log", mantissa)
                self._signed_logs[mantissa] = select(is_one, fine, rough)
        return Split(mantissa, self._either(first, a.exponent, b.exponent))

    def _picked(self, row: Split, label: Expr) -> Split:
        def at_label(node: Expr) -> Expr:
            if node.op == "div" and node.args[1] in self._signed_logs:
                return at_label(node.args[0]) / at_label(node.args[1])
            return call("pick", node, label) if self._levels.varies(node) else node

        groups = row.exponent.grouped(self._levels.varies).items()
        picked = (Polynomial.of(at_label(atom)) * factor for atom, factor in groups)
        return Split(at_label(row.mantissa), sum(picked, Polynomial()))

    def _summed(self, row: Split) -> Split:
        groups = row.exponent.grouped(self._levels.varies)
        shared = groups.pop(ONE, Polynomial())
        if not groups:
            return Split(self._levels.total(row.mantissa), shared)
        is_scaled = row.mantissa is not ONE and not self._levels.varies(row.mantissa)
        if is_scaled and self._careful_log(row.mantissa):
            total, exponent = self._summed(Split(ONE, row.exponent))
            return Split(row.mantissa * total, exponent)
        if len(groups) > 1:
            # An inner sum's shift stays with its row, where it cancels.
            shared = shared.grouped(lambda atom: atom.op == "pivot").get(ONE, Polynomial())
            groups = {self._power(row.exponent - shared): Polynomial.of(ONE)}
        [(u, slope)] = groups.items()
        # An entry whose weight is 0 must not set the shift, or all the others could underflow.
        weight = _weight(row.mantissa, u, self._levels)
        kept = TRUE if weight is ONE else call("ne", weight, 0)
        pivot, centred = self._pivot(u, slope.expr(), kept)
        power = (slope * Polynomial.of(centred)).expr()
        terms = call("exp", power)
        total = call("row_sum", self._masked_product(row.mantissa, terms))
        if row.mantissa is ONE:
            self._remember_logs(total, terms, call("eq", u, pivot))
        elif weight is row.mantissa:
            self._signed_logs[total] = _weighted_log(total, call("eq", u, pivot))
        return Split(total, shared + slope * Polynomial.of(pivot))

    def _pivot(self, u: Expr, slope: Expr, kept: Expr) -> tuple[Expr, Expr]:
        low, high = value_range(slope, self._domains)
        sign = ONE if low >= 0 else -ONE if high <= 0 else select(call("lt", slope, 0), -1, 1)
        key: tuple[Expr, ...] = u, sign, kept
        if is_rowwise([slope]):  # which may wait for the other sums' pivot
            key += (slope,)
        else:
            self._slopes.setdefault(key, {})[slope] = None
        return call("pivot", *key), call("centred", *key)

    def _remember_logs(self, total: Expr, terms: Expr, leads: Expr) -> None:
        others = call("row_sum", select(leads, 0, terms))
        self._logs[total] = select(is_dominated(total), call("log1p", others), _log_or_mask(total))
        # Near 1, the mean has lost the digits that its logarithm needs.
        mean, rough = total / LENGTH, _log_or_mask(total / LENGTH)
        fine = call("log1p", call("row_sum", call("expm1", terms.args[0])) / LENGTH)
        is_near_one = call("and", call("lt", ONE / 2, mean), call("le", mean, 1))
        self._logs[mean] = rough + call("stop_grad", select(is_near_one, fine - rough, 0))

    def _log(self, split: Split) -> Expr:
        return self._power(split.exponent) + self._log_mantissa(split.mantissa)

    def _log_mantissa(self, mantissa: Expr) -> Expr:
        if found := self._careful_log(mantissa) or self._signed_logs.get(mantissa):
            return found
        if mantissa.op == "div" and mantissa.args[1] in self._logs:
            return self._log_mantissa(mantissa.args[0]) - self._logs[mantissa.args[1]]
        typed = _log_or_mask(mantissa) if mantissa.op == "row_sum" else call("log", mantissa)
        if mantissa.op == "div" and (below := mantissa.args[1]) in self._signed_logs:
            apart = self._log_mantissa(mantissa.args[0]) - self._signed_logs[below]
            return select(call("lt", 0, below), apart, typed)
        return typed

    def _joined(self, split: Split) -> Expr:
        if not split.exponent:
            return split.mantissa
        return self._masked_product(split.mantissa, call("exp", self._power(split.exponent)))

    def _masked_product(self, a: Expr, b: Expr) -> Expr:
        """A weight of 0 hides an overflow, and exp(-inf) hides the -inf in the other factor."""
        return masked(a, b) if self._levels.varies(a) and self._levels.varies(b) else a * b

    def _power(self, exponent: Polynomial, depth: int = _DEEPEST) -> Expr:
        """The exponent as an expression, with what cancels in a branch cancelled there."""
        groups = exponent.grouped(self._choices.__contains__)
        rest = groups.pop(ONE, Polynomial())
        if depth and rest and len(groups) == 1:
            [(choice, factor)] = groups.items()
            if choice in self._choices:
                condition, a, b = self._choices[choice]
                sides = (self._power(rest + factor * p, depth - 1) for p in (a, b))
                return select(condition, *sides)
        return self._ordered(exponent)

    def _ordered(self, exponent: Polynomial) -> Expr:
        shared = exponent.grouped(self._levels.varies).get(ONE, Polynomial())
        return (exponent - shared).expr() + shared.expr()


def _log_or_mask(total: Expr) -> Expr:
    """A row that is all masked has the logarithm -inf, and no slope."""
    return select(call("eq", total, 0), number(-math.inf), call("log", total))


def _weighted_log(total: Expr, leads: Expr) -> Expr:
    """With the digits of the other terms, if one term leads and its weight is 1, as in a mask."""
    [terms] = total.args
    excess = call("row_sum", terms - select(call("and", leads, call("eq", terms, 1)), 1, 0))
    has_one = call("and", is_dominated(total), call("lt", abs(total - excess - 1), ONE / 2))
    return select(has_one, call("log1p", excess), _log_or_mask(total))


def _weight(mantissa: Expr, u: Expr, levels: Levels) -> Expr:
    """The factors of `mantissa` that can mask an entry of `u`."""
    weight, waiting = ONE, [mantissa]
    while waiting:
        factor = waiting.pop()
        if factor.op in ("mul", "div", "neg"):
            waiting += factor.args if factor.op == "mul" else factor.args[:1]
        elif levels.varies(factor) and (
            factor.op == "select" or factor.variables.isdisjoint(u.variables)
        ):
            weight *= select(call("eq", factor, 0), 0, 1) if weight is not ONE else factor
    return weight
