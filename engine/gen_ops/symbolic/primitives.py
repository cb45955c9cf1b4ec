"""The elementwise primitives: each one's names, derivative, domain, cost and reference."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from .domain import REALS, Interval
from .expansions import bessel, digamma_rise, lbeta
from .expr import NAN, ONE, PI, ZERO, Expr, call, select
from .incomplete_gamma import _INCOMPLETE, _bell

Rule = Callable[..., Expr]


@dataclass(frozen=True)
class Primitive:
    name: str
    slopes: tuple[Rule, ...]  # for each argument, the partial derivative given all arguments
    numpy: str  # `np.NAME`, `special.NAME` or "own"; empty if it has an expansion
    cost: int = 1  # vectorised time, in multiplications
    error: float = 2.0  # what every target's spelling must stay within, in eps of the result
    domain: Interval = REALS  # of each argument; NaN outside its closure
    image: Interval = REALS
    aliases: tuple[str, ...] = ()
    expansion: Rule | None = None  # an accurate form in other primitives, so targets need none

    @property
    def arity(self) -> int:
        return len(self.slopes)


exp, log, log1p, sqrt = (partial(call, name) for name in ("exp", "log", "log1p", "sqrt"))
sin, cos, sigmoid = (partial(call, name) for name in ("sin", "cos", "sigmoid"))

LOGARITHMS = frozenset({"log", "log2", "log10", "log1p"})
_POSITIVE = Interval(0, math.inf)
_UNIT = Interval(-1, 1)
_ROUNDED = 0.5


def _flat(*_: Expr) -> Expr:
    return ZERO


def _share(winner: Expr, loser: Expr) -> Expr:
    return select(call("lt", loser, winner), 1, select(call("lt", winner, loser), 0, ONE / 2))


def _less_one(y: Expr) -> Expr:
    return y.args[0] - (y.args[1] + 1) if y.op == "sub" and y.args[1].op == "number" else y - 1


def _sigmoid(x: Expr) -> Expr:
    small = exp(-abs(x))
    return select(call("lt", x, 0), small, 1) / (1 + small)


def _density_slope(order: int, a: Expr, x: Expr) -> Expr:
    """That derivative of `gamma_pdf` by its shape."""
    slopes = [log(x) - call("digamma", a), *(-call("polygamma", k, a) for k in range(1, order))]
    slope: Expr = call("gamma_pdf", a, x) * _bell(order, slopes)
    return slope


def _incomplete(name: str, by_a: Rule, by_x: Rule, image: Interval = REALS) -> Primitive:
    return Primitive(name, (by_a, by_x), "own", 600, 6, _POSITIVE, image)


def _by_shape(order: int) -> Primitive:
    """The last has no slope by the shape: that is NaN."""
    name, following = f"gammainc_a{order}", f"gammainc_a{order + 1}"
    by_a = partial(call, following) if following in _INCOMPLETE else lambda a, x: NAN * a
    return _incomplete(name, by_a, partial(_density_slope, order))


_TABLE = (
    Primitive("add", (lambda a, b: ONE, lambda a, b: ONE), "np.add", error=_ROUNDED),
    Primitive("sub", (lambda a, b: ONE, lambda a, b: -ONE), "np.subtract", error=_ROUNDED),
    Primitive("mul", (lambda a, b: b, lambda a, b: a), "np.multiply", error=_ROUNDED),
    Primitive("div", (lambda a, b: 1 / b, lambda a, b: -(a / b) / b), "np.divide", 6, _ROUNDED),
    Primitive("neg", (lambda x: -ONE,), "np.negative", error=0),
    Primitive(
        "pow",
        (lambda x, y: y * x ** _less_one(y), lambda x, y: x**y * log(x)),
        "np.power",
        cost=70,
        aliases=("power",),
    ),
    Primitive(
        "abs",
        (lambda x: call("sign", x),),
        "np.abs",
        error=0,
        image=_POSITIVE,
        aliases=("fabs", "absolute"),
    ),
    Primitive("sign", (_flat,), "np.sign", 3, 0, image=_UNIT),
    Primitive("max", (_share, lambda a, b: _share(b, a)), "np.maximum", 2, 0, aliases=("maximum",)),
    Primitive("min", (lambda a, b: _share(b, a), _share), "np.minimum", 2, 0, aliases=("minimum",)),
    Primitive("floor", (_flat,), "np.floor", error=0),
    Primitive("ceil", (_flat,), "np.ceil", error=0),
    Primitive("trunc", (_flat,), "np.trunc", error=0),
    Primitive("rint", (_flat,), "np.rint", error=0, aliases=("round",)),
    Primitive(
        "mod",
        (lambda a, b: ONE, lambda a, b: -call("rint", (a - call("mod", a, b)) / b)),
        "np.mod",
        cost=60,
        error=_ROUNDED,
        aliases=("remainder",),
    ),
    Primitive("sqrt", (lambda x: 1 / (2 * sqrt(x)),), "np.sqrt", 8, _ROUNDED, _POSITIVE, _POSITIVE),
    Primitive("cbrt", (lambda x: 1 / (3 * call("cbrt", x) ** 2),), "np.cbrt", 35),
    Primitive(
        "hypot",
        (lambda a, b: a / call("hypot", a, b), lambda a, b: b / call("hypot", a, b)),
        "np.hypot",
        cost=25,
        image=_POSITIVE,
    ),
    Primitive("exp", (exp,), "np.exp", 16, image=_POSITIVE),
    Primitive("exp2", (lambda x: call("exp2", x) * log(2),), "np.exp2", 16, image=_POSITIVE),
    Primitive("expm1", (exp,), "np.expm1", 20, image=Interval(-1, math.inf)),
    Primitive("log", (lambda x: 1 / x,), "np.log", 24, domain=_POSITIVE, aliases=("ln",)),
    Primitive("log2", (lambda x: 1 / (x * log(2)),), "np.log2", 25, domain=_POSITIVE),
    Primitive("log10", (lambda x: 1 / (x * log(10)),), "np.log10", 25, domain=_POSITIVE),
    Primitive("log1p", (lambda x: 1 / (1 + x),), "np.log1p", 28, domain=Interval(-1, math.inf)),
    Primitive("sin", (cos,), "np.sin", 24, image=_UNIT),
    Primitive("cos", (lambda x: -sin(x),), "np.cos", 24, image=_UNIT),
    Primitive("tan", (lambda x: 1 + call("tan", x) ** 2,), "np.tan", 32, 3),
    Primitive(
        "asin",
        (lambda x: 1 / sqrt((1 - x) * (1 + x)),),
        "np.arcsin",
        cost=35,
        error=3,
        domain=_UNIT,
        image=Interval(-1.571, 1.571),
        aliases=("arcsin",),
    ),
    Primitive(
        "acos",
        (lambda x: -1 / sqrt((1 - x) * (1 + x)),),
        "np.arccos",
        cost=35,
        error=3,
        domain=_UNIT,
        image=Interval(0, 3.142),
        aliases=("arccos",),
    ),
    Primitive(
        "atan",
        (lambda x: 1 / (1 + x**2),),
        "np.arctan",
        cost=30,
        image=Interval(-1.571, 1.571),
        aliases=("arctan",),
    ),
    Primitive(
        "atan2",
        (lambda y, x: x / (x**2 + y**2), lambda y, x: -y / (x**2 + y**2)),
        "np.arctan2",
        cost=40,
        error=3,
        image=Interval(-3.142, 3.142),
        aliases=("arctan2",),
    ),
    Primitive("sinh", (lambda x: call("cosh", x),), "np.sinh", 30, 3),
    Primitive("cosh", (lambda x: call("sinh", x),), "np.cosh", 26, 3, image=Interval(1, math.inf)),
    Primitive("tanh", (lambda x: 1 - call("tanh", x) ** 2,), "np.tanh", 28, 3, image=_UNIT),
    Primitive("asinh", (lambda x: 1 / sqrt(1 + x**2),), "np.arcsinh", 50, 3, aliases=("arcsinh",)),
    Primitive(
        "acosh",
        (lambda x: 1 / sqrt((x - 1) * (x + 1)),),
        "np.arccosh",
        cost=50,
        error=3,
        domain=Interval(1, math.inf),
        image=_POSITIVE,
        aliases=("arccosh",),
    ),
    Primitive(
        "atanh",
        (lambda x: 1 / ((1 - x) * (1 + x)),),
        "np.arctanh",
        cost=40,
        error=3,
        domain=_UNIT,
        aliases=("arctanh",),
    ),
    Primitive(
        "sigmoid",
        (lambda x: sigmoid(x) * sigmoid(-x),),
        "",
        image=Interval(0, 1),
        aliases=("expit",),
        expansion=_sigmoid,
    ),
    Primitive(
        "softplus",
        (sigmoid,),
        "",
        image=_POSITIVE,
        expansion=lambda x: call("max", x, 0) + log1p(exp(-abs(x))),
    ),
    Primitive("erf", (lambda x: 2 / sqrt(PI) * exp(-(x**2)),), "special.erf", 45, image=_UNIT),
    Primitive(
        "erfc",
        (lambda x: -2 / sqrt(PI) * exp(-(x**2)),),
        "special.erfc",
        cost=50,
        error=4,
        image=Interval(0, 2),
    ),
    Primitive(
        "erfcx",
        (lambda x: 2 * x * call("erfcx", x) - 2 / sqrt(PI),),
        "special.erfcx",
        cost=50,
        error=4,
        image=_POSITIVE,
    ),
    Primitive(
        "erfinv",
        (lambda x: sqrt(PI) / 2 * exp(call("erfinv", x) ** 2),),
        "special.erfinv",
        cost=100,
        error=3,
        domain=_UNIT,
    ),
    Primitive("gamma", (lambda x: call("gamma", x) * call("digamma", x),), "special.gamma", 200, 4),
    Primitive(
        "lgamma",
        (lambda x: call("digamma", x),),
        "special.gammaln",
        cost=150,
        error=4,
        aliases=("gammaln",),
    ),
    Primitive(
        "digamma", (lambda x: call("polygamma", 1, x),), "special.digamma", 150, 4, aliases=("psi",)
    ),
    # The first argument is always a whole number from 1 up.
    Primitive(
        "polygamma", (_flat, lambda n, x: call("polygamma", n + 1, x)), "special.polygamma", 200, 4
    ),
    _incomplete(
        "gammainc", partial(call, "gammainc_a1"), partial(call, "gamma_pdf"), Interval(0, 1)
    ),
    _incomplete(
        "gammaincc",
        lambda a, x: -call("gammainc_a1", a, x),
        lambda a, x: -call("gamma_pdf", a, x),
        Interval(0, 1),
    ),
    _incomplete(
        "gamma_pdf",
        partial(_density_slope, 1),
        lambda a, x: call("gamma_pdf", a, x) * (a - x - 1) / x,
        _POSITIVE,
    ),
    Primitive(
        "lbeta",
        (lambda a, b: -call("digamma_rise", a, b), lambda a, b: -call("digamma_rise", b, a)),
        "",
        error=6,
        domain=_POSITIVE,
        aliases=("betaln",),
        expansion=lbeta,
    ),
    # digamma(a + b) - digamma(a), and the same of trigamma.
    Primitive(
        "digamma_rise",
        (partial(call, "trigamma_rise"), lambda a, b: call("polygamma", 1, a + b)),
        "",
        error=6,
        domain=_POSITIVE,
        expansion=partial(digamma_rise, 0),
    ),
    Primitive(
        "trigamma_rise",
        (
            lambda a, b: call("polygamma", 2, a + b) - call("polygamma", 2, a),
            lambda a, b: call("polygamma", 2, a + b),
        ),
        "",
        error=6,
        domain=_POSITIVE,
        expansion=partial(digamma_rise, 1),
    ),
    *map(_by_shape, range(1, 5)),
    Primitive(
        "i0",
        (partial(call, "i1"),),
        "",
        image=Interval(1, math.inf),
        error=6,
        expansion=partial(bessel, "i0e"),
    ),
    Primitive(
        "i1",
        (lambda x: call("i0", x) - call("i1", x) / x,),
        "",
        error=6,
        expansion=partial(bessel, "i1e"),
    ),
    Primitive(
        "i0e",
        (lambda x: call("i1e", x) - call("sign", x) * call("i0e", x),),
        "special.i0e",
        cost=70,
        error=4,
        image=Interval(0, 1),
    ),
    Primitive(
        "i1e",
        (lambda x: call("i0e", x) - call("i1e", x) / x - call("sign", x) * call("i1e", x),),
        "special.i1e",
        cost=70,
        error=4,
        image=_UNIT,
    ),
)

PRIMITIVES: Mapping[str, Primitive] = {primitive.name: primitive for primitive in _TABLE}


def cot_derivative(n: int) -> list[int]:
    """The n-th derivative of cot as a polynomial in cot, lowest power first."""
    powers = [0, 1]
    for _ in range(n):
        slope = [k * c for k, c in enumerate(powers)][1:]
        powers = [-a - b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return powers


def _clip(x: Expr, low: Expr, high: Expr) -> Expr:
    raised = select(call("le", x, low), low, x)
    return select(call("le", high, raised), high, raised)


def _ndtr(x: Expr) -> Expr:
    return call("erfc", -x / sqrt(2)) / 2


# Functions of the formula language that are shorthand for a formula in the primitives.
SHORTHANDS: Mapping[str, Rule] = {
    "clip": _clip,
    "clamp": _clip,
    "relu": lambda x: select(call("le", x, 0), 0, x),
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / sqrt(x),
    "radians": lambda x: x * (PI / 180),
    "degrees": lambda x: x * (180 / PI),
    "cot": lambda x: 1 / call("tan", x),
    "sec": lambda x: 1 / cos(x),
    "csc": lambda x: 1 / sin(x),
    "coth": lambda x: 1 / call("tanh", x),
    "sech": lambda x: 1 / call("cosh", x),
    "csch": lambda x: 1 / call("sinh", x),
    "sinc": lambda x: sin(PI * x) / (PI * x),
    "logit": lambda p: log(p / (1 - p)),
    "logaddexp": lambda a, b: log(exp(a) + exp(b)),
    "xlogy": lambda x, y: select(call("and", call("eq", x, 0), call("le", y, 0)), 0, x * log(y)),
    "ndtr": _ndtr,
    "log_ndtr": lambda x: log(_ndtr(x)),
    "ndtri": lambda p: sqrt(2) * call("erfinv", 2 * p - 1),
    "trigamma": lambda x: call("polygamma", 1, x),
    "heaviside": lambda x, tie: select(call("lt", x, 0), 0, select(call("lt", 0, x), 1, tie)),
}
