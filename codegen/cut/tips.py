"""Give a function of a norm its curvature at 0, where other variables make it smooth there.

`(norm(d) - L)**2` has a kink at `d = 0` unless `L` is 0, and `norm(d)**p` unless `p` is over 1.
A norm has slope 0 at 0, so the chain rule would give both a Hessian of 0.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.expr import (
    CONDITIONS,
    INF,
    ONE,
    ZERO,
    Expr,
    all_of,
    call,
    fold,
    number,
    postorder,
    rebuild,
    select,
    substitute,
    variable,
)
from gen_ops.symbolic.primitives import PRIMITIVES

from ..graph.cones import with_scaled_cones
from ..graph.entries import in_standard_form
from ..graph.inners import ARITHMETIC, is_elementwise
from ..graph.machine import constant, to_machine
from ..graph.radicals import T, is_read, marked
from ..verify.simulate import Simulator
from .poles import is_never_negative, radicals_of, with_shared_roots

_TIP = "_tip"
_BESIDE = ONE / 2**100  # a norm that shows which branch is taken just past 0
_NOISE = ONE / 2**40  # the square of a few float32 roundings, in a slope whose terms cancel
_SPECIAL, _POINTS = (0.0, 1.0, 2.0), 128  # the values that are tried for the other variables


def with_curved_tips(roots: Sequence[Expr], whole: Subject) -> tuple[list[Expr], dict[Expr, Expr]]:
    """What is smooth whatever the other variables are is left to `Radicals`, if that can tell.

    The coefficients of each series are new variables, so that no search spends time on them.
    The second result has their values.
    """
    roots = with_shared_roots(roots, whole.inputs)
    radicals, hidden = radicals_of(whole), dict[Expr, Expr]()
    norms = [n for n in postorder(roots) if n.variables & {*whole.inputs} and _is_a_norm(n)]

    def hide(value: Expr) -> Expr:
        if any(is_read(other, value) for other in norms):  # which may need a series of its own
            return value
        hidden[name := variable(f"{_TIP}{len(hidden)}")] = substitute(value, hidden)
        return name

    def inside(norm: Expr, found: dict[Expr, Expr], node: Expr) -> tuple[Expr, ...]:
        if node.op in CONDITIONS or not is_read(norm, node):
            return ()
        # Other terms and weights stay outside, where they are stabilised and computed once.
        moving = [arg for arg in node.args if arg.variables & norm.variables & {*whole.inputs}]
        is_outer = len(moving) == 1 and (
            node.op in ARITHMETIC or _series(moving[0], norm, whole.inputs)
        )
        if is_outer or not (series := _series(node, norm, whole.inputs)):
            return node.args
        if is_read(norm, *radicals([node], {norm}.__contains__)):
            (is_smooth, value, curvature), (square, *power) = map(hide, series), norm.args
            halves = (call("eq", p, ONE / 2) for p in power)
            test = all_of([call("eq", norm, 0), *halves, call("ne", is_smooth, 0)])
            found[node] = select(test, value + curvature * square, node)
        return ()

    for norm in norms:
        found: dict[Expr, Expr] = {}
        postorder(roots, functools.partial(inside, norm, found))
        roots = [fold(root, rebuild, found) for root in roots]
    return list(roots), hidden


def without_tips(root: Expr) -> Expr | None:
    """`root` as typed, for a search that finds its own series. None for a part of a series."""

    def has_tips(*nodes: Expr) -> bool:
        return any(name.startswith(_TIP) for node in nodes for name in node.variables)

    def visit(old: Expr, args: list[Expr]) -> Expr:
        return args[2] if old.op == "select" and has_tips(*args) else rebuild(old, args)

    typed = fold(root, visit)
    return None if has_tips(typed) else typed


def _is_a_norm(node: Expr) -> bool:
    if node.op == "pow":  # a p-norm is one at p = 2
        is_a_sum = any(n.op in ("add", "row_sum") for n in postorder(node.args[:1]))
        return bool(is_a_sum and node.args[1].variables and is_never_negative(node.args[0]))
    is_a_cone = node.op == "sqrt" and with_scaled_cones(node, [*node.args]) is not node
    return is_a_cone or (node.op == "sqrt" and is_never_negative(node.args[0]))


def _series(node: Expr, norm: Expr, inputs: Sequence[str]) -> tuple[Expr, Expr, Expr] | None:
    """1 where `node` has no slope by the norm at 0, then its value and half its curvature there.

    None if that cannot be, or if `node` sees the norm's entries in another way too.
    """
    is_a_root = norm.op == "sqrt"
    [typed] = marked([node], norm, norm.args[0]) if is_a_root else [substitute(node, {norm: T})]
    steps = (step for step in postorder([typed]) if T.name in step.variables and step is not T)
    if typed.variables & norm.variables & {*inputs} or not all(map(is_elementwise, steps)):
        return None
    slope = differentiate(function := fold(typed, _just_past_zero), T.name)
    orders = function, slope, differentiate(slope, T.name)
    value, slope, curvature = (fold(each, _settled, {T: ZERO}) for each in orders)
    is_flat = call("le", slope * slope, _NOISE * abs(value * curvature))
    is_smooth = call("and", is_flat, call("lt", abs(curvature), INF))
    if not _can_hold(call("and", is_smooth, call("ne", curvature, 0))):
        return None
    return select(is_smooth, 1, 0), value, call("stop_grad", curvature / 2)


def _just_past_zero(old: Expr, args: list[Expr]) -> Expr:
    node = rebuild(old, args)
    match node.op if T.name in node.variables else "", node.args:
        case "max" | "min", (a, b):
            test, sides = call("lt", b, a), (a, b) if node.op == "max" else (b, a)
        case "abs", (a,):
            test, sides = call("lt", 0, a), (a, -a)
        case "select", (test, a, b):
            sides = a, b
        case _:
            return node
    return select(substitute(test, {T: _BESIDE}), *sides)


def _settled(old: Expr, args: list[Expr]) -> Expr:
    node = in_standard_form(old, args)
    is_plain = not node.variables and node.op in PRIMITIVES and constant(node) in (0, 1)
    return number(constant(node) or 0) if is_plain else node


def _can_hold(test: Expr) -> bool:
    nodes = postorder([test], lambda node: node.args if is_elementwise(node) else ())
    leaves = (node for node in nodes if node.variables and not is_elementwise(node))
    names = {leaf: variable(f"_c{i}") for i, leaf in enumerate(leaves)}
    points = np.random.default_rng(0).choice(_SPECIAL, (_POINTS, len(names) + 1))
    there = Simulator([x.name for x in (T, *names.values())], points, "float64")
    return bool(there.value(to_machine(select(substitute(test, names), 1, 0))).any())
