"""A program's steps as Triton's own.

The result is a graph again, in which a node's `op` is its text, with `{}` for each argument.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..symbolic.expr import ONE, Expr, call, number, postorder, select, variable
from ..symbolic.plain import nearest_float
from .far import FAR
from .header import Header

# (the function's results, a condition, the usual results, the function's arguments): an element
# at which the condition holds calls the function, and no other pays for it.
BRANCH = "branch"
REDUCTIONS = ("row_sum", "row_peak")
SELECT = "tl.where({}, {}, {})"

_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
_SYMBOLS = "add + sub - mul * div / lt < le <= eq == ne != and & or |".split()  # noqa: SIM905
_STEPS = {
    **{op: f"{{}} {symbol} {{}}" for op, symbol in zip(_SYMBOLS[::2], _SYMBOLS[1::2], strict=True)},
    **{op: f"tl.{op}({{}})" for op in ("abs", "ceil", "floor", "sqrt")},
    **{op: op for op in REDUCTIONS},
    "not": "~{}",
    "select": SELECT,
    "fma": "fma({}, {}, {})",
    "fmod": "fmod({}, {})",
    "library_sin": "tl.sin({})",
    "library_cos": "tl.cos({})",
    "bits": "{}.to(tl.uintBITS, bitcast=True)",
    "from_bits": "{}.to(tl.floatBITS, bitcast=True)",
    "cast": "{}.to(tl.floatBITS)",
}
# In float32 Triton's `/`, `sqrt` and `exp` are a few roundings off, which 16-bit results never see.
_PRECISE = {"div": "tl.div_rn({}, {})", "sqrt": "tl.sqrt_rn({})"}
_QUICK = {"exp": "tl.exp({})", "exp_negative": "tl.exp({})"}
_X = variable("x")
# Both sides are within 2^-19. Five terms of the series, and the exponential that a slope shares.
_QUICK_EXPM1 = select(
    call("lt", abs(_X), ONE / 4),
    _X * functools.reduce(lambda rest, k: call("fma", rest, _X, ONE / k), (24, 6, 2, 1), ONE / 120),
    call("exp", _X) - 1,
)


class Maths:
    """In one dtype. Until a step uses it, a constant is a Python number."""

    def __init__(self, header: Header, bits: int, is_quick: bool = False) -> None:
        self._header, self._bits, self._is_quick = header, bits, is_quick and bits == 32
        steps = _STEPS | ({} if bits == 64 else _QUICK if is_quick else _PRECISE)
        self._steps = {op: text.replace("BITS", str(bits)) for op, text in steps.items()}
        self.wide = self if bits == 64 else Maths(header, 64)

    def lower(self, roots: Sequence[Expr], given: dict[Expr, Any]) -> list[Expr]:
        """`given` has the value of each variable. It is extended."""

        def needed(node: Expr) -> tuple[Expr, ...]:
            if node.op == BRANCH and node not in given:
                return (*node.args[::2], *_leaves(node.args[1]))
            return () if node in given else node.args

        def step(node: Expr) -> Any:
            args = [given[arg] for arg in needed(node)]
            if node.op == BRANCH:
                return self._apart(node.args[1], *args)
            if args and not node.variables:
                args[-1] = self.typed(args[-1])
            if args:
                return self.apply(node.op, *args)
            return nearest_float(node) if node.op == "number" else _CONSTANTS[node.op]

        for node in postorder(roots, needed):
            if node not in given:
                given[node] = step(node)
        return [self.typed(given[root]) for root in roots]

    def typed(self, value: Expr | float) -> Expr:
        """Beside a bare literal, some of Triton's steps would round it to float32."""
        if isinstance(value, Expr):
            return value
        if isinstance(value, bool):
            return call(f"tl.full(ONE, {int(value)}, tl.int1)")
        text = repr(float(value)) if math.isfinite(value) else f'float("{value}")'
        return call(f"tl.full(ONE, {text}, tl.float{self._bits})")

    def step(self, template: str, *values: Any) -> Expr:
        """An int is written in place, and so takes the type of its neighbour."""
        texts = (x if type(x) is int else "{}" for x in values)
        return call(template.format(*texts), *(self.typed(x) for x in values if type(x) is not int))

    def negated(self, value: Any) -> Any:
        # Triton's own is 0 - x, which has the wrong sign at 0.
        return self.step("{} * {}", value, -1.0) if isinstance(value, Expr) else -value

    def apply(self, name: str, *values: Any) -> Any:
        """A step of a program, or a function of the header."""
        apply, step, x = self.apply, self.step, values[0]
        match name:
            case "select" if isinstance(x, bool):
                return values[1] if x else values[2]
            case _ if name in self._steps:
                return call(self._steps[name], *map(self.typed, values))
            case "neg":
                return self.negated(x)
            case "copysign":
                sign = step("{} >> {} << {}", apply("bits", values[1]), *[self._bits - 1] * 2)
                return apply("from_bits", step("{} | {}", apply("bits", apply("abs", x)), sign))
            case "product_error":
                return apply("fma", x, values[1], self.negated(values[2]))
            case "trunc":
                return apply("copysign", apply("floor", apply("abs", x)), x)
            case "rint":
                size, whole = apply("abs", x), 2.0 ** (23 if self._bits == 32 else 52)
                rounded = apply("copysign", step("{} + {} - {}", size, whole, whole), x)
                return apply("select", apply("lt", size, whole), rounded, x)
            case "expm1" | "expm1_negative" if self._is_quick:
                return self.lower([_QUICK_EXPM1], {_X: self.typed(x)})[0]
            case "row_max":  # Triton's overlooks a NaN
                nans = apply("row_peak", apply("select", apply("ne", x, x), 1.0, 0.0))
                return apply("select", apply("lt", 0.0, nans), math.nan, apply("row_peak", x))
            case _ if name in FAR:
                test, form = FAR[name]
                near = [apply(f"{name}_near", *values)]
                far = functools.partial(self._far, form)
                return self.branch(apply(test, *values), near, values, far)[0]
        return self._header.call(self, f"{name}_f{self._bits}", *values)

    def branch(
        self,
        condition: Expr,
        usual: Sequence[Any],
        values: Sequence[Any],
        rare: Callable[..., Sequence[Expr]],
    ) -> list[Expr]:
        """`usual`, or at each element where the condition holds, `rare(*values)`."""
        passed = [x for x in dict.fromkeys(values) if isinstance(x, Expr)]
        inner = (variable(f"a{passed.index(x)}") if x in passed else x for x in values)
        node = call(BRANCH, call("", *rare(*inner)), condition, *map(self.typed, usual), *passed)
        return [call(f"{{}}[{k}]", node) for k in range(len(usual))] if usual[1:] else [node]

    def widely(self, forms: Sequence[Expr], given: dict[Expr, Any]) -> list[Expr]:
        """As `lower`, in float64."""
        wide = {k: self.wide.apply("cast", self.typed(x)) for k, x in given.items()}
        return self.wide.lower(forms, wide)

    def in_float64(self, forms: Sequence[Expr], given: dict[Expr, Any]) -> list[Expr]:
        """The same, rounded to this dtype."""
        return [self.apply("cast", result) for result in self.widely(forms, given)]

    def _apart(self, full: Expr, condition: Any, usual: Any, *leaves: Any) -> Expr:
        """A row's `branch`. The rare side starts again from the operands and the reductions."""

        def rare(*values: Any) -> list[Expr]:
            return self.lower([full], dict(zip(_leaves(full), values, strict=True)))

        return self.branch(self.typed(condition), [usual], leaves, rare)[0]

    def _far(self, form: Callable[..., Expr], *values: Any) -> list[Expr]:
        args = [x if isinstance(x, Expr) else number(x) for x in values]
        return self.in_float64([form(*args)], {x: x for x in args if x.variables})


def _leaves(root: Expr) -> list[Expr]:
    def is_leaf(node: Expr) -> bool:
        return bool(node.name) or node.op.startswith("row_")

    return list(filter(is_leaf, postorder([root], lambda n: () if is_leaf(n) else n.args)))
