"""A shorter way to write a derivative, for display only.

SymPy sees each function call as a plain symbol, and factors only what is small, so it cannot hang.
"""

from __future__ import annotations

import math
from fractions import Fraction

import sympy
from gen_ops.symbolic.expr import NAN, ONE, ZERO, Expr, call, number, postorder, rebuild, spine
from gen_ops.symbolic.text import to_text

_ARITHMETIC = ("add", "sub", "mul", "div", "neg")
_LARGEST_TREE = 400
_LARGEST_POWER = 12
_STACKED_FRACTION = 20  # characters that a fraction within a fraction is worth
_MOST_TERMS = 300  # when multiplied out


def tidy(root: Expr) -> Expr:
    if root.size > _LARGEST_TREE:
        return root
    if root.op != "pow" and root.op not in _ARITHMETIC:
        return rebuild(root, [tidy(arg) for arg in root.args])
    algebra = _Algebra()
    form = algebra.to_sympy(root)
    if form.has(sympy.zoo, sympy.nan, sympy.I):
        return root
    forms = [form, sympy.factor_terms(form)]
    if max(_terms(form)) <= _MOST_TERMS:
        forms.append(sympy.factor(form))
    return min([*map(algebra.to_graph, forms), root], key=_length)


def _length(root: Expr) -> int:
    quotients = [node for node in postorder([root]) if node.op == "div"]
    stacked = sum(
        inner.op == "div" for node in quotients for inner in spine(node.args, *_ARITHMETIC)
    )
    return len(to_text(root).replace(" ", "")) + root.size + _STACKED_FRACTION * stacked


def _terms(form: sympy.Expr) -> tuple[int, int]:
    """Bounds on the terms above and below the line, once `form` is one multiplied-out fraction."""
    if form.is_Pow:
        above, below = (min(n, _MOST_TERMS + 1) ** int(abs(form.exp.p)) for n in _terms(form.base))
        return (above, below) if form.exp > 0 else (below, above)
    parts = [_terms(arg) for arg in form.args]
    below = math.prod(below for _, below in parts)
    if form.is_Add:
        return sum(above * below // own for above, own in parts), below
    return math.prod(above for above, _ in parts), below


class _Algebra:
    def __init__(self) -> None:
        self._symbols: dict[Expr, sympy.Symbol] = {}
        self._nodes: dict[sympy.Symbol, Expr] = {}

    def to_sympy(self, root: Expr) -> sympy.Expr:
        match root.op, root.args:
            case "number", _:
                return sympy.Rational(root.value.numerator, root.value.denominator)
            case "sqrt", (a,) if a.op != "number" or _is_small(a.value):
                return sympy.sqrt(self.to_sympy(a))
            case "pow", (a, b) if _is_small_power(b) and a.op != "number":
                return self.to_sympy(a) ** int(b.value)
            case "neg", (a,):
                return -self.to_sympy(a)
            case "add" | "sub", (a, b):
                return self.to_sympy(a) + self.to_sympy(b) * (1 if root.op == "add" else -1)
            case "mul" | "div", (a, b):
                return self.to_sympy(a) * self.to_sympy(b) ** (1 if root.op == "mul" else -1)
        if root not in self._symbols:
            # SymPy orders factors by name: constants, then variables, then calls.
            rank = 0 if not root.variables else 1 if root.op == "variable" else 2
            symbol = sympy.Symbol(f"s{rank}_{root.name}_{len(self._symbols):04}")
            self._symbols[root] = symbol
            self._nodes[symbol] = rebuild(root, [tidy(arg) for arg in root.args])
        return self._symbols[root]

    def to_graph(self, form: sympy.Expr) -> Expr:
        if form.is_Symbol:
            return self._nodes[form]
        if form.is_Rational:
            return number(Fraction(int(form.p), int(form.q)))
        if not form.is_Add:
            return self._product(form) if form.is_Mul or form.is_Pow else NAN
        total = ZERO
        for term in sorted(
            form.as_ordered_terms(), key=lambda t: (_is_negative(t), not t.is_number)
        ):
            negative = _is_negative(term) and total is not ZERO
            total = total - self.to_graph(-term) if negative else total + self.to_graph(term)
        return total

    def _place(self, factor: sympy.Expr) -> tuple[bool, bool]:
        """Constants come first in a product, and sums last."""
        varies = any(self._nodes[symbol].variables for symbol in factor.free_symbols)
        return varies, factor.as_base_exp()[0].is_Add

    def _product(self, form: sympy.Expr) -> Expr:
        coefficient, factors = form.as_coeff_mul()
        scale, negative = abs(Fraction(int(coefficient.p), int(coefficient.q))), coefficient < 0
        as_fraction = scale.numerator < 1000 and scale.denominator < 1000
        above = [number(scale.numerator if as_fraction else scale)]
        below = [number(scale.denominator if as_fraction else 1)]
        for factor in sorted(factors, key=self._place):
            base, exponent = factor.as_base_exp()
            # Write 1 - t, where SymPy's factors have -(t - 1).
            if negative and base.is_Add and exponent % 2 == 1 and any(map(_is_negative, base.args)):
                base, negative = -base, False
            node = self.to_graph(base)
            size = abs(Fraction(int(exponent.p), int(exponent.q)))
            power = call("sqrt", node) if size == Fraction(1, 2) else node**size
            (above if exponent > 0 else below).append(power)
        top = math.prod(above, start=ONE)
        return (-top if negative else top) / math.prod(below, start=ONE)


def _is_negative(term: sympy.Expr) -> bool:
    return bool(term.as_coeff_Mul()[0] < 0)


def _is_small(value: Fraction) -> bool:
    return 0 < value.numerator * value.denominator < 10**6


def _is_small_power(exponent: Expr) -> bool:
    value = exponent.value
    return exponent.op == "number" and value.denominator == 1 and abs(value) <= _LARGEST_POWER
