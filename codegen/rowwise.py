"""A row-wise op through the stages between reading and rendering."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gen_ops.symbolic.caveat import summarised
from gen_ops.symbolic.expr import ZERO, Expr, dumps, fold, number, postorder, variable
from gen_ops.symbolic.rows import (
    LENGTH,
    Levels,
    Stage,
    computed,
    is_rowwise,
    labels_of,
    mark,
    unreduced,
)

from .cut import solve
from .cut.false_kinks import Forms, past_false_kinks
from .cut.guards import flat_spots
from .cut.logistic import in_logistic_terms
from .cut.poles import angle_caveats
from .cut.row_differences import with_differences_in_sight
from .cut.row_poles import pole_caveats
from .cut.stretches import Solver, Stretches
from .graph import identities
from .graph.clamps import with_flat_gradients
from .graph.dekker import with_product_errors
from .graph.distances import with_distances
from .graph.exponentials import Shifter, sigmoids_need_a_shift
from .graph.extremes import with_extreme_scores
from .graph.machine import decided, to_machine, unmarked
from .graph.moments import with_central_moments
from .graph.norms import with_scaled_norms
from .graph.picks import with_picked_rows
from .graph.pivots import without_pivots
from .graph.places import ShortRow
from .graph.quotients import with_scaled_quotients
from .graph.remainders import with_remainders, with_shares_near_one
from .graph.shares import with_leading_weights, with_scaled_shares
from .graph.signs import by_signs
from .graph.words import in_words
from .program import Dtype, Op, Program, RowKernel, RowResult, Rows
from .schedule.branches import with_branches
from .schedule.differentiable import differentiable
from .schedule.lower import lower
from .schedule.share import share_magnitudes
from .schedule.usual import (
    has_a_shorter_form,
    has_other_steps,
    marked_values,
    ordinary,
    usual_values,
)
from .spec import OpSpec
from .stabilise import subject_of
from .verify.rules import check_primitives


def build_rowwise(spec: OpSpec, solver: Solver | None = None) -> Op:
    labels = [each.name for each in spec.data if each.name in labels_of(spec.results)]
    row = ShortRow((1, 1, 1), {*labels, *(param.name for param in spec.params)}, labels)
    build = functools.partial(_built, row, functools.cache(solver or solve))
    subject = row.subject(subject_of(spec, ZERO))
    op = past_false_kinks(spec, subject, row, build)
    return replace(op, remarks=flat_spots(spec.results, subject, row))


def _built(
    row: ShortRow, solver: Solver, spec: OpSpec, last_caveats: tuple[str, ...]
) -> tuple[Op, Forms]:
    names = tuple(each.name for each in spec.variables)
    inputs, labels, per_row = names[: len(spec.inputs)], tuple(row.labels), frozenset(row.shared)
    levels = Levels(per_row)
    check_primitives(spec.results)
    stretches = Stretches(subject_of(spec, ZERO), solver)
    roots = [_regrouped(root, levels) for root in spec.results]
    shifted, caveats = _shifted(stretches.hidden(roots), stretches, spec, levels)
    for stretch in stretches.found:
        # A function of a reduced value has no variable of the op for a domain to narrow.
        declared = None if is_rowwise([stretch.typed]) else subject_of(spec, ZERO).domains
        warnings = summarised([stretch.stable.caveats], declared)
        caveats += tuple(f"in {stretch.title}, {warning}" for warning in warnings)
    caveats += angle_caveats(roots, is_rowwise)
    forms = computed([unmarked(stretches.shown(form, "float64")) for form in shifted], levels)
    caveats += pole_caveats(subject_of(spec, ZERO), spec.results, forms) + last_caveats
    reduced = tuple(not levels.varies(formula) for formula in spec.results)
    assert not any(map(levels.varies, itertools.compress(shifted, reduced))), "a sum became a row"
    extras = [LENGTH.name, *(mark(label).name for label in labels)]

    def rows(dtype: Dtype) -> Rows:
        marked = tuple(stretches.shown(form, dtype) for form in shifted)
        stable = list(map(unmarked, marked))
        kernels = _kernels(Stage(names, inputs, per_row, marked, reduced), extras, spec)
        smooth = [fold(root, decided) for root in differentiable(stable, inputs, levels)]
        results = (
            RowResult(dumps(typed), dumps(form), _spread_by(typed, names, per_row))
            for typed, form in zip(spec.results, stable, strict=True)
        )
        return Rows(
            labels=labels,
            results=tuple(results),
            kernels=tuple(itertools.islice(kernels, spec.order + 1)),
            differentiable=lower(smooth, [*extras, *names]),
            caveats=caveats,
            stretches=tuple(in_words(stretch.typed) for stretch in stretches.found),
        )

    both = replace(rows("float64"), single=rows("float32") if stretches.found else None)
    smooth = both.differentiable.graphs([*extras, *names])
    return Op(spec, (), both), Forms([entry for form in smooth for entry in row(form)])


def _regrouped(root: Expr, levels: Levels) -> Expr:
    """Sums that would cancel against each other become one, before its terms are stabilised."""
    root = identities.in_careful_terms(fold(root, identities.by_half_angle))
    root = with_differences_in_sight(with_extreme_scores(root), levels)
    root = with_remainders(with_central_moments(root), levels)
    return with_picked_rows(with_distances(root, levels), levels)


def _shifted(
    roots: Sequence[Expr], stretches: Stretches, spec: OpSpec, levels: Levels
) -> tuple[list[Expr], tuple[str, ...]]:
    # A param is always inside its domain. Any other variable may not be.
    domains = {param.name: param.domain for param in spec.params}
    shift = Shifter(levels, domains, inputs := [each.name for each in spec.inputs])
    roots = [with_shares_near_one(root, levels, inputs) for root in roots]
    whole = list(map(in_logistic_terms, roots))
    if sigmoids_need_a_shift(whole, domains):
        whole = [fold(root, identities.without_sigmoid) for root in roots]
    forms = shift([identities.in_standard_form(root, levels) for root in whole])
    forms = [with_scaled_shares(form, levels) for form in without_pivots(forms, levels)]
    forms = with_scaled_norms(forms, levels)
    forms = [identities.with_conventions(form, levels, domains) for form in forms]
    forms = [identities.with_nan_slopes(form, domains, in_row=True) for form in forms]
    forms = with_scaled_quotients(forms, levels)
    forms = [with_flat_gradients(form, inputs, stretches.shown) for form in forms]
    forms = [identities.with_marks(identities.with_exact_centring(form)) for form in forms]
    forms = [with_leading_weights(fold(form, by_signs), levels, inputs, domains) for form in forms]
    caveats = (
        f"value: can overflow, as no shift was found for the exponential in {in_words(node)}"
        for node in map(stretches.shown, dict.fromkeys(shift.unshifted))
        if any(map(shift.overflows, postorder([node])))
    )
    return forms, tuple(caveats)


def _spread_by(formula: Expr, names: Sequence[str], per_row: frozenset[str]) -> tuple[int, ...]:
    outside = unreduced(formula) - per_row
    return tuple(position for position, name in enumerate(names) if name in outside)


def _lowered(roots: Sequence[Expr], names: Sequence[str], can_fuse: bool = True) -> Program:
    forms = share_magnitudes([to_machine(unmarked(root)) for root in roots])
    return lower(with_product_errors(forms) if can_fuse else forms, names)


def _kernels(stage: Stage, extras: Sequence[str], spec: OpSpec) -> Iterator[RowKernel]:
    assumed = ordinary(stage.results, Levels(stage.per_row))
    defaults = {variable(p.name): number(p.default) for p in spec.params if p.default is not None}
    quick = stage._replace(results=assumed.forms)
    is_often_odd = assumed.rounds_alike and assumed.has_a_pivot
    for order in itertools.count():
        names = [*extras, *stage.operands]
        full = computed(stage.results, Levels(stage.per_row))
        marked = marked_values(quick, defaults)
        rounds_alike = assumed.rounds_alike and not has_a_shorter_form(marked.results)
        # Past a sum's exponentials, the value has too little left to save.
        usual = usual_values(marked, assumed) if order or not rounds_alike else None
        branched = with_branches(marked_values(stage, defaults))
        yield RowKernel(
            order=order,
            per_row=tuple(name in stage.per_row for name in stage.operands),
            reduced=stage.reduced,
            program=_lowered(full, names, can_fuse=False),
            usual=_lowered(usual, names) if usual else None,
            rounds_alike=rounds_alike,
            branched=_lowered(branched, names) if branched else None,
            fails_short_rows=is_often_odd and not has_other_steps(marked.results),
        )
        stage = stage.backward()
        if assumed.rounds_alike:  # a shorter graph's gradients might be added up in another order
            quick = stage._replace(results=ordinary(stage.results, Levels(stage.per_row)).forms)
        else:
            quick = quick.backward()
