"""One op through the stages between reading and rendering."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic import naming
from gen_ops.symbolic.caveat import NO_LIMIT
from gen_ops.symbolic.expr import Expr, dumps, is_exact, value_only
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.rows import is_rowwise
from gen_ops.symbolic.shapes import entries
from gen_ops.symbolic.text import to_text

from .cut import Stabiliser, solve, stabilise_atom
from .cut.false_kinks import for_higher_orders
from .cut.guards import flat_spots
from .program import DTYPES, ByDtype, Kernel, Op, Partial, Product, Result, partial_label
from .rowwise import build_rowwise
from .schedule.lower import lower_kernel, lower_plain, lower_slow_path, lower_special, lower_usual
from .shaped import build_shaped, by_partial, is_a_vector_in_parts
from .spec import OpSpec
from .stabilise import Stabilised, subject_of
from .stabilise.specialise import Special, specialise
from .verify.limits import by_entry
from .verify.lost_slopes import lost_slopes


def build_op(spec: OpSpec, stabiliser: Stabiliser = stabilise_atom) -> Op:
    """`stabiliser` is asked for each atom, and so may take it from a cache."""
    if is_rowwise(spec.results):
        return build_rowwise(spec, functools.partial(solve, stabiliser=stabiliser))
    remarks = flat_spots(spec.results, replace(by_entry(spec), order=spec.order), entries)
    op = _without_rows(spec, stabiliser)
    return replace(op, remarks=remarks + op.remarks)


def _without_rows(spec: OpSpec, stabiliser: Stabiliser) -> Op:
    def build(atom: OpSpec, subject: Subject) -> Op:
        return Op(atom, (_result(atom, 0, *solve(subject, stabiliser)),))

    if spec.is_shaped:
        return build_shaped(spec, build)
    subjects = list(enumerate(subject_of(spec, formula) for formula in spec.results))
    if is_a_vector_in_parts(spec) and (shaped := build_shaped(spec, build).shaped):
        scalars = (_result(spec, i, *by_partial(shaped, i, subject)) for i, subject in subjects)
        return Op(spec, (), shaped=replace(shaped, scalars=tuple(scalars)))
    results, remarks = [], list[str]()
    for i, subject in subjects:
        plain, stable = solve(subject, stabiliser)
        if _failures(stable) and not subject.has_slow_path:
            second = stabiliser(replace(subject, asks_for_slow_path=True))
            stable = min(stable, second, key=_failures)
        results.append(_result(spec, i, plain, stable, specialise(spec, subject.formula, stable)))
        remarks += lost_slopes(subject, stable.forms)
    return Op(spec, tuple(results), remarks=tuple(remarks))


def _failures(stable: Stabilised) -> int:
    """About how many bits are lost, over all partials and dtypes."""
    sizes = (caveat.roundings for caveat in stable.caveats if caveat.fault != NO_LIMIT)
    return sum(int(min(size, 2**53)).bit_length() for size in sizes)


def _result(
    spec: OpSpec,
    index: int,
    plain: Mapping[Wrt, Expr],
    stable: Stabilised,
    special: Special | None = None,
) -> Result:
    formula, prefix = spec.results[index], naming.result_prefix(index)
    names = [variable.name for variable in spec.variables]
    inputs = names[: len(spec.inputs)]
    flagged, probes = stable.flagged, stable.probes
    widened, quick, trusts_float64 = stable.loops
    if special:
        probes = ByDtype(*(probes[dtype] + special.probes[dtype] for dtype in DTYPES))

    def kernel(name: str, *partials: Wrt) -> Kernel:
        general = lower_kernel(prefix + name, partials, stable.forms, names, flagged)
        wide = [wrt for wrt in partials if wrt in widened]
        if wide:
            roots = {wrt: widened.get(wrt) or flagged[wrt].float64 for wrt in partials}
            general = replace(general, widened=lower_usual(roots, names))
        if any(wrt in quick for wrt in partials) and all(wrt in quick for wrt in wide):
            roots = {wrt: quick.get(wrt) or flagged[wrt].float32 for wrt in partials}
            general = replace(general, quick=lower_usual(roots, names))
        if special is None:
            return general
        programs = lower_special(partials, special.condition, special.forms, flagged, names)
        return replace(general, special=programs)

    def product(name: str, rows: Iterable[Iterable[Wrt]]) -> Product:
        # Where partials commute, only the sorted ones were derived.
        listed = tuple(tuple(w if w in plain else tuple(sorted(w)) for w in row) for row in rows)
        return Product(kernel(name, *dict.fromkeys(wrt for row in listed for wrt in row)), listed)

    partials = tuple(
        Partial(
            wrt=wrt,
            label=partial_label(inputs, wrt),
            text=to_text(value_only(expr)),
            pieces=stable.pieces[wrt],
            kernel=kernel(naming.partial_kernel(wrt), wrt),
            plain=lower_plain(expr, names),
            graph=value_only(expr),
            outlines=stable.outlines[wrt],
            slow=lower_slow_path(stable.forms[wrt], stable.rescued(wrt), stable.slow[wrt], names),
        )
        for wrt, expr in plain.items()
    )
    positions = range(len(inputs))
    orders = range(spec.order + 1)
    chains = [kernel(naming.chain_kernel(i), *((i,) * k for k in orders)) for i in positions]
    first = [(i,) for i in positions if spec.order > 0]
    products = []
    if len(inputs) > 1 and spec.order > 1:
        second = [[(i, j) for i in positions] for j in positions]
        products = [
            product(naming.GRADIENT_PRODUCT, [first]),
            product(naming.HESSIAN_PRODUCT, second),
        ]
    return Result(
        formula=dumps(for_higher_orders(subject_of(spec, formula))),
        commutes=is_exact(formula),
        partials=partials,
        chains=tuple(chains),
        gradient=kernel(naming.GRADIENT, *first) if len(first) > 1 else None,
        caveats=stable.caveats,
        probes=probes,
        value_and_gradient=kernel(naming.VALUE_AND_GRADIENT, (), *first) if first else None,
        products=tuple(products),
        trusts_float64=trusts_float64,
    )
