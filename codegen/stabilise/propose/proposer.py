"""Candidates for one partial at one witness, from the plainest to the most careful."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.balls import Ball, ball, precision, smooth_value
from gen_ops.symbolic.expr import (
    PI,
    ZERO,
    Expr,
    all_of,
    call,
    fold,
    number,
    postorder,
    rebuild,
    select,
    substitute,
    value_only,
    variable,
)
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.ranges import value_range

from ...derive import derive
from ..candidate import Candidate, candidate
from ..witness import Piece, bits_for, nudged, piece_at, pinned_values, without_zeros
from .algebra import Algebra
from .cures import Curer
from .emit import Emitter, Style
from .fits import asymptote, fitted
from .ratio import Ratio, terms

_STYLES = (
    Style(exact=True),
    Style(),
    Style(spread=True),
    Style(absorbing=True),
    Style(scaled=True),
    Style(limits=True),
    Style(balanced=True),
    Style(scaled=True, balanced=True),
    Style(scaled=True, balanced=True, absorbing=True),
    Style(scaled=True, balanced=True, split=True),
    Style(balanced=True, absorbing=True),
    Style(fused=True, absorbing=True),
    Style(apart=True),
    Style(scaled=True, balanced=True, limits=True, absorbing=True),
)
_LARGEST_FITTED = 400  # nodes
_LINEAR = ("add", "sub", "neg", "mul", "div", "number", "variable")


class Proposer:
    def __init__(self, subject: Subject, plain: Mapping[Wrt, Expr]) -> None:
        self.subject = subject
        self._partials: dict[Expr, Mapping[Wrt, Expr]] = {subject.formula: plain}
        self._exact: dict[tuple[Piece, Wrt, Row, Style], Candidate] = {}  # for both dtypes

    def partial(self, formula: Expr, wrt: Wrt) -> Expr:
        if formula not in self._partials:
            self._partials[formula] = derive(formula, self.subject.inputs, self.subject.order)
        partials = self._partials[formula]
        return value_only(partials[wrt if wrt in partials else tuple(sorted(wrt))])

    def rewrites(self, wrt: Wrt, row: Row, awkward: bool, dtype: str) -> Iterator[Candidate]:
        """Forms that are equal to the partial by algebra."""
        for piece, point in self._pieces(row, awkward):
            partial = self.partial(piece.formula, wrt)
            yield candidate(partial, piece.guards, piece.ties)
            curers: dict[tuple[bool, ...], Curer] = {}
            for style in self._styles(awkward):
                key = piece, wrt, row, style
                if key not in self._exact:
                    with suppress(ArithmeticError):
                        with precision(bits_for(row)):
                            kind = style.scaled, style.limits, style.apart
                            if kind not in curers:
                                curers[kind] = self._curer(piece, point, style)
                            emitter = Emitter(curers[kind], style, dtype, self.subject.inputs)
                            found = _normal_form(piece, partial, emitter)
                        if emitter.guards:  # it holds a polynomial, which is made for one dtype
                            yield found
                        else:
                            self._exact[key] = found
                if key in self._exact:
                    yield self._exact[key]
            if awkward:
                yield candidate(fold(partial, _absorbing), piece.guards, piece.ties)
        if awkward:
            yield from self._tips(wrt, row)

    def _styles(self, awkward: bool) -> Iterable[Style]:
        """A slow path sees to the range, and dividing by a sum's largest term only adds a pole."""
        if not self.subject.has_slow_path:
            return _STYLES
        return dict.fromkeys(
            replace(style, balanced=False, split=False, absorbing=style.absorbing and awkward)
            for style in _STYLES
        )

    def fits(self, wrt: Wrt, row: Row, awkward: bool, dtype: str) -> Iterator[Candidate]:
        """Polynomials, where one variable is all that the partial depends on."""
        for piece, source in self._sources(wrt, row, awkward):
            [name] = source.variables
            with suppress(ArithmeticError):
                for fit in fitted(source, row[self.subject.names.index(name)], dtype):
                    yield candidate(fit.form, piece.guards + fit.guards, fit.features + piece.ties)

    def asymptotes(self, wrt: Wrt, rows: Sequence[Row]) -> Iterator[Candidate]:
        """What a function of one variable, and perhaps labels, settles to far out."""
        labels = pinned_values(self.subject, rows[0], zeros=False)[0]
        free = self.subject.formula.variables - {label.name for label in labels}
        # Far out, the measure would accept 0 for a wave that the typed formula still gets right.
        waves = any(node.op in ("sin", "cos") for node in postorder([self.subject.formula]))
        if waves or free != {self.subject.inputs[0]}:
            return
        far = [row for row in rows if 100 < abs(row[0]) < 1000]
        kinds = {(row[0] > 0, *pinned_values(self.subject, row, False)[1]): row for row in far}
        for row in kinds.values():
            for piece, source in self._sources(wrt, row, awkward=False):
                with suppress(ArithmeticError):
                    if found := asymptote(source, 1 if row[0] > 0 else -1):
                        yield candidate(found.form, piece.guards + found.guards)

    def _sources(self, wrt: Wrt, row: Row, awkward: bool) -> Iterator[tuple[Piece, Expr]]:
        """The partial at `row` as a smooth expression, if that has one variable."""
        for piece, point in self._pieces(row, awkward):
            source = self.partial(piece.formula, wrt)
            if len(source.variables) != 1 or len(postorder([source])) > _LARGEST_FITTED:
                continue
            with suppress(ArithmeticError), precision(bits_for(row)):
                # The normal form needs far fewer bits in a tail than the plain one.
                algebra = Algebra(point, self.subject.domains, scaled=True)
                emitter = Emitter(
                    Curer(algebra, False), Style(exact=True), "float64", self.subject.inputs
                )
                form = emitter.emit(algebra.convert(source))
                branches = any(node.op == "select" for node in postorder([form]))
                source = source if branches or algebra.guards or not form.variables else form
            yield piece, source
            return

    def constant(self, row: Row, value: float) -> Candidate | None:
        """The limit itself, for an awkward point that is pinned down in every variable."""
        values, guards = pinned_values(self.subject, row, zeros=False)
        for name, x in zip(self.subject.names, row, strict=True):
            if name in self.subject.formula.variables and variable(name) not in values:
                if name in self.subject.params:
                    return None
                guards.append(call("eq", variable(name), number(x)))
        alone = len(guards) == 1 or not any(
            x and math.isfinite(x) for x in row[: len(self.subject.inputs)]
        )
        return candidate(number(value), [all_of(guards)]) if alone else None

    def _pieces(self, row: Row, awkward: bool) -> Iterator[tuple[Piece, dict[Expr, Ball]]]:
        subject, seen = self.subject, []
        exact = {variable(name): ball(x) for name, x in zip(subject.names, row, strict=True)}
        for side, zeros in ((1, False), (-1, False), (1, True), (0, False))[: 3 + awkward]:
            values, guards = pinned_values(subject, row, zeros)
            with precision(bits_for(row)):
                point = nudged(subject, row, awkward, side or 1)
                formula = fold(subject.formula, without_zeros, dict(values))
                piece = piece_at(formula, exact, point if side else None, frozenset(subject.inputs))
                real = smooth_value(value_only(piece.formula), dict(point)).is_finite()
            if piece not in seen and (real or side < 0 or not awkward):
                seen.append(piece)
                yield Piece(piece.formula, (*guards, *piece.guards), piece.ties), point

    def _curer(self, piece: Piece, point: Mapping[Expr, Ball], style: Style) -> Curer:
        algebra = Algebra(point, self.subject.domains, style.scaled)
        if not style.apart:
            _keep_differences(algebra, value_only(piece.formula))
        return Curer(algebra, style.limits)

    def _tips(self, wrt: Wrt, row: Row) -> Iterator[Candidate]:
        """The formula with a norm that is 0 at `row` left out, which gives that norm no slope."""
        point = {variable(name): ball(x) for name, x in zip(self.subject.names, row, strict=True)}
        for node in postorder([self.subject.formula]):
            if node.op in ("sqrt", "hypot", "pow") and node.variables:
                parts = node.args if node.op == "hypot" else _vanishing(node.args[0])
                pieces = [piece_at(value_only(part), point, point, frozenset()) for part in parts]
                if all(smooth_value(piece.formula, point).is_zero() for piece in pieces):
                    flat = fold(self.subject.formula, without_zeros, {node: ZERO})
                    guard = all_of(call("eq", part, 0) for part in parts)
                    yield candidate(self.partial(flat, wrt), [guard])


def _normal_form(piece: Piece, partial: Expr, emitter: Emitter) -> Candidate:
    algebra = emitter.algebra
    form = emitter.emit(algebra.deflated(algebra.convert(partial)))
    guards = (*piece.guards, *algebra.guards, *emitter.guards)
    if len(partial.variables) > 1:  # samples are too thin to show where these do harm
        guards += tuple(call("le", 0, emitter.emit(side)) for side in tuple(emitter.sides))
        shifts = emitter.curer.shifts
        guards += tuple(shifts[node] for node in postorder([form]) if node in shifts)
    return candidate(form, guards, (*emitter.features, *piece.ties))


def _vanishing(node: Expr) -> list[Expr]:
    """What must be 0 for a sum of squares to be 0. Their squares could underflow instead."""

    def parts(n: Expr) -> tuple[Expr, ...]:
        if n.op == "add" and all(value_range(arg, {})[0] >= 0 for arg in n.args):
            return n.args
        if n.op == "mul" and (n.args[0] is n.args[1] or not n.args[0].variables):
            return n.args[1:]
        return n.args[:1] if n.op in ("abs", "div", "pow") else ()

    return [n for n in postorder([node], parts) if not parts(n)]


def _absorbing(node: Expr, args: list[Expr]) -> Expr:
    product = rebuild(node, args)
    if node.op != "mul" or not all(arg.variables for arg in args):
        return product
    return select(call("or", *(call("eq", arg, 0) for arg in args)), 0, product)


def _keep_differences(algebra: Algebra, formula: Expr) -> None:
    """Make x - y a variable in place of x, where multiplying it out would only lose digits."""
    used: set[str] = set()
    for node in postorder([formula]):
        if node.op not in ("add", "sub") or not node.variables or node.variables & used:
            continue
        if any(n.op not in _LINEAR for n in postorder([node])):
            continue
        scratch = Algebra(algebra.witness, algebra.domains, scaled=False)
        line = scratch.convert(node)
        if not line.below.is_one() or line.above.total_degree() != 1 or len(line.above) < 2:
            continue
        elsewhere = substitute(formula, {node: PI}).variables
        small = scratch.bits_lost(line.above) > 1.6
        largest = scratch.dominant(line.above)
        moving = [term for term in terms(line.above) if term.powers]
        for term in moving:
            pivot = scratch[next(iter(term.powers))].leaf
            assert pivot is not None
            if small or (pivot.name not in elsewhere and (len(moving) > 1 or largest.powers)):
                rest = algebra.convert(substitute(node, {pivot: ZERO}))
                difference = algebra.leaf(node)
                algebra.converted[pivot] = (difference - rest) / Ratio.of(term.coefficient)
                used |= node.variables
                break
