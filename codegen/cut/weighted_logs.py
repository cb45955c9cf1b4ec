"""The terms `w*log(p)` of a row's stretch, in which a weight of 0 masks a probability of 0."""

from __future__ import annotations

from gen_ops.symbolic.expr import CONDITIONS, INF, Expr, all_of, call, postorder, spine
from gen_ops.symbolic.primitives import LOGARITHMS

from ..graph.identities import is_weighted_log, may_hide_a_slope

# The steps of a polynomial in pieces.
EXACT = CONDITIONS | {"variable", "number", "pi", "inf", "nan", "add", "sub", "neg", "mul"}
EXACT |= {"select", "abs", "min", "max", "sign", "stop_grad", "declared"}


def weighted_logs(node: Expr) -> list[Expr]:
    """The products in which a weight of 0 must hide the log of a probability that may be 0 too."""
    return [
        n
        for n in spine([node], "add", "sub", "neg", "mul", "select")
        if n.op == "mul" and all(a.variables for a in n.args) and is_weighted_log(*n.args)
        if all(m.op in EXACT | LOGARITHMS | {"div"} for m in postorder([n]))
        and not may_hide_a_slope(n)
    ]


def has_sum_at_a_log(node: Expr) -> bool:
    """Whether a weighted log is a term of a sum, or is the log of one. Either sum may cancel."""
    inside = postorder(n.args[0] for n in postorder([node]) if n.op in LOGARITHMS)
    return any(n.op in ("add", "sub") for n in (*inside, *filter(weighted_logs, postorder([node]))))


def has_ordinary_zeros(node: Expr) -> bool:
    """Whether a weight is inside its own logarithm, as a count is in a deviance."""
    return any(n.args[0].variables & n.args[1].variables for n in weighted_logs(node))


def is_unmasked(node: Expr) -> Expr:
    """Where a stretch serves. Elsewhere a weight may meet an infinity, and the row's masks do."""
    sides = (side for product in weighted_logs(node) for side in product.args)
    terms = dict.fromkeys(n for side in sides for n in spine([side], "add", "sub", "neg"))
    inner = (1 + n.args[0] if n.op == "log1p" else n.args[0] for n in terms if n.op in LOGARITHMS)
    return all_of(call("and", call("lt", 0, x), call("lt", x, INF)) for x in inner)
