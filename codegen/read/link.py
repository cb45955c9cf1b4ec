"""Finish each op after the ops that it calls."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.expr import Expr, call, variable
from gen_ops.symbolic.rows import is_rowwise
from gen_ops.symbolic.shapes import entries, packed, shape_of, shaped_variable

from ..spec import OpSpec
from .functions import Value
from .limits import MAX_OTHER_ENTRIES
from .rows import declare_rowwise
from .scope import Scope
from .syntax import Refusal, Source
from .tables import Draft
from .translate import translate


def link(drafts: Mapping[str, Draft | None], standard: bool = True) -> dict[str, OpSpec | None]:
    """Every op, or None for one whose fault has been reported. They may call `standard` ops."""
    specs: dict[str, OpSpec | None] = dict.fromkeys(drafts)
    calls = {name: _calls(draft, drafts) if draft else {} for name, draft in drafts.items()}
    for name in _callees_first(calls):
        if draft := drafts[name]:
            specs[name] = _finish(draft, specs, standard)
    return specs


def _calls(draft: Draft, ops: Mapping[str, object]) -> dict[str, tuple[Source, ast.expr]]:
    """The other ops that `draft` calls, each with a place where it does."""
    own = {draft.spec.name, *(v.name for v in draft.spec.variables)}
    return {
        node.func.id: (formula.source, node.func)
        for formula in filter(None, [draft.value, *draft.slopes.values()])
        for node in formula.nodes()
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        if node.func.id in ops and node.func.id not in own
    }


def _callees_first(calls: dict[str, dict[str, tuple[Source, ast.expr]]]) -> list[str]:
    while True:
        try:
            return list(TopologicalSorter(calls).static_order())
        except CycleError as error:
            circle = error.args[1][::-1]
            source, node = calls[circle[0]][circle[1]]
            hint = "a prefix, as in math.exp, always means the built-in function"
            source.report(node, f"ops call each other in a circle: {' -> '.join(circle)} ({hint})")
            calls = {**calls, **{name: {} for name in circle}}


def _finish(draft: Draft, ops: Mapping[str, OpSpec | None], standard: bool) -> OpSpec | None:
    spec = draft.spec
    if draft.value is None:
        return None
    inputs = tuple(name for v in spec.inputs for name in v.entries)
    variables = {v.name: shaped_variable(v.name, v.shape) for v in spec.variables}
    data = tuple(v.name for v in spec.data)
    scope = Scope(spec.name, inputs, dict(variables), ops, data, sees_standard_ops=standard)
    value = translate(draft.value, scope)

    slopes: dict[str, tuple[Expr, ...]] = {}
    for name, formula in draft.slopes.items():
        slope = formula and translate(formula, replace(scope, names=scope.names | variables))
        if formula and slope and value:
            if len(_parts(slope)) == len(_parts(value)):
                slopes[name] = _parts(slope)
            else:
                cause = f"grad of {name!r} needs one slope for each result: {len(_parts(value))}"
                formula.source.report(formula.result, cause)
    if value is None or len(slopes) < len(draft.slopes) or not draft.sound:
        return None
    try:
        _check_shaped(replace(spec, results=_parts(value)), slopes)
        results = tuple(
            _declare(spec, result, {name: slope[i] for name, slope in slopes.items()})
            for i, result in enumerate(_parts(value))
        )
    except Refusal as refusal:
        draft.value.source.report(draft.value.result, str(refusal))
        return None
    return replace(spec, results=results, returns_tuple=isinstance(value, tuple))


def _parts(value: Value) -> tuple[Expr, ...]:
    return value if isinstance(value, tuple) else (value,)


def _check_shaped(spec: OpSpec, slopes: Mapping[str, tuple[Expr, ...]]) -> None:
    if spec.is_shaped and is_rowwise(
        [*spec.results, *(s for each in slopes.values() for s in each)]
    ):
        raise Refusal(
            "an op with shapes cannot also reduce a row; give what is summed a `shape` too"
        )
    if spec.is_shaped and (size := len(entries(*spec.results))) > MAX_OTHER_ENTRIES:
        raise Refusal(f"the results have {size} components, and the limit is {MAX_OTHER_ENTRIES}")


def _declare(spec: OpSpec, value: Expr, slopes: Mapping[str, Expr]) -> Expr:
    if not slopes:
        return value
    if is_rowwise([value]):
        return declare_rowwise(spec, value, slopes)
    given: dict[str, list[Expr]] = {}  # by each entry of an input, the slope of each of `value`
    for x in (x for x in spec.inputs if x.name in slopes):
        if (found := shape_of(slopes[x.name])) != (shape := shape_of(value) + x.shape):
            raise Refusal(f"grad of {x.name!r} needs the shape {list(shape)}, not {list(found)}")
        flat = entries(slopes[x.name])
        given |= {name: flat[k :: len(x.entries)] for k, name in enumerate(x.entries)}

    def declared(i: int, entry: Expr) -> Expr:
        names = [name for x in spec.inputs for name in x.entries]
        pairs = (
            (variable(n), given[n][i] if n in given else differentiate(entry, n)) for n in names
        )
        return call("declared", entry, *(part for pair in pairs for part in pair))

    return packed([declared(*pair) for pair in enumerate(entries(value))], shape_of(value))
