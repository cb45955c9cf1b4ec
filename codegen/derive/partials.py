"""Every partial derivative of a formula, by SymPy.

SymPy sees only sums, products and whole powers. Each function call is a plain symbol to it, so it
cannot rewrite `erfc(-x)` or pull a constant out of `exp`; the chain rule through a call comes from
the table of primitives.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

import sympy
from gen_ops.symbolic.calculus import chain
from gen_ops.symbolic.expr import NAN, ONE, ZERO, Expr, fold, is_exact, number, postorder
from gen_ops.symbolic.naming import Wrt

# SymPy walks trees, not graphs, so a larger stage is hidden behind a symbol.
_LARGEST_STAGE = 80
_LARGEST_POWER = 64


def derive(formula: Expr, inputs: Sequence[str], order: int) -> dict[Wrt, Expr]:
    """The partials up to `order`, lowest first. Where mixed ones commute, only sorted `wrt`."""
    commutes, algebra = is_exact(formula), _Algebra()
    partials: dict[Wrt, Expr] = {(): formula}
    for count in range(1, order + 1):
        for wrt in itertools.product(range(len(inputs)), repeat=count):
            if not commutes or list(wrt) == sorted(wrt):
                partials[wrt] = algebra.derivative(partials[wrt[:-1]], inputs[wrt[-1]])
    return partials


class _Algebra:
    def __init__(self) -> None:
        self._nodes: dict[sympy.Expr, Expr] = {}
        self._stages: dict[Expr, tuple[sympy.Expr, int]] = {}
        self._derivatives: dict[tuple[Expr, str], Expr] = {}

    def derivative(self, root: Expr, name: str) -> Expr:
        # Innermost calls first, which keeps the recursion below shallow.
        for node in postorder([root]):
            if self._nodes.get(self._stage(node)) is node:
                self._derivative(node, name)
        return self._derivative(root, name)

    def _derivative(self, node: Expr, name: str) -> Expr:
        if name not in node.variables:
            return ZERO
        if node.op == "variable":
            return ONE
        if (node, name) not in self._derivatives:
            stage = self._stage(node)
            if self._nodes.get(stage) is node:
                result = chain(node, [self._derivative(arg, name) for arg in node.args])
            else:
                terms = [
                    _slope(stage, symbol) * self._stage(self._derivative(self._nodes[symbol], name))
                    for symbol in sorted(stage.free_symbols, key=str)
                    if name in self._nodes[symbol].variables
                ]
                result = self._to_graph(sympy.Add(*terms))
            self._derivatives[node, name] = self._to_graph(self._stage(result))
        return self._derivatives[node, name]

    def _stage(self, root: Expr) -> sympy.Expr:
        return fold(root, self._to_sympy, self._stages)[0]

    def _to_sympy(self, node: Expr, args: list[tuple[sympy.Expr, int]]) -> tuple[sympy.Expr, int]:
        size = 1 + sum(size for _, size in args)
        if node.op == "number":
            return sympy.Rational(node.value.numerator, node.value.denominator), 1
        match node.op, [stage for stage, _ in args]:
            case _ if size > _LARGEST_STAGE:
                pass
            case "add", (a, b):
                return a + b, size
            case "sub", (a, b):
                return a - b, size
            case "neg", (a,):
                return -a, size
            case "mul", (a, b):
                return a * b, size
            case "div", (a, b) if b != 0:
                return a / b, size
            case "pow", (a, b) if b.is_Integer and abs(b) <= _LARGEST_POWER and not a.is_Number:
                return a**b, size
        # SymPy orders factors by name: constants, then variables, then calls.
        rank = 0 if not node.variables else 1 if node.op == "variable" else 2
        symbol = sympy.Symbol(f"s{rank}_{len(self._nodes):07}")
        self._nodes[symbol] = node
        return symbol, 1

    def _to_graph(self, stage: sympy.Expr) -> Expr:
        if stage.is_Symbol:
            return self._nodes[stage]
        if stage.is_Rational:
            return number(Fraction(int(stage.p), int(stage.q)))
        if stage.is_Add:
            total = ZERO
            for term in sorted(stage.args, key=_is_negative):
                negative = _is_negative(term) and total is not ZERO
                total = total - self._to_graph(-term) if negative else total + self._to_graph(term)
            return total
        if stage.is_Mul or stage.is_Pow:
            return self._product_to_graph(stage)
        return NAN

    def _product_to_graph(self, stage: sympy.Expr) -> Expr:
        coefficient, factors = stage.as_coeff_mul()
        scale = Fraction(int(coefficient.p), int(coefficient.q))
        powers = [(self._to_graph(f.as_base_exp()[0]), int(f.as_base_exp()[1])) for f in factors]
        above = math.prod((base**k for base, k in powers if k > 0), start=number(abs(scale)))
        below = math.prod((base**-k for base, k in powers if k < 0), start=ONE)
        return (above if scale > 0 else -above) / below


def _slope(stage: sympy.Expr, symbol: sympy.Expr) -> sympy.Expr:
    """SymPy's product rule visits every factor, so those without `symbol` are set aside."""
    fixed, moving = stage.as_independent(symbol, as_Add=False)
    return fixed * moving.diff(symbol)


def _is_negative(term: sympy.Expr) -> bool:
    return bool(term.as_coeff_Mul()[0] < 0)
