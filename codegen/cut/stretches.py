"""The elementwise stretches between a row's reductions, each of which is stabilised like an op.

A stretch leaves in sight what the row identities need: an exponential or a power that a sum
passes on to a log, a root or a ratio, and the weight of a logarithm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.expr import (
    CONDITIONS,
    ONE,
    TRUE,
    ZERO,
    Expr,
    any_of,
    call,
    fold,
    number,
    postorder,
    rebuild,
    select,
    substitute,
    variable,
)
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.rows import is_rowwise

from ..graph.conditions import unless_hidden
from ..graph.inners import narrows
from ..graph.machine import RARELY, to_machine, without_mark
from ..graph.norms import is_huge
from ..graph.words import quoted
from ..program import Dtype
from ..stabilise import Stabilised
from ..stabilise.conventions import off_set
from .far_factors import beyond_a_shift, carried, exposed
from .gather import gathered, is_piecewise_polynomial, with_weights_apart
from .in_sight import (
    GROWING,
    growing_factors,
    has_a_hole,
    is_wanted,
    offset_exponents,
    soars,
    watched,
)
from .joints import is_steep
from .near_zero import faults_near_zero
from .poles import regrouped
from .reduced import reduced_part
from .tips import with_curved_tips, without_tips
from .weighted_logs import has_ordinary_zeros, has_sum_at_a_log, is_unmasked, weighted_logs

Solver: TypeAlias = Callable[[Subject], tuple[Mapping[Wrt, Expr], Stabilised]]
_STRETCH = "stretch"  # (its number, its operands)
_INNER = variable("u")


@dataclass(frozen=True)
class Stretch:
    typed: Expr
    subject: Subject
    operands: Sequence[Expr]  # what the subject's variables stand for
    plain: Mapping[Wrt, Expr]
    stable: Stabilised
    unmasked: Expr = TRUE  # elsewhere the row's masks give the result

    @property
    def title(self) -> str:
        """As a warning names it."""
        pairs = zip(self.subject.names, self.operands, strict=True)
        legend = " and ".join(f"{name} = {quoted(x)}" for name, x in pairs if x.name != name)
        return f"{quoted(self.subject.formula)} with {legend}" if legend else quoted(self.typed)

    def tower(self, dtype: Dtype, wrt: Wrt = ()) -> Expr:
        """A partial's stable form, whose declared slopes are those of the next order."""
        wrt = wrt if wrt in self.plain else tuple(sorted(wrt))
        plain, pairs = self.plain[wrt], []
        for i, name in enumerate(self.subject.inputs):
            slope = differentiate(plain, name)
            if len(wrt) == self.subject.order:
                pairs += [variable(name), slope]
            elif slope is not ZERO:
                pairs += [variable(name), self.tower(dtype, (*wrt, i))]
        # A row takes labels that are outside their set, such as smoothed ones.
        stable = fold(self.stable.forms[wrt][dtype], self._with_rare_marks)
        form = select(_rarely(off_set(self.subject)), to_machine(plain), stable)
        frozen = substitute(form, {x: call("stop_grad", x) for x in map(variable, form.variables)})
        return call("declared", frozen, *pairs) if pairs else frozen

    def _with_rare_marks(self, node: Expr, args: list[Expr]) -> Expr:
        if node.op != RARELY:
            return without_mark(node, args)
        return _rarely(call("and", to_machine(self.unmasked), *args))


class Stretches:
    def __init__(self, whole: Subject, solver: Solver) -> None:
        self._whole, self._solver = whole, solver
        self._made: dict[Expr, Expr] = {}
        self._masked: dict[Expr, Expr] = {}  # where a function of reduced values does not serve
        self._scalable: set[Expr] = set()  # functions of a norm, which the identities could scale
        self._shiftable: set[Expr] = set()  # with a hole, and an exponential that they could shift
        self._beyond: set[Expr] = set()  # a shift
        self._exposed: set[Expr] = set()
        self._arrays = frozenset({*whole.inputs, *whole.data})
        self.found: list[Stretch] = []

    def hidden(self, roots: Sequence[Expr]) -> list[Expr]:
        """`roots` with each stretch as one node, which no identity looks into."""
        roots, tips = with_curved_tips(roots, self._whole)
        roots = [gathered(regrouped(root, self._whole), self._arrays) for root in roots]
        roots, weighted = with_weights_apart(roots, self._whole.inputs)
        nodes, seen = postorder(roots), dict.fromkeys(roots, frozenset[str]())
        left = offset_exponents(nodes) | weighted
        self._beyond, self._exposed = beyond_a_shift(roots), exposed(roots, self._whole.params)
        for node in (node for node in reversed(nodes) if node in seen):
            is_bare = node.variables.isdisjoint(seen[node])  # no identity above it looks inside
            if node not in left and (made := self._stretch(node, is_bare)):
                self._made[node] = made
                seen |= dict.fromkeys({*made.args[1:]} - {node}, self._arrays)
            elif not (node.op == "mul" and weighted_logs(node)):
                for arg in node.args:
                    seen[arg] = seen[node].union(
                        seen.get(arg, ()), watched(node, arg, self._arrays)
                    )
        known: dict[Expr, Expr] = {}
        for node in (node for node in nodes if node in seen):
            new = self._made.get(node, node)
            known[node] = rebuild(new, [known.get(arg, arg) for arg in new.args])
            if node in weighted and node.op == "mul" and node.args[1] in self._made:
                weight, term = (known[arg] for arg in node.args)
                known[node] = weight * unless_hidden(term, weight)
            if node not in self._made:
                continue
            given = {x: known[x] for x in new.args[1:] if new.op == _STRETCH and is_rowwise([x])}
            typed = substitute(node, given)
            if node in self._scalable:
                known[node] = select(is_huge(known[new.args[1]]), typed, known[node])
                continue
            is_masked = substitute(self._masked.get(node) or _is_masked(node), given)
            known[node] = select(is_masked, typed, known[node])
            if node in self._shiftable:
                known[node] = select(is_huge(abs(known[node])), typed, known[node])
        return [substitute(known[root], tips) for root in roots]

    def shown(self, root: Expr, dtype: Dtype | None = None) -> Expr:
        """`root` with each stretch written out: stable in `dtype`, or else as it was typed."""

        def visit(node: Expr, args: list[Expr]) -> Expr:
            if node.op != _STRETCH:
                return rebuild(node, args)
            stretch = self.found[int(args[0].value)]
            names = map(variable, stretch.subject.names)
            form = stretch.tower(dtype) if dtype else stretch.subject.formula
            return substitute(form, dict(zip(names, args[1:], strict=True)))

        return fold(root, visit)

    def _stretch(self, node: Expr, is_bare: bool) -> Expr | None:
        if node.op in CONDITIONS or not node.variables & self._arrays:
            return None
        if is_rowwise([node]):
            return self._after_a_reduction(node, is_bare)
        typed = without_tips(node)
        return typed and self._before_a_reduction(typed, is_bare)

    def _before_a_reduction(self, node: Expr, is_bare: bool) -> Expr | None:
        is_exact = is_piecewise_polynomial(node) and not _is_flat_polynomial(node)
        is_left = not is_bare and is_wanted(node) and node not in self._beyond
        if is_exact or (is_left and not has_a_hole(node)):
            return None
        if not is_bare and growing_factors(node):
            self._shiftable.add(node)
        if weighted_logs(node) and not has_sum_at_a_log(node):
            return None
        if node.op == "select" and self._is_a_mask(node.args[0], node.args[1:]):
            return None
        return self._with_weights_outside(node)

    def _with_weights_outside(self, node: Expr) -> Expr:
        above, below = _factors(node)
        weights = [w for w in above if self._is_a_mask(w, {*above} - {w} | {*below})]
        rest = substitute(node, dict.fromkeys(weights, ONE))
        if not weights or not rest.variables & self._arrays:
            return self._of_entries(node)
        weight = math.prod(weights, start=ONE)
        may_offset = any(each.op in GROWING and soars(each) for each in above)
        product = self._of_entries(node) if may_offset else weight * self._of_entries(rest)
        return select(call("ne", weight, 0), product, 0)

    def _is_a_mask(self, node: Expr, others: Iterable[Expr]) -> bool:
        """Whether it is of data that `others` do not use, and so would only burden their search."""
        own = set(self._whole.data).difference(*(other.variables for other in others))
        return bool(node.variables) and node.variables <= own and is_piecewise_polynomial(node)

    def _of_entries(self, node: Expr) -> Expr:
        whole, used = self._whole, node.variables
        inputs, data = (
            tuple(n for n in names if n in used) for names in (whole.inputs, whole.data)
        )
        params = {name: default for name, default in whole.params.items() if name in used}
        domains = {name: whole.domain(name) for name in (*inputs, *data, *params)}
        order = whole.order if inputs else 0
        subject = Subject(
            node, inputs or data, data if inputs else (), params, domains, order, in_row=True
        )
        operands, unmasked = list(map(variable, subject.names)), is_unmasked(node)

        def added(formula: Expr, serves: Expr) -> Expr:
            own = replace(subject, formula=formula, serves=call("and", unmasked, serves))
            return self._add(formula, own, operands, unmasked)

        if node in self._exposed and (made := carried(subject, added)):
            self._shiftable.discard(node)
            return made
        return added(node, TRUE)

    def _after_a_reduction(self, node: Expr, is_bare: bool) -> Expr | None:
        if not (part := reduced_part(node, self._whole, is_bare)):
            return None
        subject, operands, is_scalable = part
        if is_scalable:
            self._scalable.add(node)
        if subject.in_row and is_steep(subject.formula):
            given = dict(zip(map(variable, subject.names), operands, strict=True))
            self._masked[node] = substitute(_is_masked(subject.formula), given)
        elif subject.in_row:  # the identities can scale its sums
            sizes = [abs(operand) for operand in operands if is_rowwise([operand])]
            self._masked[node] = _rarely(any_of(map(is_huge, [*sizes, *(1 / x for x in sizes)])))
        return self._add(node, subject, operands, subject.serves)

    def _add(
        self, typed: Expr, subject: Subject, operands: Sequence[Expr], unmasked: Expr = TRUE
    ) -> Expr:
        typed = without_tips(typed) or typed
        self.found.append(Stretch(typed, subject, operands, *self._solver(subject), unmasked))
        return call(_STRETCH, number(len(self.found) - 1), *operands)


def _is_masked(node: Expr) -> Expr:
    condition = call("not", is_unmasked(node))
    return condition if has_ordinary_zeros(node) else _rarely(condition)


def _rarely(condition: Expr) -> Expr:
    return call(RARELY, condition) if condition.variables else condition


def _factors(node: Expr) -> tuple[list[Expr], list[Expr]]:
    """Those of a product, and its divisors."""
    if node.op not in ("mul", "div", "neg"):
        return [node], []
    above, below = _factors(node.args[0])
    more, under = _factors(node.args[1]) if node.op == "mul" else ([], list(node.args[1:]))
    return above + more, below + under


def _is_flat_polynomial(node: Expr) -> bool:
    """Whether it is one of a single value whose lowest terms cancel, as Tukey's loss is."""
    inners = narrows([node])[node]
    return bool(inners and faults_near_zero(substitute(node, {inners[-1]: _INNER}), {}))
