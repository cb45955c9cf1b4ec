"""Find the poles of a formula that cancel, and give each partial a form for beside them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.calculus import partial_by
from gen_ops.symbolic.domain import REALS, Interval
from gen_ops.symbolic.expr import Expr, all_of, call, fold, is_exact, postorder, rebuild, substitute
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.text import to_text

from ..derive import derive
from ..graph.inners import X
from ..graph.machine import to_machine
from ..graph.polynomial import expand
from ..program import Atom, Dtype, Outline
from ..stabilise import Beside, Pole
from .atoms import Atoms
from .laurent import Expansion, H, NoLimit, Remainder

_MOST_POLES = 2
_MOST_STEPS = 160  # before the chain rule, which makes many times as many


def removable_poles(subject: Subject, atoms: Atoms) -> list[Pole]:
    """None for a formula of one variable, which the search expands by itself."""
    typed = subject.formula
    divides = any(node.op == "div" and node.args[1].variables for node in postorder([typed]))
    if not (divides and len(typed.variables) > 1 and is_exact(typed)):
        return []
    points = [unremarkable(subject, k) for k in range(2)]
    expansions = (Expansion(*pair, points) for pair in dict.fromkeys(candidates(subject)))
    found = list(itertools.islice((e for e in expansions if _cancels(e, subject)), _MOST_POLES))
    poles = []
    for own in found:
        moving, centre = own.moving, own.centre
        others = (e.centre for e in found if e.moving is moving and e is not own)
        is_nearest = all_of(call("le", abs(moving - centre), abs(moving - c)) for c in others)
        at = at_the_pole(points[0], moving, centre)
        beside = functools.partial(_beside, subject, atoms, own, is_nearest)
        poles.append(Pole(moving, centre, tuple(at[name] for name in subject.names), beside))
    return poles


def candidates(subject: Subject) -> Iterator[tuple[Expr, Expr]]:
    """Each variable with a value at which a sum or a logarithm is 0: a number, or a later one."""
    for node in postorder([subject.formula]):
        line = expand(node.args[0] - 1 if node.op == "log" else node)
        for moving in (x for x in line.atoms() if x.name in subject.names):
            domain, rate = subject.domain(moving.name), line.slope(moving)
            if rate.atoms() or not isinstance(domain, Interval):
                continue
            centre = (expand(moving) - line * rate**-1).expr()
            is_inside = centre.op == "number" and domain.low <= centre.value <= domain.high
            if is_inside or centre.name in subject.names[subject.names.index(moving.name) :]:
                yield moving, centre


def unremarkable(subject: Subject, k: int) -> dict[str, float]:
    """The `k`th of some points that lie on no line of interest, and that float32 holds."""
    point = {}
    for i, name in enumerate(subject.names):
        domain = subject.domain(name)
        low, high = (domain.low, domain.high) if isinstance(domain, Interval) else (0, 1)
        low = low if low > -math.inf else min(high - 1, 0)
        share = (101 + (499 * (i + 1) + 211 * k * (i + 2)) % 809) / 1024
        point[name] = low + share * min(high - low, 1)
    return point


def at_the_pole(point: dict[str, float], moving: Expr, centre: Expr) -> dict[str, float]:
    return point | {moving.name: point.get(centre.name, float(centre.value))}


def _cancels(expansion: Expansion, subject: Subject) -> bool:
    """A rational formula is left to the search, whose algebra is exact."""
    formula = _without_pole(expansion, subject.formula)
    return bool(formula and expansion.has_divided and _calls(expansion, formula))


def _without_pole(expansion: Expansion, typed: Expr) -> Expr | None:
    try:
        formula = substitute(expansion.term(typed).value, {H: expansion.moving - expansion.centre})
    except NoLimit:
        return None
    return formula if len(postorder([formula])) <= _MOST_STEPS else None


def _calls(expansion: Expansion, formula: Expr) -> list[Expr]:
    return [node for node in postorder([formula]) if node.op in expansion.atoms]


def _beside(
    subject: Subject, atoms: Atoms, expansion: Expansion, is_nearest: Expr, wrt: Wrt, dtype: Dtype
) -> Beside | None:
    """A derivative along the pole is taken before it cancels, and one across it afterwards.

    That is by the chain rule alone, since gathering terms would bring the pole back.
    """
    names, distance = [subject.inputs[i] for i in wrt], expansion.moving - expansion.centre
    across = [name for name in names if name in distance.variables]
    along = (name for name in names if name not in across)
    if not (formula := _without_pole(expansion, partial_by(subject.formula, along))):
        return None
    calls, members = _calls(expansion, formula), dict[str, Expr]()
    for op in dict.fromkeys(node.op for node in calls):
        family = _family(expansion.atoms[op], subject.order)
        atoms.relate(family[0], dict(itertools.pairwise(family)))
        members |= {op + "'" * k: member for k, member in enumerate(family)}
    bounds = [expansion.atoms[node.op].is_near(*node.args) for node in calls]
    near = all_of([is_nearest, *(bounds or [call("eq", distance, 0)])])
    used: dict[str, Atom] = {}

    def computed(node: Expr, args: list[Expr]) -> Expr:
        if node.op not in members:
            return rebuild(node, args)
        member, domains = members[node.op], {X.name: REALS}
        form, used[node.op] = atoms.applied(member, X.name, args[0], domains, dtype)
        return form

    condition, form = (fold(to_machine(x), computed) for x in (near, partial_by(formula, across)))
    short = {op: call(atom.name.partition("(")[0], X) for op, atom in used.items()}
    text = to_text(_opened(formula, short), one_line=True)
    text = f"the slope by {' and '.join(across)} of {text}" if across else text
    return Beside(condition, form, _opened(near, members), Outline(text, (), (*used.values(),)))


@functools.cache
def _family(atom: Remainder, order: int) -> list[Expr]:
    return [*derive(atom.formula, [X.name], order).values()]


def _opened(root: Expr, bodies: Mapping[str, Expr]) -> Expr:
    def visit(node: Expr, args: list[Expr]) -> Expr:
        body = bodies.get(node.op)
        return substitute(body, {X: args[0]}) if body else rebuild(node, args)

    return fold(root, visit)
