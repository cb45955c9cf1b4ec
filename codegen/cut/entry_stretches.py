"""The parts of an op with shapes that become atoms. Most are functions of one inner value."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gen_ops.symbolic.expr import CONDITIONS, Expr, postorder, spine, substitute
from gen_ops.symbolic.primitives import LOGARITHMS

from ..graph.identities import may_hide_a_slope
from ..graph.inners import X, is_rational, narrows
from .joints import Joints
from .near_zero import faults_near_zero

# Alone, these have accurate plain slopes.
_PLAIN = ("exp", "log", "sqrt", "sin", "cos", "pow", "lgamma", "digamma", "polygamma")
_EXACT = CONDITIONS | {"select", "abs", "min", "max", "sign"}
_SUMS = ("add", "sub")
_MODEST = 2**8  # a weight that can wait until after an atom, which then serves every weight


def stretches(
    roots: Sequence[Expr], shifted: Collection[Expr], joints: Joints
) -> dict[Expr, tuple[Expr, ...]]:
    """The widest that need a search, each with its arguments. None hides one of `shifted`."""
    chains, found, reached = narrows(roots), {}, set(roots)

    def arguments(node: Expr) -> tuple[Expr, ...]:
        if node.op in CONDITIONS or _is_weighted(node):
            return ()
        seen = spine([node], *_SUMS, *LOGARITHMS, "mul", "div", "neg", "pow", "select")
        if any(n in shifted for n in seen):
            return ()
        if (several := joints.arguments(node)) or not chains[node]:
            return several
        # A gamma function needs no more of its argument than the rounded value.
        ends = [n.args[-1] for n in (node, *chains[node]) if "gamma" in n.op]
        inner = next((n for n in chains[node] if n in ends), chains[node][-1])
        return (inner,) * _is_hard(substitute(node, {inner: X}))

    for node in reversed(postorder(roots)):
        if node in reached and node.op != "stop_grad":
            if given := arguments(node):
                found[node] = given
            reached.update(given or node.args)
    return found


def _is_weighted(node: Expr) -> bool:
    weights = (abs(arg.value) for arg in node.args if arg.op == "number")
    return node.op == "mul" and any(1 / _MODEST < weight < _MODEST for weight in weights)


def _is_hard(function: Expr) -> bool:
    steps = [n for n in postorder([function]) if n.variables]
    calls = [n.op for n in steps if not is_rational(n) and n.op not in _EXACT]
    has_sum = any(n.op in _SUMS for n in steps)
    has_ratio = any(n.op == "div" and all(a.variables for a in n.args) for n in steps)
    is_hard = calls and (calls[1:] or calls[0] not in _PLAIN or has_sum or has_ratio)
    return bool(is_hard or may_hide_a_slope(function) or faults_near_zero(function, {}))
