"""What a stretch must not hide from the row identities, which shift and scale a row's sums."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gen_ops.symbolic.expr import Expr, fold, postorder, spine, substitute, variable
from gen_ops.symbolic.primitives import LOGARITHMS
from gen_ops.symbolic.ranges import value_range
from gen_ops.symbolic.rows import REDUCTIONS, is_rowwise

from ..graph.exponentials import EXPONENTIALS
from ..graph.inners import narrows
from .near_zero import HOLE, faults_near_zero
from .symbols import whole_power

GROWING = {*EXPONENTIALS, "sigmoid"}
FACTORS = ("mul", "div", "neg", "abs", "add", "sub", "select", "sqrt", "pow")
# These can bring what has left a float's range back into it.
_WATCHING = LOGARITHMS | {"mul", "div", "sqrt", "cbrt", "hypot", "pow"}
ORDINARY = 0.7  # for a variable that is not the one at fault


def watched(node: Expr, arg: Expr, arrays: frozenset[str]) -> frozenset[str]:
    """The arrays whose exponentials and powers in `arg` may be shifted or scaled for `node`.

    There are none in the numerator of a masked mean, `sum(w*g)/sum(w)`.
    """
    if node.op not in _WATCHING or (whole_power(node) or 0) > 0 or not is_rowwise([node]):
        return frozenset()
    if node.op != "mul" and (node.op != "div" or arg is not node.args[0]):
        return arrays
    other = node.args[node.args[0] is arg]
    steps = [n for n in postorder([other]) if n.variables & arrays]
    if any(n.op in GROWING for n in steps):
        is_a_ratio = node.op == "div" or (other.op == "div" and not growing_factors(other.args[0]))
        return arrays if is_a_ratio or soars(arg) else other.variables & arrays
    products = (n for n in steps if n.op == "mul" and all(a.variables & arrays for a in n.args))
    powers = (*products, *(n for n in steps if n.op == "pow"))
    return arrays & {name for n in powers for name in n.variables}


def is_wanted(node: Expr) -> bool:
    """Whether a shift or a scale could be found for a sum of `node`."""
    return node.op in ("mul", "div", "neg", "abs", "pow") or bool(growing_factors(node))


def has_a_hole(node: Expr) -> bool:
    """Whether it is 0/0 with a limit, as `sin(x)/x` is, and has no exponential of anything else."""
    if node.op != "div":
        return False
    forms = [node, *(substitute(node, {u: variable("_inner")}) for u in narrows([node])[node][-1:])]
    return any(
        HOLE in faults_near_zero(form, dict.fromkeys(form.variables - {name}, ORDINARY))
        for form in forms
        for name in form.args[1].variables
        if all(name in n.variables for n in growing_factors(form))
    )


def offset_exponents(nodes: Sequence[Expr]) -> set[Expr]:
    """Such as a logit plus Gumbel noise. Its terms may cancel, as an exponent near 0 needs no
    digits of its own."""
    powers = spine((node.args[0] for node in nodes if node.op == "exp"), "neg", "mul", "div")
    sums = (node for node in powers if node.op in ("add", "sub"))
    return {
        node
        for node in sums
        if any(x.name and x.name not in rest.variables for x, rest in (node.args, node.args[::-1]))
    }


def growing_factors(node: Expr) -> list[Expr]:
    return [n for n in spine([node], *FACTORS) if n.op in GROWING]


def soars(root: Expr) -> bool:
    """Whether a numerator has an exponential, whose overflow a small weight could make up for."""

    def visit(node: Expr, args: list[bool]) -> bool:
        inherits = node.op in (*FACTORS, *REDUCTIONS) and any(
            args[:1] if node.op == "div" else args
        )
        return inherits or (node.op in GROWING and value_range(node, {})[1] == math.inf)

    return fold(root, visit)
