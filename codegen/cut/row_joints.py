"""The parts of a row-wise op that are functions of reduced values and of other variables, as a
likelihood is of its `dot(w, x)` and its label."""

from __future__ import annotations

from dataclasses import replace

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.domain import REALS
from gen_ops.symbolic.expr import ONE, Expr, postorder, spine, substitute, variable
from gen_ops.symbolic.primitives import LOGARITHMS
from gen_ops.symbolic.rows import LENGTH, REDUCTIONS, is_rowwise, moving_nodes

from ..graph.inners import X, narrows
from ..graph.radicals import radical_of
from .in_sight import FACTORS, GROWING
from .joints import Joints, body_of, is_steep, is_steep_step
from .poles import NOT_NEGATIVE, is_never_negative
from .tips import without_tips

_SHIFTED = {*GROWING, *LOGARITHMS, "softplus"}


def joint(node: Expr, whole: Subject) -> tuple[Subject, list[Expr]] | None:
    """`node` as a function of several operands, and those, if it fails as typed."""
    if not is_steep(node) or without_tips(node) is not node:
        return None
    values = {f"_{i}": value for i, value in enumerate(_reduced_values(node))}
    moving = moving_nodes([node], whole.inputs)
    domains = {n: NOT_NEGATIVE if is_never_negative(x) else REALS for n, x in values.items()}
    inputs = (*whole.inputs, *(name for name, value in values.items() if value in moving))
    named = replace(whole, inputs=inputs, domains={**whole.domains, **domains})
    joints = Joints(named, {name: name for name in whole.names})
    body = body_of(node, [*values.values()], values)
    can_shift = not any(map(_is_beyond_a_shift, postorder([body])))
    if not (arguments := joints.arguments(body, can_shift)):
        return None
    given = {variable(name): value for name, value in values.items()}
    return joints.subject(body, arguments), [substitute(each, given) for each in arguments]


def _reduced_values(root: Expr) -> list[Expr]:
    """Its reductions, each with the steps after it that the identities of rows must see."""
    chains = narrows([root])

    def is_whole(node: Expr) -> bool:
        if node.op in (*REDUCTIONS, "one_hot") or node is LENGTH:
            return True
        if not is_rowwise([node]):
            return False
        if chains[node] and _has_a_root(substitute(node, {chains[node][-1]: X})):
            return True  # a norm is scaled, and has its own slopes at 0
        ends_a_shift = node.op in (*LOGARITHMS, "div", "pow") or node.args[0] is ONE
        return ends_a_shift and any(map(_sums_exponentials, spine(node.args, *FACTORS)))

    nodes = postorder([root], lambda node: () if is_whole(node) else node.args)
    return list(filter(is_whole, nodes))


def _is_beyond_a_shift(node: Expr) -> bool:
    may_cancel = node.op == "sub" and all(map(is_steep, node.args))
    return may_cancel or (is_steep_step(node) and node.op not in _SHIFTED)


def _has_a_root(function: Expr) -> bool:
    return any(node.variables and radical_of(node) for node in postorder([function]))


def _sums_exponentials(node: Expr) -> bool:
    return node.op in REDUCTIONS and any(n.op in _SHIFTED - LOGARITHMS for n in postorder([node]))
