"""A SymPy expression as a formula. A function that formulas lack is left for the reader to name."""

from __future__ import annotations

from typing import Any

import sympy
from sympy.printing.str import StrPrinter

from ..errors import BadInput, Problem

_NAMES = {
    "Abs": "abs",
    "Cbrt": "cbrt",
    "Heaviside": "heaviside",
    "Max": "max",
    "Min": "min",
    "Mod": "mod",
    "Sqrt": "sqrt",
    "ceiling": "ceil",
    "loggamma": "lgamma",
}
_CONSTANTS = {sympy.E: "exp(1)", sympy.oo: "inf", -sympy.oo: "(-inf)", sympy.nan: "nan"}
_CONSTANTS |= {sympy.pi: "pi", sympy.true: "1", sympy.false: "0"}
# SymPy has simplified with these, so the formula may hold only there.
_ASSUMED = {
    "positive": "(0, inf)",
    "nonnegative": "[0, inf)",
    "negative": "(-inf, 0)",
    "nonpositive": "(-inf, 0]",
}


def formula(expr: Any) -> str:
    """Several expressions are the results of one op."""
    results = _results(expr)
    symbols = {symbol for result in results for symbol in result.free_symbols}
    names = [str(symbol) for symbol in symbols]
    names += ["pi"] * any(result.has(sympy.pi) for result in results)
    for name in sorted(names):
        if not name.isidentifier() or names.count(name) > 1:
            fault = "has two meanings" if name.isidentifier() else "is not a Python name"
            raise BadInput(Problem(f"the symbol {name!r} {fault}"))
    return ", ".join(map(_Printer().doprint, results))


def variables(expr: Any) -> tuple[list[str], dict[str, str]]:
    """The symbols in alphabetical order, and the domains that they assume."""
    symbols = sorted({s for result in _results(expr) for s in result.free_symbols}, key=str)
    domains: dict[str, str] = {}
    for symbol in symbols:
        for fact, domain in _ASSUMED.items():
            if getattr(symbol, f"is_{fact}"):
                domains.setdefault(str(symbol), domain)
    return list(map(str, symbols)), domains


def _results(expr: Any) -> list[Any]:
    several = isinstance(expr, list | tuple | sympy.Tuple)
    return [sympy.sympify(result, strict=True) for result in (expr if several else [expr])]


class _Printer(StrPrinter):  # type: ignore[misc]
    def _print(self, expr: Any, **options: Any) -> str:
        def listed(separator: str, form: str = "{}") -> str:
            return separator.join(form.format(self._print(arg)) for arg in expr.args)

        match expr:
            case sympy.Float():
                return repr(float(expr))
            case sympy.Symbol() | sympy.Rational() | sympy.Add() | sympy.Mul() | sympy.Pow():
                return str(super()._print(expr, **options))
            case sympy.Basic() if expr in _CONSTANTS:
                return _CONSTANTS[expr]
            case sympy.NumberSymbol():
                return repr(float(expr))
            case sympy.Piecewise():
                text = "nan"
                for value, condition in (map(self._print, pair.args) for pair in expr.args[::-1]):
                    text = (
                        f"({value})"
                        if condition == "1"
                        else f"({value} if {condition} else {text})"
                    )
                return text
            case sympy.Rel():
                return f"({listed(f' {expr.rel_op} ')})"
            case sympy.And() | sympy.Or():
                return f"({listed(f' {type(expr).__name__.lower()} ')})"
            case sympy.Not():
                return listed("", "(not {})")
            case sympy.sinc():  # NumPy's, which formulas have, is of pi*x
                return listed("", "(sin({0})/({0}))")
            case sympy.factorial():
                return listed("", "gamma({} + 1)")
            case sympy.UnevaluatedExpr():
                return listed("", "({})")
            case sympy.Function() | sympy.Max() | sympy.Min():
                name = type(expr).__name__
                return f"{_NAMES.get(name, name)}({listed(', ')})"
        raise BadInput(Problem(f"a formula cannot hold {expr}, of type {type(expr).__name__}"))
