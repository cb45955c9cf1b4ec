"""The atoms of an op with shapes: elementwise ops of their own, which its formula calls by name."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.calculus import ATOM_PREFIX
from gen_ops.symbolic.domain import Domain
from gen_ops.symbolic.expr import (
    TRUE,
    Expr,
    call,
    fold,
    postorder,
    rebuild,
    select,
    substitute,
    variable,
)
from gen_ops.symbolic.primitives import exp
from gen_ops.symbolic.rows import Levels
from gen_ops.symbolic.text import to_text

from ..graph.entries import pooled_exponentials
from ..graph.exponentials import unfloored
from ..graph.identities import is_weighted_log, masked_log
from ..graph.inners import X
from ..graph.machine import unmarked
from ..spec import OpSpec, Variable
from ..verify.limits import by_entry
from .entry_stretches import stretches
from .far_factors import carried
from .gather import gathered_entries
from .in_sight import FACTORS
from .joints import Joints, is_steep


class EntryAtoms:
    def __init__(self, spec: OpSpec) -> None:
        owners = {name: v.name for v in spec.variables for name in v.entries}
        self._order = spec.order
        self._joints = Joints(replace(by_entry(spec), order=spec.order), owners)
        self._params = [param.name for param in spec.params]
        self.found: dict[str, tuple[OpSpec, Subject]] = {}  # by name

    def of_one(self, body: Expr, domain: Domain, argument: Expr) -> Expr:
        subject = Subject(body, (X.name,), (), {}, {X.name: domain}, self._order)
        return call(self._named(subject), argument)

    def placed(self, roots: Sequence[Expr], shifted: Collection[Expr]) -> list[Expr]:
        """`roots` with a call for each stretch. None hides one of `shifted`."""

        def may_move(factor: Expr) -> bool:
            return is_steep(factor) and not any(node in shifted for node in postorder([factor]))

        roots = [gathered_entries(root, may_move) for root in roots]
        arguments = stretches(roots, shifted, self._joints)
        exposed, levels = self._exposed(roots, arguments), Levels(self._params)
        known: dict[Expr, Expr] = {}

        def visit(node: Expr, args: list[Expr]) -> Expr:
            if node not in arguments:
                is_product = node.op == "mul" and all(map(levels.varies, args))
                hides_a_log = is_product and is_weighted_log(*node.args) > is_weighted_log(*args)
                return masked_log(*args) if hides_a_log else rebuild(node, args)
            subject = self._joints.subject(node, arguments[node])
            called = functools.partial(self._called, subject)
            far = carried(subject, called) if node in exposed else None
            pairs = zip(subject.names, arguments[node], strict=True)
            given = {variable(name): known[argument] for name, argument in pairs}
            form = select(subject.serves, far or called(subject.formula, TRUE), subject.formula)
            return substitute(unmarked(form), given)

        return [fold(root, visit, known) for root in roots]

    def typed(self, root: Expr) -> Expr:
        """`root` with each atom's formula in place of its call."""

        def visit(node: Expr, args: list[Expr]) -> Expr:
            if node.op not in self.found:
                return rebuild(node, args)
            _, subject = self.found[node.op]
            names = map(variable, subject.names)
            return substitute(subject.formula, dict(zip(names, args, strict=True)))

        return fold(root, visit)

    def _exposed(self, roots: Sequence[Expr], stretched: Collection[Expr]) -> set[Expr]:
        """Those that would be shifted if they were exponentials, and whose underflow would show."""
        shown = {*unfloored(roots, self._params, FACTORS)}.intersection(stretched)
        tried = [substitute(root, {node: exp(node) for node in shown}) for root in roots]
        return {node.args[0] for node in pooled_exponentials(tried) if node.op == "exp"} & shown

    def _called(self, whole: Subject, formula: Expr, serves: Expr) -> Expr:
        name = self._named(
            replace(whole, formula=formula, serves=call("and", whole.serves, serves))
        )
        return call(name, *map(variable, whole.names))

    def _named(self, subject: Subject) -> str:
        body, is_simple = subject.formula, not subject.in_row and subject.serves is TRUE
        roles = () if is_simple else (subject.inputs, subject.data, subject.serves)
        key = (body, *subject.domains.values(), subject.order, *roles)
        name = ATOM_PREFIX + hashlib.sha256(repr(key).encode()).hexdigest()[:8]
        inputs, data = (
            tuple(Variable(each, subject.domain(each)) for each in names)
            for names in (subject.inputs, subject.data)
        )
        text = to_text(body, one_line=True)
        self.found[name] = OpSpec(name, inputs, (body,), data, (), subject.order, "", text), subject
        return name
