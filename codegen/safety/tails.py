"""Write each primitive's far ends in the few steps that scaled arithmetic has."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from gen_ops.symbolic.calculus import partial_by
from gen_ops.symbolic.expr import (
    FALSE,
    INF,
    ONE,
    PI,
    Expr,
    any_of,
    call,
    fold,
    number,
    postorder,
    rebuild,
    select,
    substitute,
    variable,
)
from gen_ops.symbolic.incomplete_gamma import _INCOMPLETE
from gen_ops.symbolic.primitives import exp, log, sqrt

from ..graph.machine import with_plain_constants, without_mark

_Visit = Callable[[Expr, list[Expr]], Expr]
_FAR = 2**60  # past this, or its reciprocal, the first term of a series is all that shows
_BEYOND = 2**20  # the log of what stands in for infinity; float32 can still add its exponents
_SINGLE, _DOUBLE = 120, 1020  # exponents that are well inside each range
_LEVELS = 6
_TAIL = 40  # where exp(-x) no longer shows beside 1
_LINEAR = dict.fromkeys(
    ["sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "expm1", "log1p"], number(1)
)
_LINEAR |= {"erf": 2 / sqrt(PI), "erfinv": sqrt(PI) / 2}


def with_tails(form: Expr) -> Expr:
    """`form`, in which only the steps of scaled arithmetic meet a number out of range."""
    exponents = (node.args[0] for node in postorder([form]) if node.op == "exp")
    is_nested = any(node.op == "exp" for node in postorder(exponents))
    for visit, known in _passes(form.variables, is_nested):
        form = fold(form, visit, known)
    return form


@functools.lru_cache(8)
def _passes(names: frozenset[str], is_nested: bool) -> list[tuple[_Visit, dict[Expr, Expr]]]:
    """Each with what it has done so far, since forms have many steps in common."""
    # One infinite argument stands in as a number past all others. So `x*exp(-x)` has its limit.
    infinite = {name: call("eq", abs(variable(name)), INF) for name in sorted(names)}
    some = several = FALSE
    for test in infinite.values():
        some, several = call("or", some, test), call("or", several, call("and", some, test))
    is_limit = call("and", some, call("not", several))
    beyond = exp(select(several, INF, select(some, _BEYOND, 0)))

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if node.op == "variable":
            return select(infinite[node.name], call("sign", node) * beyond, node)
        if node.op in _LINEAR and node.variables:
            return select(_is_tiny(args[0]), _LINEAR[node.op] * args[0], _far(node))
        if node.op == "pow" and old.args[0].args and old.args[0].variables:
            return _power_of_a_step(args[0], args[1], _far(node))
        return _far(node) if node.args and node.variables else node

    def unbounded(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if node.op == "exp" and is_nested and node is not beyond and node.variables:
            # A multiple of the stand-in is brought within range, so `exp(exp(x))` still outruns it.
            times = old.args[0] / beyond
            is_multiple = call("and", is_limit, call("lt", ONE / _FAR, abs(times)))
            old = exp(select(is_multiple, times * _FAR, *old.args))
        if node.op == "exp" and node is not old:  # `exp(a*log(x))` must keep pace with `x`
            return select(call("lt", _BEYOND // 512, abs(old.args[0])), old, node)
        is_beyond = call("and", is_limit, call("lt", _BEYOND // 8, abs(node)))
        is_log = node.op == "log" and node.variables
        return node * exp(select(is_beyond, _BEYOND // 128, 0)) if is_log else node

    return [(each, {}) for each in (without_mark, visit, unbounded, with_plain_constants)]


def _is_tiny(x: Expr) -> Expr:
    return call("lt", abs(x), number(1) / _FAR)


def _is_within(x: Expr, bits: int) -> Expr:
    return call("and", call("lt", number(2) ** -bits, x), call("lt", x, 2**bits))


def _far(node: Expr) -> Expr:
    a, x = node.args[0], node.args[-1]
    huge, sign = call("lt", _FAR, x), select(call("lt", x, 0), -1, 1)
    match node.op:
        case "min" | "max":
            wins = call("lt", a, x) if node.op == "min" else call("lt", x, a)
            return select(call("or", wins, call("ne", a, a)), a, x)
        case "sign":
            return select(call("lt", 0, abs(x)), sign, x)
        case "floor" | "ceil" | "trunc" | "rint":
            return select(call("lt", _FAR, abs(x)), x, node)
        case "hypot":
            return select(
                call("or", *(call("eq", abs(v), INF) for v in (a, x))), INF, sqrt(a * a + x * x)
            )
        case "expm1":
            return select(call("lt", _TAIL, x), exp(x), node)
        case "sinh" | "cosh":
            half = sign / 2 if node.op == "sinh" else number(0.5)
            return select(call("lt", _TAIL, abs(x)), half * exp(abs(x)), node)
        case "exp2":
            return _power(number(2), x, node)
        case "pow":
            return _power(a, x, node)
        case "cbrt":
            return select(_is_within(abs(x), _SINGLE), node, sign * exp(log(abs(x)) / 3))
        case "log2" | "log10":
            return select(_is_within(x, _SINGLE), node, log(x) / log(int(node.op[3:])))
        case "log1p":
            return select(huge, log(x), node)
        case "asinh" | "acosh":
            return select(
                call("lt", _FAR, x if node.op == "acosh" else abs(x)), sign * log(2 * abs(x)), node
            )
        case "erfc":
            return select(call("lt", 8, x), exp(-(x * x)) * _far(call("erfcx", x)), node)
        case "erfcx":
            return select(huge, 1 / (sqrt(PI) * x), select(call("lt", x, -8), 2 * exp(x * x), node))
        case op if op in _INCOMPLETE:
            return _incomplete(_INCOMPLETE[op], a, x, node)
        case "i0e" | "i1e":
            far = (sign if node.op == "i1e" else 1) / sqrt(2 * PI * abs(x))
            near = select(_is_tiny(x), x / 2, node) if node.op == "i1e" else node
            return select(call("lt", _FAR, abs(x)), far, near)
        case "gamma":
            large = select(call("eq", node, INF), exp(call("lgamma", x)), node)
            return select(_is_tiny(x), 1 / x, large)
        case "lgamma":
            return select(_is_tiny(x), -log(abs(x)), select(huge, x * (log(x) - 1), node))
        case "digamma":
            return select(_is_tiny(x), -1 / x, select(huge, log(x), node))
        case "polygamma":
            n = int(a.value)
            first = (-1) ** (n + 1) * math.factorial(n - 1) / math.prod([x] * (n - 1), start=x)
            return select(_is_tiny(x), n * first / x, select(huge, first, node))
    return node


def _incomplete(n: int, a: Expr, x: Expr, plain: Expr) -> Expr:
    """Where a tail underflows, a few levels of its continued fraction are enough."""
    shape, place = variable("_shape"), variable("_place")
    density = exp((shape - 1) * log(place) - place - call("lgamma", shape))
    lower = upper = number(0)
    for k in range(_LEVELS, 0, -1):
        lower = k * place / (shape - place + k + lower)
        upper = k * (shape - k) / (place - shape + (2 * k + 1) + upper)
    is_lower, gap = call("lt", place, shape), shape - place
    far = density * place / select(is_lower, gap + lower, gap - 1 - upper)  # P, or else -Q
    far = partial_by(far, [shape.name] * n)
    if n <= 0:
        far = [density, select(is_lower, 1, -far), select(is_lower, far, 1)][n + 2]
    is_lost = call(
        "and", call("lt", abs(plain), number(2.0**-1000)), call("lt", number(1) / _FAR, a)
    )
    is_lost = call("and", is_lost, call("and", call("lt", 0, x), call("lt", a + x, INF)))
    return select(is_lost, substitute(far, {shape: a, place: x}), plain)


def _power(base: Expr, exponent: Expr, plain: Expr) -> Expr:
    size, root = abs(base), abs(base) ** (exponent / 2)
    # The square of a root keeps the digits that a large `exponent*log(base)` would lose.
    has_root = call("and", _is_within(size, _DOUBLE), _is_within(root, _DOUBLE))
    far = select(has_root, root * root, exp(exponent * log(size)))
    far = select(call("lt", base, 0), number(-1) ** exponent * far, far)
    is_edge = any_of(call("eq", abs(x), edge) for x in (base, exponent) for edge in (0, INF))
    is_plain = call("and", _is_within(size, _DOUBLE), _is_within(abs(plain), _DOUBLE))
    return select(call("or", is_edge, is_plain), plain, far)


def _power_of_a_step(base: Expr, exponent: Expr, otherwise: Expr) -> Expr:
    """A base that is out of range itself, as a sum of squares can be, may have a root within it."""
    fourth = (small := sqrt(sqrt(base))) ** exponent
    fits = call("and", _is_within(small, _DOUBLE), _is_within(fourth, _DOUBLE))
    is_needed = call("and", call("not", _is_within(base, _DOUBLE)), fits)
    return select(is_needed, (fourth * fourth) * (fourth * fourth), otherwise)
