"""An op with small fixed shapes through the stages between reading and rendering."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from gen_ops.accuracy.subject import Subject
from gen_ops.standalone.entries import EntryGraphs
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.expr import (
    FALSE,
    Expr,
    call,
    dumps,
    fold,
    is_exact,
    loads,
    postorder,
    rebuild,
    substitute,
    variable,
)
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.ranges import value_range
from gen_ops.symbolic.rows import Levels, is_rowwise
from gen_ops.symbolic.shapes import ARRAY, entries, shape_of

from .cut.entry_atoms import EntryAtoms
from .cut.false_kinks import Forms, past_false_kinks
from .cut.poles import NOT_NEGATIVE, angle_caveats, is_smooth, radicals_of
from .cut.tips import with_curved_tips
from .graph import identities
from .graph.clamps import with_flat_gradients
from .graph.cones import with_scaled_cones
from .graph.entries import in_standard_form, pooled_exponentials, with_signs_outside
from .graph.exponentials import Shifter
from .graph.identities import (
    as_a_quotient,
    by_addition,
    by_half_angle,
    with_conventions,
    with_nan_slopes,
)
from .graph.limits import as_chord, with_limits
from .graph.machine import to_machine
from .graph.radicals import SMOOTH, Radicals
from .graph.signs import with_exact_ties
from .graph.squares import with_squares
from .program import DTYPES, ByDtype, Dtype, Op, Shaped, ShapedKernel, atom_forms
from .safety import reach
from .schedule.differentiable import in_plain_products
from .schedule.lower import lower
from .spec import OpSpec
from .stabilise import Stabilised
from .verify.limits import by_entry, missed_limits
from .verify.rules import check_primitives

_Builder: TypeAlias = Callable[[OpSpec, Subject], Op]
_MOST_KERNELS = 3  # the value and two backward passes; each is about three times the one before


def is_a_vector_in_parts(spec: OpSpec) -> bool:
    """As Rodrigues' formula on three scalars is. Its partials are too many to search in turn."""
    arrays = len(spec.inputs) + len(spec.data)
    if len(spec.inputs) < 3 or (arrays == 3 and len(spec.results) == 1) or is_rowwise(spec.results):
        return False
    inputs = {each.name for each in spec.inputs}
    removed = _without_radicals(spec)[1].removed
    return any(radical.op == "sqrt" and len(radical.variables & inputs) > 2 for radical in removed)


def build_shaped(spec: OpSpec, build: _Builder) -> Op:
    """`build` makes the elementwise op that each atom is."""
    return past_false_kinks(spec, by_entry(spec), entries, functools.partial(_built, build))


def _built(build: _Builder, spec: OpSpec, last_caveats: tuple[str, ...]) -> tuple[Op, Forms]:
    check_primitives(spec.results)
    roots, radicals, tips = _without_radicals(spec)
    caveats = angle_caveats(roots)
    roots = with_limits(roots, functools.partial(is_smooth, order=spec.order))
    atoms = EntryAtoms(spec)

    def smooth(node: Expr, args: list[Expr]) -> Expr:
        if node.op != SMOOTH:
            return rebuild(node, args)
        return atoms.of_one(radicals.bodies[int(args[0].value)], NOT_NEGATIVE, args[1])

    roots = _everywhere(_everywhere(roots, smooth), with_scaled_cones)
    pooled = pooled_exponentials(roots)
    roots = [substitute(root, tips) for root in atoms.placed(roots, pooled)]
    params = {param.name: param.domain for param in spec.params}
    levels = Levels(params)  # so that the identities of rows take every other variable for a row
    inputs = by_entry(spec).inputs
    if pooled or pooled_exponentials(roots):
        shift = Shifter(levels, params, inputs)
        roots = shift([identities.in_standard_form(r, levels) for r in roots])
    stable = [with_nan_slopes(with_conventions(root, levels, params), params) for root in roots]
    stable = [with_flat_gradients(root, inputs, atoms.typed) for root in stable]
    used = dict.fromkeys(node.op for node in postorder(stable) if node.op in atoms.found)
    built = tuple(build(*atoms.found[name]) for name in used)
    in_steps = functools.partial(_written_out, atoms=built, dtype="float64")
    forms = _everywhere(entries(*stable), in_plain_products)
    shaped = Shaped(
        formulas=tuple(map(dumps, spec.results)),
        stable=tuple(map(dumps, stable)),
        commutes=all(map(is_exact, spec.results)),
        atoms=built,
        kernels=tuple(_kernels(spec, stable)),
        caveats=caveats + missed_limits(spec, in_steps(forms)) + last_caveats,
    )
    return Op(spec, (), shaped=shaped), Forms(forms, in_steps)


def by_partial(
    shaped: Shaped, index: int, subject: Subject
) -> tuple[Mapping[Wrt, Expr], Stabilised]:
    """The plain and the stable partials of one result, for an op whose variables are scalars."""
    plain: dict[Wrt, Expr] = {(): subject.formula}
    stable: dict[Wrt, Expr] = {(): fold(loads(shaped.stable[index]), in_plain_products)}
    for wrt, forms in itertools.product(subject.partials()[1:], (plain, stable)):
        forms[wrt] = differentiate(forms[wrt[:-1]], subject.inputs[wrt[-1]])

    written = (_written_out(list(stable.values()), shaped.atoms, dtype) for dtype in DTYPES)
    return plain, Stabilised(
        forms=dict(zip(stable, map(ByDtype, *written), strict=True)),
        pieces=dict.fromkeys(stable, ByDtype((), ())),
        caveats=(),
        probes=ByDtype((), ()),
        outlines=dict.fromkeys(stable, ByDtype(None, None)),
        unsafe=dict.fromkeys(stable, ByDtype(FALSE, FALSE)),
        slow=stable,
    )


def _written_out(roots: Sequence[Expr], atoms: Sequence[Op], dtype: Dtype) -> list[Expr]:
    """`roots` as a machine's steps, with each atom's stable form in place of its call."""
    forms = atom_forms(atoms, dtype)

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op not in forms:
            return rebuild(node, args)
        [form] = forms[node.op].graphs(names := [f"_{i}" for i in range(len(args))])
        return substitute(form, dict(zip(map(variable, names), args, strict=True)))

    return _everywhere(list(map(to_machine, roots)), visit)


def _everywhere(roots: Sequence[Expr], visit: Callable[[Expr, list[Expr]], Expr]) -> list[Expr]:
    known: dict[Expr, Expr] = {}
    return [fold(root, visit, known) for root in roots]


def _without_radicals(spec: OpSpec) -> tuple[list[Expr], Radicals, dict[Expr, Expr]]:
    subject = replace(by_entry(spec), order=spec.order)

    def is_wanted(radical: Expr) -> bool:
        may_vanish = radical.op != "sqrt" or value_range(radical.args[0], subject.domains)[0] == 0
        return may_vanish and not radical.variables.isdisjoint(subject.inputs)

    radicals = radicals_of(subject)
    roots = list(spec.results)
    for rewrite in (
        in_standard_form,
        with_exact_ties,
        with_squares,
        as_chord,
        by_half_angle,
        by_addition,
        as_a_quotient,
    ):
        roots = _everywhere(roots, rewrite)
    roots, tips = with_curved_tips(roots, subject)
    return radicals(roots, is_wanted), radicals, tips


def _kernels(spec: OpSpec, stable: Sequence[Expr]) -> Iterator[ShapedKernel]:
    graphs = EntryGraphs([v.entries for v in spec.variables], list(map(entries, stable)))
    operands, results = [v.shape for v in spec.variables], list(map(shape_of, stable))
    moving = list(range(len(spec.inputs)))
    params = range(len(operands) - len(spec.params), len(operands))
    for order in range(min(spec.order + 1, _MOST_KERNELS)):
        if order:
            heads = range(len(operands), len(operands) + len(results))
            graphs = graphs.after(range(len(results)), moving)
            operands, results = operands + results, [operands[i] for i in moving]
            moving += heads
        roots = to_machine(fold(call(ARRAY, *graphs.roots), with_signs_outside)).args
        safe = reach(roots, graphs.operands, params)
        yield ShapedKernel(order, tuple(operands), tuple(results), lower(roots, graphs.names), safe)
