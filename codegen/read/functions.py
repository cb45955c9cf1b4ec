"""The functions and constants that every formula may use."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import TypeAlias

from gen_ops.symbolic.expr import (
    CONDITIONS,
    FALSE,
    INF,
    NAN,
    ONE,
    PI,
    ZERO,
    Expr,
    all_of,
    any_of,
    call,
    select,
)
from gen_ops.symbolic.primitives import PRIMITIVES, SHORTHANDS
from gen_ops.symbolic.rows import is_rowwise
from gen_ops.symbolic.validity import not_real

from ..errors import did_you_mean
from .reductions import AS_IN_TORCH, REDUCING
from .shapes import SHAPE_FUNCTIONS, by_entry, is_shaped
from .syntax import Refusal

Value: TypeAlias = Expr | tuple[Expr, ...]
Function: TypeAlias = Callable[..., Value]  # takes numbers; its signature is the formula's

E = call("exp", 1)
CONSTANTS: Mapping[str, Expr] = {"pi": PI, "e": E, "inf": INF, "nan": NAN}

# The parts of `np.`, `torch.special.`, `jax.nn.` and the like.
PREFIXES = frozenset(
    {"F", "functional", "jax", "jnp", "lax", "linalg", "math", "nn", "np", "numpy"}
    | {"scipy", "special", "torch"}
)


def as_number(value: Expr) -> Expr:
    if is_shaped(value):
        return call(value.op, *map(as_number, value.args))
    return select(value, 1, 0) if value.op in CONDITIONS else value


def as_condition(value: Expr) -> Expr:
    if value.op in CONDITIONS:
        return value
    if value.op == "select" and as_number(value.args[0]) is value:
        return value.args[0]
    return call("ne", value, 0)


def power(base: Expr, exponent: Expr, /) -> Expr:
    return call("exp", exponent) if base is E else base**exponent


def _where(condition: Expr, a: Expr, b: Expr, /) -> Expr:
    return select(as_condition(condition), a, b)


def _log(x: Expr, base: Expr = E) -> Expr:
    return call("log", x) if base is E else call("log", x) / call("log", base)


def _extreme(op: str, a: Expr, /, *others: Expr, **options: Expr) -> Value:
    if not others:
        return apply(op, REDUCING[f"a{op}"], [a], options)
    return apply(op, lambda *values: reduce(partial(call, op), values), [a, *others], options)


def _clip(x: Expr, /, min: Expr = -INF, max: Expr = INF) -> Expr:
    if min is -INF:
        return select(call("le", max, x), max, x)
    if max is INF:
        return select(call("le", x, min), min, x)
    return SHORTHANDS["clip"](x, min, max)


def _polygamma(n: Expr, x: Expr, /) -> Expr:
    if n.op != "number" or n.value.denominator != 1 or n.value < 0:
        raise Refusal("the first argument of polygamma must be a whole number, 0 or more")
    return call("polygamma", n, x) if n.value else call("digamma", x)


def _isnan(x: Expr, /) -> Expr:
    # The steps' domains are tested first, since a formula that reads `sqrt(-1)` is NaN as a whole.
    undefined = FALSE if is_rowwise([x]) else not_real(x, {}, x.variables)
    return any_of([undefined, call("ne", x, x)])


def _isinf(x: Expr, /) -> Expr:
    return call("and", call("not", _isnan(x)), call("or", call("eq", x, INF), call("eq", x, -INF)))


def _isfinite(x: Expr, /) -> Expr:
    return all_of([call("not", _isnan(x)), call("ne", x, INF), call("ne", x, -INF)])


def _primitive(name: str, arity: int) -> Function:
    if arity == 1:
        return lambda x, /: call(name, x)
    return lambda a, b, /: call(name, a, b)


_BY_NAME: Mapping[str, Function] = {
    **{name: _primitive(name, primitive.arity) for name, primitive in PRIMITIVES.items()},
    **SHORTHANDS,
    **SHAPE_FUNCTIONS,
    **REDUCING,
    "clamp": _clip,
    "clamp_max": lambda x, /, max: _clip(x, max=max),
    "clamp_min": lambda x, /, min: _clip(x, min),
    "clip": _clip,
    "isfinite": _isfinite,
    "isinf": _isinf,
    "isnan": _isnan,
    "log": _log,
    "logsigmoid": lambda x, /: call("log", call("sigmoid", x)),
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    "ones_like": lambda x, /: ONE,
    "polygamma": _polygamma,
    "pow": power,
    "where": _where,
    "zeros_like": lambda x, /: ZERO,
    **dict.fromkeys(("stop_grad", "stop_gradient", "detach"), _primitive("stop_grad", 1)),
}
FUNCTIONS: Mapping[str, Function] = {
    **_BY_NAME,
    **{alias: _BY_NAME[name] for name, p in PRIMITIVES.items() for alias in p.aliases},
    "maximum": lambda a, b, /: call("max", a, b),
    "minimum": lambda a, b, /: call("min", a, b),
}
_WHOLE = {FUNCTIONS[name] for name in (*SHAPE_FUNCTIONS, *REDUCING, "max", "min")}
_WHOLE |= {*AS_IN_TORCH.values()}


def accepts(function: Function, args: Sequence[object], keywords: Mapping[str, object]) -> bool:
    try:
        inspect.signature(function).bind(*args, **keywords)
    except TypeError:
        return False
    return True


def apply(name: str, function: Function, args: list[Expr], keywords: dict[str, Expr]) -> Value:
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        usage = ", ".join(map(_usage, signature.parameters.values()))
        unknown = [keyword for keyword in keywords if keyword not in signature.parameters]
        hint = did_you_mean(unknown[0], signature.parameters) if unknown else ""
        raise Refusal(f"wrong arguments for {name}({usage}): {error}{hint}") from None
    if getattr(function, "takes_shapes", False) or function in _WHOLE:
        return function(*args, **keywords)

    def of_entries(*parts: Expr) -> Value:
        return function(*parts[: len(args)], **dict(zip(keywords, parts[len(args) :], strict=True)))

    result: Value = by_entry(of_entries, *args, *keywords.values())
    return result


def _usage(parameter: inspect.Parameter) -> str:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        return "..."
    return parameter.name + ("" if parameter.default is parameter.empty else "=...")
