"""Shorten a condition that was gathered step by step, and so tests the same thing many times."""

from __future__ import annotations

import functools

from gen_ops.symbolic.expr import FALSE, INF, ZERO, Expr, any_of, call, postorder, select, spine

# An infinity or NaN in these operands of a step shows in its result.
_SHOWN = dict.fromkeys(("add", "sub", "mul"), 2)
_SHOWN |= dict.fromkeys(("neg", "abs", "div", "sqrt", "log", "log1p", "exact", "atom"), 1)


def not_finite(node: Expr) -> Expr:
    while node.op in ("neg", "abs"):
        node = node.args[0]
    return call("not", call("lt", abs(node), INF))


def shortened(condition: Expr, loosely: bool = False) -> Expr:
    """A test that stands alone is left out of the guarded ones.

    `loosely`, one sum stands for all the values that must be finite, though it may overflow.
    """

    @functools.cache
    def within(node: Expr, known: frozenset[Expr], finite: frozenset[Expr]) -> Expr:
        tests = [test for test in alternatives(node) if test not in known]
        values = {test: x for test in tests if loosely and (x := must_be_finite(test))}
        shown = (arg for x in values.values() for arg in _operands(x))
        finite = finite.union(postorder(shown, _operands))
        total = sum((x for x in values.values() if x not in finite), ZERO)
        finite, others = finite.union(values.values()), [t for t in tests if t not in values]
        known = known.union(test for test in others if test.op != "and")
        kept = [
            call("and", *(within(side, known, finite) for side in t.args)) if t.op == "and" else t
            for t in others
        ]
        return any_of([not_finite(total)] * (total is not ZERO) + kept)

    return within(condition, frozenset(), frozenset())


def alternatives(condition: Expr) -> list[Expr]:
    return [node for node in spine([condition], "or") if node.op != "or" and node is not FALSE]


def must_be_finite(test: Expr) -> Expr | None:
    """The value, if `test` is its `not_finite`."""
    size = test.args[0].args[0] if test.op == "not" and test.args[0].op == "lt" else ZERO
    return size.args[0] if size.op == "abs" and test.args[0].args[1] is INF else None


def _operands(node: Expr) -> tuple[Expr, ...]:
    return node.args[: _SHOWN.get(node.op, 0)]


def unless_hidden(factor: Expr, other: Expr) -> Expr:
    """`factor`, or 0 where it is not finite and the `other` factor of its product is 0."""
    is_finite = call("lt", abs(factor), INF)
    return select(call("or", call("ne", other, 0), is_finite), factor, 0)
