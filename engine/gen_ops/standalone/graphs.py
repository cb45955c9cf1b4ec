"""What is derived from a row-wise op's stored formulas when a program first needs it."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from ..symbolic.expr import (
    FALSE,
    TRUE,
    Expr,
    any_of,
    call,
    fold,
    loads,
    postorder,
    rebuild,
    select,
    variable,
)
from ..symbolic.plain import Evaluator, expanded
from ..symbolic.rows import LENGTH, REDUCTIONS, Levels, computed, labels_of, mark, pull_back


class RowGraphs:
    """Some results, and the names of the operands that are one number a row."""

    def __init__(self, roots: Sequence[Expr], per_row: Collection[str]) -> None:
        self.roots, self._per_row = roots, per_row

    @classmethod
    def stored(cls, texts: Sequence[str], per_row: Collection[str]) -> RowGraphs:
        return cls(list(map(loads, texts)), per_row)

    def only(self, positions: Sequence[int]) -> RowGraphs:
        return RowGraphs([self.roots[i] for i in positions], self._per_row)

    def backward(
        self, heads: Mapping[int, str], names: Sequence[str], per_row: Collection[str]
    ) -> RowGraphs:
        """The gradients of `names`, from the named gradients of some results."""
        seeds = [(self.roots[i], variable(head)) for i, head in heads.items()]
        return RowGraphs(pull_back(seeds, names, Levels(per_row)), per_row)

    def forward(
        self, tangents: Mapping[str, str], reduced: Sequence[bool], per_row: Collection[str]
    ) -> RowGraphs:
        """The results' tangents, from the named ones of some operands."""
        # Gradients are linear in their heads, so this is their gradient by the heads.
        heads = [f"_result{i}" for i in range(len(self.roots))]
        per_row = {*per_row, *(head for head, one in zip(heads, reduced, strict=True) if one)}
        gradients = self.backward(dict(enumerate(heads)), [*tangents], per_row)
        return gradients.backward(dict(enumerate(tangents.values())), heads, per_row)

    def reading(self, label: str) -> RowGraphs | None:
        """For formulas as typed: 1 in each row where a branch that is taken indexes by `label`,
        and 0 in the others. None if every row does."""
        levels = Levels(self._per_row)
        used: dict[Expr, Expr] = defaultdict(lambda: FALSE, dict.fromkeys(self.roots, TRUE))
        reads = []
        for node in reversed(postorder(self.roots)):
            if node.op in REDUCTIONS or node.op == "one_hot":
                if levels.varies(used[node]):
                    used[node] = call("lt", 0, call("row_max", select(used[node], 1, 0)))
                reads += [used[node]] * (
                    node.op in ("pick", "one_hot") and node.args[-1].name == label
                )
            for arg, condition in _conditions_of_use(node):
                used[arg] = call("or", used[arg], call("and", used[node], condition))
        if any_of(reads) is TRUE:
            return None
        return RowGraphs([fold(select(any_of(reads), 1, 0), _with_marks)], self._per_row)

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator([expanded(root) for root in computed(self.roots, Levels(self._per_row))])

    def evaluate(
        self, operand: Callable[[str], Any], near: Any, length: int, arrays: Any
    ) -> list[Any]:
        """In float64, on the device of the array `near`. `arrays` is an `_Arrays` of rule.py."""
        like = arrays.widen(arrays.constant(near, 0))
        constant = functools.partial(arrays.constant, like)
        marks = {mark(name).name: name for name in self._per_row}

        def value(name: str) -> Any:
            if name == LENGTH.name:
                return constant(length)
            if name in marks:
                given = operand(marks[name])
                return arrays.widen(arrays.places(given, length) == given)
            wide = arrays.widen(operand(name))
            row = (*wide.shape[:-1], length)
            return wide if name in self._per_row else arrays.xp.broadcast_to(wide, row)

        rows = {"row_sum": arrays.row_sum, "row_max": arrays.row_max, "row_peak": arrays.row_max}
        return self._evaluator(value, constant, lambda op: rows.get(op) or arrays.spelling(op))


def _conditions_of_use(node: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Each argument, with the condition on which the node's value depends on it."""
    if node.op == "select":
        condition = node.args[0]
        yield from zip(node.args, (TRUE, condition, call("not", condition)), strict=True)
    elif node.op in ("and", "or") and not all(labels_of([arg]) for arg in node.args):
        for arg, other in (node.args, node.args[::-1]):
            yield arg, other if node.op == "and" else call("not", other)
    else:
        yield from ((arg, TRUE) for arg in node.args)


def _with_marks(node: Expr, args: list[Expr]) -> Expr:
    if node.op == "pick":
        return call("row_sum", select(call("ne", mark(args[1].name), 0), args[0], 0))
    return mark(args[0].name) if node.op == "one_hot" else rebuild(node, args)
