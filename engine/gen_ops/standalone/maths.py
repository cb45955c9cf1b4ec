"""Primitives that some array library lacks or gets wrong, in the functions that all share."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from ..symbolic.incomplete_gamma import _INCOMPLETE, _incomplete_gamma
from .rule import _Arrays, _engine, _Function, _is_float32

_SERIES: dict[str, Sequence[float]] = {}  # coefficients, highest first, which the file fills in
_ERFCX_CENTRE = 4


def _horner(coefficients: Sequence[float], t: Any) -> Any:
    return functools.reduce(lambda total, coefficient: total * t + coefficient, coefficients)


class _Maths:
    """The functions are the library's own, or its mended ones."""

    def __init__(
        self, arrays: _Arrays, log1p: _Function, lgamma: _Function, i1e: _Function
    ) -> None:
        self._i1e = i1e
        self.xp, self.arrays, self.log1p, self.lgamma = arrays.xp, arrays, log1p, lgamma
        self.incomplete = {
            op: functools.partial(self._incomplete, n) for op, n in _INCOMPLETE.items()
        }

    def scaled(self, value: Any, form: str, *variables: Any) -> Any:
        """The stored `form` in arithmetic that cannot leave the range, in the dtype of `value`."""
        wide = {f"x{k}": self.arrays.widen(array) for k, array in enumerate(variables)}
        evaluate = _engine()[2](form, 128 if _is_float32(wide["x0"]) else 1024)
        constant = functools.partial(self.arrays.constant, wide["x0"])
        [result] = evaluate(wide.get, constant, self.arrays.spelling)
        return self.arrays.astype(result, value.dtype)

    def rescued(self, unsafe: Any, value: Any, form: str, *variables: Any) -> Any:
        """`value`, but `form` in scaled arithmetic where a step left the range."""
        if not unsafe.any():
            return value
        shape = self.xp.broadcast_shapes(*(x.shape for x in (unsafe, value, *variables)))
        unsafe, *arrays = (self.xp.broadcast_to(x, shape) for x in (unsafe, *variables))
        value = self.xp.where(unsafe, 0, value)
        value[unsafe] = self.scaled(value, form, *(array[unsafe] for array in arrays))
        return value

    def sigmoid(self, x: Any) -> Any:
        small = self.xp.exp(-self.xp.abs(x))
        return self.xp.where(x < 0, small, 1) / (1 + small)

    def softplus(self, x: Any) -> Any:
        return self.xp.where(x < 0, 0, x) + self.log1p(self.xp.exp(-self.xp.abs(x)))

    def cosh(self, x: Any) -> Any:
        # The library's own overflows too early, as does its sinh.
        xp, root = self.xp, self.xp.exp(self.xp.abs(x) / 2)
        return xp.where(xp.abs(x) > 20, root / 2 * root, xp.cosh(x))

    def sinh(self, x: Any) -> Any:
        xp, root = self.xp, self.xp.exp(self.xp.abs(x) / 2)
        return xp.where(xp.abs(x) > 20, xp.copysign(root, x) / 2 * root, xp.sinh(x))

    def atanh(self, x: Any) -> Any:
        size = self.xp.abs(x)
        return self.xp.copysign(self.log1p(2 * size / (1 - size)) / 2, x)

    def erfcx(self, x: Any) -> Any:
        # exp(x**2) * erfc(x) would lose digits and then underflow.
        xp, size = self.xp, self.xp.abs(x)
        finite = xp.where(size > 1e30, 1e30, size)
        t = 2 * finite / (finite + _ERFCX_CENTRE) - 1
        positive = (
            0.5 * _horner(_SERIES["erfcx32" if _is_float32(x) else "erfcx64"], t) / (size + 0.5)
        )
        return xp.where(x < 0, 2 * xp.exp(x * x) - positive, positive)

    def _incomplete(self, n: int, a: Any, x: Any) -> Any:
        arrays, shape, wide = self.arrays, self.arrays.widen(a), self.arrays.widen(x)
        places = arrays.astype(arrays.places(x, 64), wide.dtype)
        return arrays.astype(_incomplete_gamma(n, shape, wide, places, arrays.spelling), x.dtype)

    def expansion(self, op: str) -> _Function:
        """A primitive that has a form in the others. Kernels have that form written out."""

        def function(*args: Any) -> Any:
            text = f"$a $b {op}:0,1" if args[1:] else f"$a {op}:0"
            named = dict(zip("ab", args, strict=False))
            constant = functools.partial(self.arrays.constant, args[0])
            return _engine()[0](text, ())(named.get, constant, self.arrays.spelling)[0]

        return function

    def i1e(self, x: Any) -> Any:
        # Each library's is 10 roundings off just below 8.
        xp, terms = self.xp, [0.5 / 4**k / math.factorial(k) ** 2 / (k + 1) for k in range(22)]
        decay = xp.exp(-xp.abs(x))
        near = x * _horner(terms[: 14 if _is_float32(x) else None][::-1], x * x) * decay
        return xp.where(xp.abs(x) <= 8, near, self._i1e(x))

    def gamma(self, x: Any) -> Any:
        # exp(lgamma(x)) would lose digits wherever the logarithm is large.
        xp, z, whole = self.xp, self.xp.abs(x), self.xp.round(x)
        small = xp.exp(self.lgamma(xp.where(z < 1, z + 1, z))) / xp.where(z < 1, z, 1)
        terms = [c * math.factorial(14 - 2 * k) for k, c in enumerate(_SERIES["bernoulli"])]
        root = z ** (z / 2 - 0.25) * xp.exp(-z / 2)
        stirling = root * (root * math.sqrt(2 * math.pi) * xp.exp(_horner(terms, z**-2) / z))
        overflow = 36 if _is_float32(x) else 172
        positive = xp.where(z < 8, small, xp.where(z > overflow, xp.inf, stirling))
        sine = (1 - 2 * (whole % 2)) * xp.sin(math.pi * (x - whole))
        reflected = xp.where(x == whole, xp.nan, math.pi / sine / (z * positive))
        return xp.where(x < 0, reflected, positive)

    def polygamma(self, order: float, narrow: Any) -> Any:
        # Libraries lose digits below 0, or step through every integer on the way up from there.
        xp, n, x = self.xp, int(order), self.arrays.widen(narrow)
        z, shift = xp.where(x < 0, 1 - x, x), 10 + n
        w = z + shift
        terms = [c * math.factorial(n + 15 - 2 * k) for k, c in enumerate(_SERIES["bernoulli"])]
        correction = (math.factorial(n) / 2 + _horner(terms, w**-2) / w) / w
        total = (float(math.factorial(n - 1)) + correction) * w**-n
        for k in reversed(range(shift)):
            total = total + float(math.factorial(n)) * (z + k) ** (-n - 1)
        # The n-th derivative of cot is a polynomial in it, since cot' = -(1 + cot**2).
        powers = [0.0, 1.0]
        for _ in range(n):
            slope = [k * c for k, c in enumerate(powers)][1:]
            powers = [-a - b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
        cot = 1 / xp.tan(math.pi * (x - xp.round(x)))
        reflected = -total - math.pi ** (n + 1) * _horner(powers[::-1], cot)
        wide = xp.where(x < 0, reflected, total if n % 2 else -total)
        return self.arrays.astype(wide, narrow.dtype)
