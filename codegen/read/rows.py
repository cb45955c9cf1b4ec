"""The row-wise part of the formula language."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.expr import ONE, ZERO, Expr, call, fold, postorder, rebuild, variable
from gen_ops.symbolic.rows import (
    LENGTH,
    REDUCTIONS,
    Levels,
    is_rowwise,
    labels_of,
    moving_nodes,
    pull_back,
)

from ..spec import OpSpec
from .syntax import Refusal

LAST = -ONE


def _sum(x: Expr) -> Expr:
    return call("row_sum", x) if x.variables else x * LENGTH


def _max(x: Expr) -> Expr:
    if not x.variables:
        raise Refusal("with one argument, max and min reduce a row; give this constant a second")
    return call("row_max", x)


def _reduction(rule: Callable[[Expr], Expr]) -> Callable[..., Expr]:
    """`rule`, with the keywords that a formula pasted from NumPy or PyTorch comes with."""

    def function(
        x: Expr,
        /,
        axis: Expr = LAST,
        *,
        dim: Expr = LAST,
        keepdims: Expr = ONE,
        keepdim: Expr = ONE,
    ) -> Expr:
        check_axes(axis, dim)
        return rule(x)

    return function


ROW_FUNCTIONS: Mapping[str, Callable[..., Expr]] = {
    "amax": _reduction(_max),
    "amin": _reduction(lambda x: -_max(-x)),
    "len": lambda x, /: LENGTH,
    "logsumexp": _reduction(lambda x: call("log", _sum(call("exp", x)))),
    "mean": _reduction(lambda x: _sum(x) / LENGTH),
    "sum": _reduction(_sum),
}


def check_axes(*axes: Expr) -> None:
    if any(axis is not LAST for axis in axes):
        raise Refusal("a formula reduces along its row; choose the axis when you call the op")


def check_label(label: Expr, data: Collection[str]) -> None:
    if label.name not in data:
        raise Refusal(
            "a row is indexed by a label: a name declared under `data`, as in z[label]. For w[0], "
            "declare a `shape`"
        )


def pick(row: Expr, label: Expr, data: Collection[str]) -> Expr:
    check_label(label, data)
    return call("pick", row, label)


def depends_on(value: Expr, name: str) -> bool:
    """Whether `value` may have a derivative by the input `name`."""
    if is_rowwise([value]):
        return value in moving_nodes([value], [name])
    return differentiate(value, name) is not ZERO


def declare_rowwise(spec: OpSpec, value: Expr, slopes: Mapping[str, Expr]) -> Expr:
    """`value` with its `grad` entries.

    For one number a row, an entry is its gradient. Otherwise it is each element's slope by the
    input in the same place.
    """
    levels = Levels([*(param.name for param in spec.params), *labels_of([value])])
    parts: list[Expr] = []
    for name in (v.name for v in spec.inputs):
        parts += [variable(name), slopes.get(name) or _true_slope(value, name, levels)]
    if levels.varies(value):
        return call("declared", value, *parts)
    return call("stop_grad", value) + call("row_sum", call("declared", 0, *parts))


def _true_slope(value: Expr, name: str, levels: Levels) -> Expr:
    reductions = [node for node in postorder([value]) if node.op in REDUCTIONS]
    if levels.varies(value) and moving_nodes(reductions, [name]):
        raise Refusal(
            f"the formula reduces {name!r}, so it needs a `grad` entry like the other inputs; or "
            "put the surrogate in an elementwise op, and call that"
        )
    [slope] = pull_back([(value, ONE)], [name], levels)
    # Plain products, in which the stabiliser can see that an exponential meets its sum.
    return fold(slope, lambda n, args: call("mul", *args) if n.op == "times" else rebuild(n, args))
