"""Remove the singularities that hide behind a norm `t = sqrt(s)`.

`sin(t)/t` is smooth in `s`, though `t` is not. So a formula is written as a sum of coefficients
times functions of `t`, and each function as a power of `t` times a smooth function of `s`. Where
the powers that are left are not negative, nothing divides by 0, and where they are even, `t` is
gone. Every step is an identity.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from gen_ops.symbolic.domain import REALS, Domain
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import (
    CONDITIONS,
    ONE,
    TRUE,
    ZERO,
    Expr,
    call,
    fold,
    postorder,
    rebuild,
    select,
    substitute,
    variable,
)
from gen_ops.symbolic.primitives import PRIMITIVES
from gen_ops.symbolic.ranges import value_range
from gen_ops.symbolic.shapes import ARRAY

from .inners import X, behaviour, is_rational, narrows
from .polynomial import whole
from .units import rescaled

SMOOTH = "smooth"  # (a number, z): that one of `Radicals.bodies`, at z >= 0
T = variable("_t")  # the radical, in a `marked` formula
_MOST_TERMS = 16
_NEAR, _FAR = (0.01, 0.02), 2**40  # some small radicals, and a large square
# An angle is the root of a smooth function too: for each, that function and its argument.
_ANGLES: Mapping[str, tuple[str, Callable[[Expr], Expr]]] = {
    "acos": ("asin", lambda c: (1 - c) / 2),
    "acosh": ("asinh", lambda c: (c - 1) / 2),
}

Monomial: TypeAlias = tuple[tuple[Expr, int], ...]  # factors that depend on t, with their powers
Terms: TypeAlias = Mapping[Monomial, Expr]  # each with a coefficient that does not


class Form(NamedTuple):
    """`t**power * rest`."""

    power: int
    rest: Expr


class Radicals:
    """`smoothed` gives a function with finite derivatives at x = 0, or None if it has a pole."""

    def __init__(
        self,
        smoothed: Callable[[Expr], Expr | None],
        domains: Mapping[str, Domain],
        params: Collection[str],
    ) -> None:
        self._smoothed, self.domains = smoothed, domains
        self._not_zero = {n: domains[n] for n in params if 0 not in domains.get(n, REALS)}
        self.bodies: list[Expr] = []
        self.removed: list[Expr] = []  # the radicals behind which a function was made smooth

    def __call__(self, roots: Sequence[Expr], is_wanted: Callable[[Expr], bool]) -> list[Expr]:
        """`is_wanted` is asked about each root's or angle's node."""
        done: set[Expr] = set()
        while True:
            found = (radical_of(node) for node in postorder(roots) if node.variables)
            radical = next((r for r in found if r and r not in done and is_wanted(r)), None)
            if radical is None:
                return list(roots)
            done.add(radical)
            before = {node for node in postorder(roots) if node.op == SMOOTH}
            roots = _Remover(self, radical)(self._in_own_units(roots, radical))
            self.removed += [radical] * any(
                node.op == SMOOTH and node not in before for node in postorder(roots)
            )

    def is_positive(self, factor: Expr) -> Expr:
        """The test of that. Only a param is sure to be inside its domain."""
        is_sure = factor.variables <= self._not_zero.keys()
        is_sure = is_sure and value_range(factor, self._not_zero)[0] >= 0
        return TRUE if is_sure else call("lt", 0, factor)

    def _in_own_units(self, roots: Sequence[Expr], radical: Expr) -> list[Expr]:
        """With the largest parts that are smooth only as functions of a multiple of `radical`."""
        found: dict[Expr, Expr] = {}

        def inside(node: Expr) -> tuple[Expr, ...]:
            if node.op == ARRAY:
                return node.args
            if not (is_read(radical, node) and is_read(radical, *_Remover(self, radical)([node]))):
                return ()
            for k, parts in rescaled(marked([node], radical, radical.args[0])[0], T):
                if closed := self._in_square(parts, square := radical.args[0] * k**2):
                    # Far out nothing cancels, and a scale near 0 would make the square infinite.
                    is_near = call("lt", square, _FAR) if k.variables else TRUE
                    found[node] = select(call("and", self.is_positive(k), is_near), closed, node)
                    return ()
            return node.args

        postorder(roots if radical.op == "sqrt" else (), inside)
        return [fold(root, rebuild, found) for root in roots]

    def _in_square(self, parts: Mapping[Expr, Expr], square: Expr) -> Expr | None:
        if all(map(_is_harmless, parts.values())):
            return None
        total = ZERO
        for weight, part in parts.items():
            if T.name not in substitute(part, {T**2: X}).variables:
                total += weight * substitute(part, {T**2: square})
            elif function := self.of_square(part, square):
                total += weight * function
            else:
                return None
        return total

    def of_square(self, function: Expr, square: Expr) -> Expr | None:
        """A rational function of `t` is left as it is, unless an odd power in a sum may cancel."""
        if T not in narrows([function])[function]:
            return None
        nodes = postorder([substitute(function, {T**2: X})])
        sums = (n for n in nodes if n.op in ("add", "sub") and T.name in n.variables)
        if all(map(is_rational, nodes)) and not any(sums):
            return None
        return self.smooth(substitute(function, {T: X}), square)

    def smooth(self, function: Expr, square: Expr, power: int = 0) -> Expr | None:
        """`function(x) / x**power`, at `x = sqrt(square)`, if that is smooth in `square`."""
        root, function = call("sqrt", X), fold(function, _with_sharp_edge)
        below = X ** (power // 2) * root ** (power % 2) if power > 0 else ONE
        typed = substitute(function, {X**2: X, X: root}) / below * root ** max(-power, 0)
        if (body := self._smoothed(typed)) is None:
            return None
        self.bodies += [body] * (body not in self.bodies)
        return call(SMOOTH, self.bodies.index(body), square)


def _is_harmless(part: Expr) -> bool:
    """Whether it has no slope at 0 as typed: a hinge, or a sum of squares and higher powers."""
    steps = postorder([part], lambda n: () if (whole(n) or 0) > 1 and T in n.args else n.args)
    if T not in steps and all(n.op != "div" and is_rational(n) for n in steps if n.variables):
        return True
    is_simple = T in narrows([part])[part]
    return is_simple and len({float(evaluate(part, {T.name: t})) for t in _NEAR}) == 1


def _with_sharp_edge(old: Expr, args: list[Expr]) -> Expr:
    """`max(1 - x, 0)`, as in a kernel of compact support, with no rounded root to decide it."""
    is_an_edge = old.op == "max" and 1 - X in args and ZERO in args
    return call("max", (1 - X**2) / (1 + X), 0) if is_an_edge else rebuild(old, args)


def radical_of(node: Expr) -> Expr | None:
    if node.op == "pow" and node.args[1].op == "number" and node.args[1].value.denominator == 2:
        return call("sqrt", node.args[0])
    return node if node.op == "sqrt" or node.op in _ANGLES else None


def marked(roots: Sequence[Expr], radical: Expr, square: Expr) -> list[Expr]:
    """With `T` for `radical`, and powers of that for its `square` and for constant multiples."""

    def visit(old: Expr, args: list[Expr]) -> Expr:
        if radical_of(old) is radical:
            return T ** int(2 * old.args[1].value) if old.op == "pow" else T
        return T**2 if old is square else rebuild(old, args)

    known: dict[Expr, Expr] = {}
    if square.op == "mul" and not square.args[0].variables:
        known[square.args[1]] = T**2 / square.args[0]
    return [fold(root, visit, known) for root in roots]


def is_read(radical: Expr, root: Expr) -> bool:
    """Other than by a condition, which has no slope."""
    nodes = postorder([root], lambda node: () if node.op in CONDITIONS else node.args)
    return any(radical in (node, radical_of(node)) for node in nodes)


class _Remover:
    def __init__(self, owner: Radicals, radical: Expr) -> None:
        self._owner, self._radical, self._square = owner, radical, radical.args[0]
        if radical.op in _ANGLES:
            inverse, argument = _ANGLES[radical.op]
            square = owner.smooth(4 * call(inverse, X) ** 2, argument(radical.args[0]))
            self._square = square or radical**2
        self._terms: dict[Expr, Terms] = {}
        self._closed: dict[Expr, Expr] = {}
        self._directly = functools.partial(owner.of_square, square=self._square)
        self._leading = functools.cache(self._leading_of)

    def __call__(self, roots: Sequence[Expr]) -> list[Expr]:
        roots = marked(roots, self._radical, self._square)
        self._narrows = narrows(roots)
        for node in postorder(roots):
            if T.name in node.variables:
                self._terms[node] = self._terms_of(node)
                self._closed[node] = self._close(node)
        known = {T: self._radical}
        return [fold(self._closed.get(root, root), rebuild, known) for root in roots]

    def _inner(self, node: Expr) -> Expr | None:
        """The value that `node` is a function of, if that is worth a search."""
        chain = self._narrows[node]
        if not chain or node.op in CONDITIONS:
            return None
        is_a_call = node.op in PRIMITIVES and not is_rational(node) and node.args == chain[:1]
        inner = chain[-1]
        if is_a_call and all(map(is_rational, _between(chain[0], inner))):
            inner = chain[0] if self._power_of(chain[0]) == 1 else inner
        return None if all(map(is_rational, _between(node, inner))) else inner

    def _power_of(self, node: Expr) -> int | None:
        form = self._form(self._terms[node])
        return form and form.power

    def _terms_of(self, node: Expr) -> Terms:
        alone: Terms = {((node, 1),): ONE}
        match node.op, node.args:
            case "neg", (a,):
                found: Terms = {m: -c for m, c in self._terms[a].items()}
            case "mul", (a, b):
                found = _product(self._operand(a, 1), self._operand(b, 1))
            case "div", (a, b) if T.name not in b.variables:
                found = {m: c / b for m, c in self._operand(a, 1).items()}
            case "div", (a, b):
                found = _product(self._operand(a, 1), self._operand(b, -1))
            case "pow", (a, _) if power := whole(node):
                found = self._operand(a, power)
            case "add" | "sub", (a, b) if not self._inner(node):
                left, right = (self._terms.get(x, {(): x}) for x in (a, b))
                keys = {**left, **right}
                found = {m: call(node.op, left.get(m, ZERO), right.get(m, ZERO)) for m in keys}
            case _:
                return alone
        calls = max(sum(factor is not T for factor, _ in monomial) for monomial in found)
        # Factors of one variable may be smooth only together, as in (1 + t)*exp(-t).
        is_one_function = max(calls, len(found)) > 1 and self._inner(node)
        return alone if len(found) > _MOST_TERMS or is_one_function else found

    def _operand(self, node: Expr, power: int) -> Terms:
        """A sum is multiplied out only where its terms are singular, since that can cancel."""
        terms = self._terms.get(node, {(): node})
        if len(terms) == 1:
            [(monomial, c)] = terms.items()
            raised = c**power if power > 0 else 1 / c**-power
            return {tuple((factor, k * power) for factor, k in monomial): raised}
        is_regular = (form := self._form(terms)) and form.power >= 0
        return terms if power == 1 and not is_regular else {((node, power),): ONE}

    def _close(self, node: Expr) -> Expr:
        """`node` without `t`, if it can be. Otherwise its arguments are, as far as they can be."""
        plain = rebuild(node, [self._closed.get(arg, arg) for arg in node.args])
        if node.op in CONDITIONS or node is T:
            return plain
        singular: dict[Expr, Expr] = {}  # terms with one coefficient may cancel at 0
        total = ZERO
        for monomial, coefficient in self._terms[node].items():
            if (value := self._value(monomial)) is not None:
                total = _plus(total, coefficient, value)
            else:
                is_negated = coefficient.op == "neg"
                core, sign = (-coefficient, -ONE) if is_negated else (coefficient, ONE)
                singular[core] = _plus(singular.get(core, ZERO), sign, _joined(monomial))
        for coefficient, function in singular.items():
            if (value := self._directly(function)) is None:
                # The terms of a product, as in (1 - t)**4*(1 + 4*t), may be smooth only together.
                return (node.op == "mul" and self._directly(node)) or plain
            total = _plus(total, coefficient, value)
        divides = any(k < 0 for monomial in self._terms[node] for _, k in monomial)
        return total if divides or T.name not in total.variables else plain

    def _value(self, monomial: Monomial) -> Expr | None:
        if value := self._directly(_joined(monomial)):
            return value
        form = self._form({monomial: ONE})
        if not form or form.power < 0 or (form.power % 2 and min(k for _, k in monomial) > 0):
            return None
        return T ** (form.power % 2) * self._square ** (form.power // 2) * form.rest

    def _form(self, terms: Terms) -> Form | None:
        """None if the terms mix odd and even powers."""
        forms = []
        for monomial, coefficient in terms.items():
            power, above, below = 0, coefficient, ONE
            for factor, k in monomial:
                own, rest = self._leading(factor)
                power += k * own
                above, below = (above * rest**k, below) if k > 0 else (above, below * rest**-k)
            forms.append(Form(power, above / below))
        least = min(form.power for form in forms)
        if any((form.power - least) % 2 for form in forms):
            return None
        rests = (self._square ** ((power - least) // 2) * rest for power, rest in forms)
        return Form(least, functools.reduce(operator.add, rests))

    def _leading_of(self, factor: Expr) -> Form:
        if factor is T:
            return Form(1, ONE)
        plain = rebuild(factor, [self._closed.get(arg, arg) for arg in factor.args])
        if (inner := self._inner(factor)) and (u := self._form(self._terms[inner])):
            found = u.power == 1 and self._of_one_value(substitute(factor, {inner: X}), u, plain)
            return found or Form(0, plain)
        if factor.op == "atan2" and T.name in factor.args[0].variables:
            u = self._form(self._terms[factor.args[0]])
            return self._angle(u.rest, plain.args[1]) if u and u.power == 1 else Form(0, plain)
        is_a_sum = (factor, 1) not in next(iter(self._terms[factor]))
        return (is_a_sum and self._form(self._terms[factor])) or Form(0, plain)

    def _of_one_value(self, function: Expr, u: Form, plain: Expr) -> Form | None:
        power, has_parity = behaviour(function)
        is_any_sign = has_parity or self._owner.is_positive(u.rest) is TRUE
        power *= is_any_sign
        if not (value := self._owner.smooth(function, self._square * u.rest**2, power)):
            return None
        if not is_any_sign:
            return Form(
                0, select(call("le", 0, u.rest), value, substitute(plain, {T: self._radical}))
            )
        return Form(power, u.rest**power * value)

    def _angle(self, rest: Expr, x: Expr) -> Form:
        """atan2(y, x) is 2*atan(y/d), where d = hypot(x, y) + x, and y = t*rest."""
        y_squared = self._square * rest**2
        length = call("sqrt", y_squared + x**2)
        d = length + x
        if value_range(substitute(x, {T: abs(T)}), self._owner.domains)[0] < 0:
            d = select(call("lt", x, 0), y_squared / (length - x), d)
        ratio = self._owner.smooth(call("atan", X), y_squared / d**2, 1)
        assert ratio
        return Form(1, 2 * rest / d * ratio)


def _between(node: Expr, inner: Expr) -> list[Expr]:
    return [n for n in postorder([node], lambda n: () if n is inner else n.args) if n is not inner]


def _plus(total: Expr, coefficient: Expr, value: Expr) -> Expr:
    if coefficient.op == "neg" or coefficient is -ONE:
        return total - -coefficient * value
    return total + coefficient * value


def _joined(monomial: Monomial) -> Expr:
    above = functools.reduce(operator.mul, (f**k for f, k in monomial if k > 0), ONE)
    return above / functools.reduce(operator.mul, (f**-k for f, k in monomial if k < 0), ONE)


def _product(left: Terms, right: Terms) -> Terms:
    found: dict[Monomial, Expr] = {}
    for a, c in left.items():
        for b, d in right.items():
            powers = Counter(dict(a))
            powers.update(dict(b))
            key = tuple(sorted(((f, k) for f, k in powers.items() if k), key=lambda p: p[0].digest))
            signs = [x.op == "neg" or x is -ONE for x in (c, d)]
            size = (-c if signs[0] else c) * (-d if signs[1] else d)
            found[key] = _plus(found.get(key, ZERO), -size if signs[0] != signs[1] else size, ONE)
    return found
