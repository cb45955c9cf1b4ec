"""A row-wise graph in the words that `ops.toml` uses."""

from __future__ import annotations

from collections.abc import Iterable

from gen_ops.symbolic.expr import Expr, call, fold, rebuild, value_only, variable
from gen_ops.symbolic.rows import LENGTH, mark

_NAMES = {"row_sum": "sum", "row_max": "max", "row_peak": "max", "times": "mul", "both": "mul"}


def as_typed(root: Expr, row: str, labels: Iterable[str] = ()) -> Expr:
    """For display alone. `row` names any input."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "same":
            return args[0]
        return call(_NAMES[node.op], *args) if node.op in _NAMES else rebuild(node, args)

    known = {mark(label): call("one_hot", variable(label)) for label in labels}
    return fold(value_only(root), visit, known | {LENGTH: call("len", variable(row))})
