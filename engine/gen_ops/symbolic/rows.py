"""Row-wise formulas: elementwise stages joined by reductions, as are their gradients.

Besides the nodes of `expr`, a formula as typed has `row_sum(a)`, `row_max(a)`, `pick(a, label)`,
`one_hot(label)` and the variable `LENGTH`. Once stabilised it has a `mark` for each label in place
of those two, and may have:

    row_peak(a)           `row_max` for a shift or a scale: frozen, and free to overlook a NaN
    same(quick, smooth)   two forms of one value; only the second may be differentiated
    masked(a, b)          a * b, but 0 where either is 0, whatever the other is

Its gradients also have `times(grad, slope)`, which is 0 where `grad` is, and `both(grad, grad)`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from .calculus import local_slopes
from .expr import (
    CONDITIONS,
    ONE,
    ZERO,
    Expr,
    call,
    fold,
    postorder,
    rebuild,
    select,
    variable,
)

LENGTH = variable("_length")
# A `pivot` lives only while the generator shifts a formula's exponentials.
REDUCTIONS = frozenset({"row_sum", "row_max", "row_peak", "pick", "pivot"})
_FROZEN = CONDITIONS | {"stop_grad", "row_peak"}


def mark(label: str) -> Expr:
    """The variable that is 1 at the label's place in the row, and 0 elsewhere."""
    return variable(f"_at_{label}")


def is_rowwise(roots: Iterable[Expr]) -> bool:
    return any(n.op in REDUCTIONS or n.op == "one_hot" or n is LENGTH for n in postorder(roots))


def labels_of(roots: Iterable[Expr]) -> set[str]:
    return {node.args[-1].name for node in postorder(roots) if node.op in ("pick", "one_hot")}


def unreduced(root: Expr) -> set[str]:
    """The variables that `root` reads outside any reduction."""
    nodes = postorder([root], lambda node: () if node.op in REDUCTIONS else node.args)
    return {node.name for node in nodes if node.name}


def moving_nodes(roots: Iterable[Expr], names: Collection[str]) -> set[Expr]:
    """The nodes whose derivative by the variables `names` may not be 0."""
    moving: set[Expr] = set()
    for node in postorder(roots):
        if node.name in names or (node.op not in _FROZEN and not moving.isdisjoint(node.args)):
            moving.add(node)
    return moving


class Levels:
    """Tells what varies along a row from what is one number a row."""

    def __init__(self, per_row: Iterable[str]) -> None:
        self._per_row = {LENGTH.name, *per_row}
        self._known: dict[Expr, bool] = {}

    def varies(self, root: Expr) -> bool:
        def visit(node: Expr, args: list[bool]) -> bool:
            if node.op == "variable":
                return node.name not in self._per_row
            return node.op == "one_hot" or (node.op not in REDUCTIONS and any(args))

        return fold(root, visit, self._known)

    def total(self, term: Expr) -> Expr:
        if self.varies(term):
            return call("row_sum", term)
        return ZERO if term is ZERO else LENGTH * term


class Stage(NamedTuple):
    """An op, its backward pass, the backward pass of that, and so on."""

    operands: tuple[str, ...]  # the op's variables, then a head gradient for each earlier result
    moving: tuple[str, ...]  # the operands that have a gradient
    per_row: frozenset[str]  # the operands that are one number a row
    results: tuple[Expr, ...]
    reduced: tuple[bool, ...]  # for each result, whether it is one number a row

    def backward(self) -> Stage:
        """The stage whose results are the gradients of this one's `moving` operands."""
        heads = tuple(f"_head{len(self.operands) + i}" for i in range(len(self.results)))
        per_row = self.per_row | {h for h, one in zip(heads, self.reduced, strict=True) if one}
        seeds = zip(self.results, map(variable, heads), strict=True)
        return Stage(
            operands=self.operands + heads,
            moving=self.moving + heads,
            per_row=per_row,
            results=pull_back(list(seeds), self.moving, Levels(per_row)),
            reduced=tuple(name in per_row for name in self.moving),
        )


def pull_back(
    seeds: Sequence[tuple[Expr, Expr]], names: Sequence[str], levels: Levels
) -> tuple[Expr, ...]:
    """The gradient of each variable in `names`, given pairs of a result and its gradient."""
    roots = [root for root, _ in seeds]
    moving = moving_nodes(roots, names)
    # Behind a mask a gradient can be infinite, and there it meets a slope of 0.
    hidden = set(postorder(node for node in postorder(roots) if node.op == "masked"))
    if hidden and (is_rowwise(roots) or any(levels.varies(head) for _, head in seeds)):
        hidden = set(filter(levels.varies, hidden))  # what a whole row shares is not masked
    # What an element hands to a number that its whole row shares must be summed along the row.
    direct: dict[Expr, Expr] = defaultdict(lambda: ZERO)
    spread: dict[Expr, Expr] = defaultdict(lambda: ZERO)

    def give(node: Expr, share: Expr, from_element: bool) -> None:
        if node in moving:
            (spread if from_element and not levels.varies(node) else direct)[node] += share

    for root, head in seeds:
        give(root, head, levels.varies(head))
    for node in reversed(postorder(roots)):
        direct[node] += levels.total(spread[node])
        if node.args and direct[node] is not ZERO:
            product = masked if node in hidden else times
            for arg, share in _shares(node, direct[node], product):
                give(arg, share, levels.varies(node))
    return tuple(direct[variable(name)] for name in names)


def _shares(
    node: Expr, grad: Expr, product: Callable[[Expr, Expr], Expr]
) -> Iterator[tuple[Expr, Expr]]:
    match node.op, node.args:
        case ("row_sum", (term,)) | ("same", (_, term)):
            yield term, grad
        case "row_max", (term,):
            is_largest = select(call("eq", term, node), 1, 0)
            yield term, masked(grad, is_largest / call("row_sum", is_largest))
        case "pick", (term, label):
            yield term, select(call("ne", call("one_hot", label), 0), grad, 0)
        case "select", (condition, chosen, otherwise):
            yield chosen, select(condition, grad, 0)
            yield otherwise, select(condition, 0, grad)
        case "times", (a, b):
            yield a, product(grad, b)
            yield b, _both(grad, a)
        case "both", (a, b):
            yield a, _both(grad, b)
            yield b, _both(grad, a)
        case "masked", (a, b):
            yield a, masked(grad, b)
            yield b, masked(grad, a)
        case "div", (a, b):
            yield a, product(grad, 1 / b)
            yield b, -product(product(grad, node), 1 / b)
        case _:
            for position, slope in local_slopes(node):
                yield node.args[position], product(grad, slope)


def times(grad: Expr, slope: Expr) -> Expr:
    """A gradient of exactly 0 stays 0, so an unselected branch or a masked entry leaks no NaN."""
    if slope.op == "number" or grad.op == "number":
        return -grad if slope is -ONE else ZERO if ZERO in (grad, slope) else grad * slope
    return call("times", grad, slope)


def _both(a: Expr, b: Expr) -> Expr:
    return times(a, b) if "number" in (a.op, b.op) else call("both", a, b)


def masked(a: Expr, b: Expr) -> Expr:
    return times(a, b) if "number" in (a.op, b.op) else call("masked", a, b)


def computed(roots: Iterable[Expr], levels: Levels) -> list[Expr]:
    """The values of `roots` in primitives, selects, and reductions of what varies along the row."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        match node.op, args:
            case "same" | "stop_grad" | "declared", (value, *_):
                return value
            case "times", (a, b):
                return select(call("ne", a, 0), a * b, 0)
            case "both" | "masked", (a, b):
                return select(call("and", call("ne", a, 0), call("ne", b, 0)), a * b, 0)
            case "row_sum", (term,):
                return levels.total(term)
            case "row_max" | "row_peak", (term,) if not levels.varies(term):
                return term
        return rebuild(node, args)

    known: dict[Expr, Expr] = {}
    return [fold(root, visit, known) for root in roots]
