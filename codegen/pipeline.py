"""One op through the stages between reading and rendering."""

from __future__ import annotations

from gen_ops.symbolic.expr import Expr, dumps, is_exact, value_only
from gen_ops.symbolic.rows import is_rowwise
from gen_ops.symbolic.text import to_text

from .derive import derive
from .lower import lower_kernel, lower_plain
from .program import Kernel, Op, Partial, Result, Wrt, partial_label
from .rows import build_rowwise
from .spec import OpSpec
from .stabilise import stabilise


def build_op(spec: OpSpec) -> Op:
    if is_rowwise(spec.results):
        return build_rowwise(spec)
    prefixes = [f"r{k}_" if k else "" for k in range(len(spec.results))]
    pairs = zip(spec.results, prefixes, strict=True)
    return Op(spec, tuple(_build_result(spec, formula, prefix) for formula, prefix in pairs))


def _build_result(spec: OpSpec, formula: Expr, prefix: str) -> Result:
    names = [variable.name for variable in spec.variables]
    inputs = names[: len(spec.inputs)]
    plain = derive(formula, inputs, spec.order)
    stable = stabilise(spec, formula, plain)

    def kernel(name: str, *partials: Wrt) -> Kernel:
        return lower_kernel(prefix + name, partials, stable.forms, names)

    partials = tuple(
        Partial(
            wrt=wrt,
            label=partial_label(inputs, wrt),
            text=to_text(value_only(expr)),
            pieces=stable.pieces[wrt],
            kernel=kernel("d" + "_".join(map(str, wrt)) if wrt else "value", wrt),
            plain=lower_plain(expr, names),
        )
        for wrt, expr in plain.items()
    )
    positions = range(len(inputs))
    chains = [kernel(f"chain{i}", *((i,) * k for k in range(spec.order + 1))) for i in positions]
    has_gradient = len(inputs) > 1 and spec.order > 0
    return Result(
        formula=dumps(formula),
        commutes=is_exact(formula),
        partials=partials,
        chains=tuple(chains),
        gradient=kernel("gradient", *((i,) for i in positions)) if has_gradient else None,
        caveats=stable.caveats,
        probes=stable.probes,
    )
