"""Take a formula apart at a conditional, so that each side is cut by itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.domain import Interval
from gen_ops.symbolic.expr import FALSE, TRUE, Expr, postorder, substitute

from .symbols import Symbols


def first_fork(formula: Expr, symbols: Symbols) -> Expr | None:
    """The test of the outermost conditional that no atom could hold."""
    choices = (node for node in reversed(postorder([formula])) if node.op == "select")
    return next((n.args[0] for n in choices if n is formula or len(symbols.homes(n)) > 1), None)


def sides(subject: Subject, formula: Expr, test: Expr) -> Iterator[tuple[Subject, Expr]]:
    """Where `test` holds, and where it does not."""
    for answer in (TRUE, FALSE):
        side = substitute(formula, {test: answer})
        # An atom tests for its domain, so a narrower one is not free.
        has_a_base = any(node.op == "pow" and node.args[1].variables for node in postorder([side]))
        yield _within(subject, test, answer is TRUE) if has_a_base else subject, side


def _within(subject: Subject, test: Expr, holds: bool) -> Subject:
    """With the sign that `test` gives a variable, which may show that a base is positive."""
    if test.op not in ("lt", "le"):
        return subject
    below, above = test.args if holds else test.args[::-1]
    name, bound = (above.name, below) if above.name else (below.name, above)
    domain = subject.domain(name)
    if not (name and bound.op == "number" and isinstance(domain, Interval)):
        return subject
    if above.name and domain.low < 0 <= bound.value < domain.high:
        domain = replace(domain, low=0, includes_low=True)
    if below.name and domain.low < bound.value <= 0 < domain.high:
        domain = replace(domain, high=0, includes_high=True)
    return replace(subject, domains={**subject.domains, name: domain})
