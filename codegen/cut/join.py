"""Put a partial back together from its plain factors and its stabilised atoms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.expr import Expr, call, fold, number, select, substitute, variable
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.text import to_text

from ..graph.machine import MARKS, decided, to_machine
from ..graph.polynomial import Polynomial
from ..program import Atom, Dtype, Outline
from ..safety import with_own_slow_path
from ..stabilise import Joined
from .atoms import Atoms
from .compensate import STEEP, compensated, corrected
from .divisors import over_one_divisor, regrouped
from .gaps import gap
from .narrow import Narrower, TooWide

_MOST_TERMS = 8  # with more, the terms are likely to cancel, and their atoms are not worth a search
_MOST_WITH_KINKS = 16  # of which many are 0 at any one point


class Joiner:
    """The partials of a formula. Only `with_kinks` may it branch on several variables."""

    def __init__(
        self, subject: Subject, formula: Expr, atoms: Atoms, with_kinks: bool = False
    ) -> None:
        self._atoms, self.narrow = atoms, (narrow := Narrower(subject, with_kinks))
        self.partials: dict[Wrt, Polynomial] = {(): narrow.collected(narrow.convert(formula))}
        for wrt in subject.partials()[1:]:
            slope = narrow.derivative(
                narrow.named(self.partials[wrt[:-1]]), subject.inputs[wrt[-1]]
            )
            self.partials[wrt] = narrow.collected(slope)
            if len(self.partials[wrt].terms) > (_MOST_WITH_KINKS if narrow.kinks else _MOST_TERMS):
                raise TooWide
        sides = (side for kink in narrow.kinks.values() if not kink.is_slope for side in kink.sides)
        for root in (atom for value in (self.partials[()], *sides) for atom in value.atoms()):
            atoms.relate(root, narrow.slopes)

    def forms(self, wrt: Wrt, dtype: Dtype) -> Iterator[Joined]:
        """From the quickest to the most careful."""
        yield from self._forms(self.partials[wrt], dtype)
        shorter = over_one_divisor(self.partials[wrt], self.narrow.cuts)
        shorter = shorter and self.narrow.collected(shorter)
        if shorter is not None and len(shorter.terms) <= _MOST_TERMS:
            yield from self._forms(shorter, dtype)

    def _forms(self, partial: Polynomial, dtype: Dtype) -> Iterator[Joined]:
        """The quick form, and then those that make up for rounding inside its steep functions."""
        writer = _Writer(self.narrow, self._atoms, dtype)
        form, words = writer(partial)
        cuts = tuple((name, to_text(cut, one_line=True)) for name, cut in writer.cuts.items())
        outline = Outline(to_text(words, one_line=True), cuts, tuple(writer.atoms))
        whole, subject = _folded(form), self.narrow.symbols.subject
        if subject.in_row:
            whole = _folded(with_own_slow_path(whole, subject, dtype))
        yield (quick := Joined(whole, outline, has_kinks=bool(self.narrow.kinks)))
        yield quick._replace(form=_folded(tails := compensated(whole, dtype)), compensates=True)
        if (careful := compensated(whole, dtype, STEEP)) is not tails:
            yield quick._replace(form=_folded(careful), compensates=True)


def _folded(form: Expr) -> Expr:
    """`form` with no mark or comparison on a constant, since no step computes one."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        return args[0] if node.op in MARKS and not args[0].variables else decided(node, args)

    return fold(form, visit)


class _Writer:
    """Writes sums of products as steps in the op's variables, and in words."""

    def __init__(self, narrow: Narrower, atoms: Atoms, dtype: Dtype) -> None:
        self._narrow, self._atoms, self._dtype = narrow, atoms, dtype
        self.values: dict[Expr, Expr] = {}  # of the cuts
        self.cuts: dict[str, Expr] = {}
        self.atoms: dict[Atom, None] = {}

    def __call__(self, value: Polynomial) -> tuple[Expr, Expr]:
        symbols = self._narrow.symbols
        for cut in map(variable, sorted(symbols.homes(value))):
            if cut.name not in symbols.subject.names and cut not in self.values:
                self.values[cut], self.cuts[cut.name] = self._defined(cut)
        holes, forms = {}, dict(self.values)
        for symbol in (symbol for symbol in value.atoms() if not symbols.is_plain(symbol)):
            [home] = symbols.homes(symbol)
            argument = self.values.get(variable(home), variable(home))
            form, atom = self._atoms.applied(symbol, home, argument, symbols.domains, self._dtype)
            holes[symbol] = variable(atom.name.replace("(x", f"({home}"))
            forms[holes[symbol]], self.atoms[atom] = form, None
        outline = substitute(value.expr(), holes)
        return substitute(to_machine(outline), forms), outline

    def _defined(self, cut: Expr) -> tuple[Expr, Expr]:
        if kink := self._narrow.kinks.get(cut):
            forms, words = zip(*map(self, kink.sides), strict=True)
            return kink._replace(typed=to_machine(kink.typed)).between(*forms), kink.between(*words)
        definition, typed = self._narrow.cuts[cut], self._narrow.typed.get(cut)
        if parts := regrouped(definition, self._narrow.symbols):
            return self._by_smaller_terms(definition, parts), self(definition)[1]
        if product := self._as_product(definition):
            return product, self(definition)[1]
        if not typed:
            return self(definition)
        form = to_machine(typed)
        # One difference is rounded once. A longer sum can cancel after it has been rounded.
        is_long = len(definition.terms) > 2 and all(len(m) < 2 for m, _ in definition.terms)
        return corrected(form, self._dtype) if is_long else form, typed

    def _as_product(self, total: Polynomial) -> Expr | None:
        """`(y - a)**2 - (y - b)**2` has the factor `b - a`, which a large `y` cannot spoil."""
        squares = [(m[0][0], w) for m, w in total.terms if len(m) == 1 and m[0][1] == 2]
        if len(squares) != 2 or total.terms[2:] or sum(w for _, w in squares):
            return None
        (u, weight), (v, _) = squares
        a, b = (self._narrow.typed.get(x) for x in (u, v))
        if not (a and b and len(gap(b, a).variables) < len((a - b).variables)):
            return None
        return to_machine(number(weight) * gap(b, a) * (a + b))

    def _by_smaller_terms(self, total: Polynomial, parts: Sequence[Polynomial]) -> Expr:
        """The sum of its own two terms or of the two `parts`, whichever cancel less."""
        a, b, c, d = (self(x)[0] for x in (*(Polynomial((t,)) for t in total.terms), *parts))
        return select(call("lt", abs(c) + abs(d), abs(a) + abs(b)), c + d, a + b)
