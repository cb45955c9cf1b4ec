"""One way to compute a partial."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gen_ops.symbolic.expr import ONE, Expr, call, fold, rebuild, spine

from ..graph.machine import to_machine
from ..graph.signs import as_expm1


@dataclass(frozen=True)
class Candidate:
    """`form` equals the partial wherever its `guards` hold; how accurately is for points to say."""

    form: Expr
    guards: tuple[Expr, ...] = ()
    features: tuple[Expr, ...] = ()  # numbers and conditions that may mark where it is accurate


def candidate(form: Expr, guards: Iterable[Expr] = (), features: Iterable[Expr] = ()) -> Candidate:
    def tidy(nodes: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple(node for node in dict.fromkeys(map(to_machine, nodes)) if node.variables)

    return Candidate(to_machine(form), tidy(guards), tidy(features))


def with_expm1(option: Candidate) -> Candidate:
    """`1 - exp(u)` made accurate near 0. Beside `exp(u)` that costs less than a series would."""
    return replace(option, form=fold(option.form, as_expm1))


def with_one_exponential(option: Candidate) -> Candidate:
    """`exp(a)*exp(-b)` spares a rounding of `a - b`, but at a second call and in a narrow range."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op != "mul" or any(arg.op != "exp" for arg in args):
            return rebuild(node, args)
        a, b = sorted((arg.args[0] for arg in args), key=lambda exponent: exponent.op == "neg")
        return call("exp", a - b.args[0] if b.op == "neg" else a + b)

    return replace(option, form=fold(option.form, visit))


def with_one_division(plain: Expr) -> Candidate:
    """`sigmoid(u)*sigmoid(-u)`, which is in every slope of a sigmoid, as one quotient."""

    def without(product: Expr, factor: Expr) -> Expr:
        if product.op != "mul":
            return ONE if product is factor else product
        a, b = product.args
        return without(a, factor) * b if factor in spine([a], "mul") else a * without(b, factor)

    def visit(old: Expr, args: list[Expr]) -> Expr:
        factors = spine([node := rebuild(old, args)], "mul")
        for p in (factor for factor in factors if factor.op == "sigmoid"):
            if (q := call("sigmoid", -p.args[0])) in factors:
                small = call("exp", -abs(p.args[0]))
                return without(without(node, p), q) * (small / (1 + small) ** 2)
        return node

    return candidate(fold(plain, visit))
