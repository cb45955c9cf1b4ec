"""The parts of a row-wise op that come after a reduction and need a search."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.domain import REALS, Domain
from gen_ops.symbolic.expr import (
    CONDITIONS,
    ONE,
    Expr,
    call,
    postorder,
    spine,
    substitute,
    variable,
)
from gen_ops.symbolic.primitives import LOGARITHMS
from gen_ops.symbolic.rows import LENGTH, REDUCTIONS, Levels, is_rowwise, moving_nodes

from ..graph.identities import in_standard_form, with_conventions
from ..graph.inners import X, narrows
from ..graph.machine import to_machine
from ..graph.radicals import radical_of
from ..verify.simulate import Simulator
from .gather import is_piecewise_polynomial
from .in_sight import FACTORS, GROWING, is_wanted
from .joints import Joints, body_of, is_nested, is_steep, is_steep_step
from .near_zero import HOLE, faults_near_zero
from .poles import NOT_NEGATIVE, is_never_negative, is_smooth
from .tips import without_tips
from .weighted_logs import EXACT

_INNER = variable("u")
_EXPONENTIAL = {*GROWING, "softplus"}
_SHIFTED = EXACT | LOGARITHMS | GROWING - {"sinh"} | {"div", "pow", "sqrt", "softplus"}


class Part(NamedTuple):
    subject: Subject
    operands: list[Expr]  # what its variables stand for
    is_scalable: bool = False  # a function of a norm, which the identities could scale


def reduced_part(node: Expr, whole: Subject, is_bare: bool) -> Part | None:
    """`is_bare` if no identity above `node` looks inside it."""
    found = (find(node, whole, is_bare) for find in (_of_one, _with_params, _of_several))
    return next(filter(None, found), None)


def _of_one(node: Expr, whole: Subject, is_bare: bool) -> Part | None:
    """A function of one inner value, with a step or a cancellation that no identity knows."""
    is_scalable = False
    for inner in (n for n in postorder([node])[:-1] if is_rowwise([n])):
        body = substitute(node, {inner: variable("_inner")})
        if body.variables != {"_inner"} or is_rowwise([body]):
            continue
        body = substitute(body, {variable("_inner"): _INNER})
        steps = {n.op for n in postorder([body])}
        if steps <= _SHIFTED:
            faults, grows = _faults(body, {}), any(n.op in GROWING for n in postorder([inner]))
            is_needed = bool(faults) or _may_cancel(body) or (is_bare and is_nested(body))
            is_needed = is_needed or (_has_a_root(body) and is_smooth(body, whole.order))
            if not is_needed or (grows and HOLE not in faults):
                return None
            is_scalable |= "sqrt" in steps and is_never_negative(inner)
        subject = Subject(body, (_INNER.name,), (), {}, {_INNER.name: _domain(inner)}, whole.order)
        [above, *others] = (n for n in postorder([body]) if _INNER in n.args)
        # A root or a log of a multiple of a sum is the identities', unless all is smooth at 0.
        is_scaled = above.op in ("mul", "div") and not all(a.variables for a in above.args)
        is_root = above.op in ("sqrt", "pow", "log")
        if others or not (is_scaled or (is_root and not is_smooth(body, subject.order))):
            return Part(subject, [inner], is_scalable)
    return None


def _with_params(node: Expr, whole: Subject, is_bare: bool) -> Part | None:
    """A function of one reduction and of params, whose last step fails where that is small."""
    steps = postorder([node])
    u = next(variable("u" * k) for k in itertools.count(1) if "u" * k not in whole.params)
    for inner in (n for n in steps if n.op in REDUCTIONS):
        body = substitute(node, {inner: variable("_inner")})
        params = {name: x for name, x in whole.params.items() if name in body.variables}
        if is_rowwise([body]) or body.variables != {"_inner", *params} or not params:
            continue
        if any(n.op in GROWING for n in (postorder([inner]) if is_bare else steps)):
            return None
        if call("sqrt", inner) in steps:  # `regrouped` has done what a norm allows
            return None
        earlier = (_faults(arg, params) for arg in body.args if arg.op not in CONDITIONS)
        if _faults(body, params).difference(*earlier):
            domains = {name: whole.domain(name) for name in params}
            domains[u.name] = _domain(inner)
            is_scalable = is_never_negative(inner) and any(map(radical_of, postorder([body])))
            body = substitute(body, {variable("_inner"): u})
            subject = Subject(body, (u.name,), (), params, domains, whole.order)
            return Part(subject, [inner, *map(variable, params)], is_scalable)
    return None


def _of_several(node: Expr, whole: Subject, is_bare: bool) -> Part | None:
    """A function of reduced values and variables that fails as typed, as a likelihood may of its
    `dot(w, x)` and its label."""
    if (not is_bare and is_wanted(node)) or without_tips(node) is not node:
        return None
    values = {f"_{i}": value for i, value in enumerate(_reduced_values(node))}
    moving = moving_nodes([node], whole.inputs)
    domains = {name: _domain(value) for name, value in values.items()}
    inputs = (*whole.inputs, *(name for name, value in values.items() if value in moving))
    named = replace(whole, inputs=inputs, domains={**whole.domains, **domains})
    joints = Joints(named, {name: name for name in whole.names})
    body = body_of(node, [*values.values()], values)
    can_shift = not any(map(_is_beyond_a_shift, postorder([body])))
    if not (arguments := joints.arguments(body, can_shift)):
        return None
    given = {variable(name): value for name, value in values.items()}
    return Part(joints.subject(body, arguments), [substitute(each, given) for each in arguments])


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


def _domain(value: Expr) -> Domain:
    return NOT_NEGATIVE if is_never_negative(value) else REALS


def _is_beyond_a_shift(node: Expr) -> bool:
    may_cancel = node.op == "sub" and all(map(is_steep, node.args))
    return may_cancel or (is_steep_step(node) and node.op not in _EXPONENTIAL | LOGARITHMS)


def _has_a_root(function: Expr) -> bool:
    return any(node.variables and radical_of(node) for node in postorder([function]))


def _sums_exponentials(node: Expr) -> bool:
    return node.op in REDUCTIONS and any(n.op in _EXPONENTIAL for n in postorder([node]))


def _faults(function: Expr, params: Mapping[str, float]) -> set[str]:
    """Those that the identities would leave."""
    levels = Levels(function.variables)
    typed = with_conventions(in_standard_form(function, levels), levels, {})
    return faults_near_zero(typed, params)


def _may_cancel(body: Expr) -> bool:
    """Whether a sum in it has two moving terms, or is 0 where the variable is."""
    sums = (
        n for n in postorder([body]) if n.op in ("add", "sub") and not is_piecewise_polynomial(n)
    )
    at_zero = Simulator([_INNER.name], [(0.0,)], "float64")
    return any(
        all(term.variables for term in n.args) or at_zero.value(to_machine(n))[0] == 0 for n in sums
    )
