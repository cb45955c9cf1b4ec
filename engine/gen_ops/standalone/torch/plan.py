"""What the shapes and dtypes of a call's arguments decide."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..layout import _broadcast, _Layout, _Shape
from ..rows import _RowRule
from ..rule import _Function, _Rule
from ..shaped import _ShapedRule

_Kind = tuple[_Shape, torch.dtype | None]  # a Python number has no dtype


class _Plan(NamedTuple):
    layout: _Layout
    dtype: torch.dtype  # of the results
    working: torch.dtype  # of the arithmetic
    under_autocast: torch.dtype


def _kinds(variables: Sequence[Any]) -> list[_Kind]:
    return [((), None) if isinstance(x, float) else (x.shape, x.dtype) for x in variables]


def _result_dtype(rule: _Rule, kinds: Sequence[_Kind]) -> torch.dtype:
    """The inputs decide, or else the others. As in PyTorch, those with no axes count last."""
    numbers = [kind for i, kind in enumerate(kinds) if i not in rule.labels]
    for group in (numbers[: len(rule.inputs)], numbers):
        for with_axes in (True, False):
            dtypes = [
                dtype if dtype.is_floating_point else torch.float64
                for shape, dtype in group
                if dtype is not None and dtype != torch.bool and (len(shape) > 0) == with_axes
            ]
            if dtypes:
                return functools.reduce(torch.promote_types, dtypes)
    return torch.float64


def _make_plan(
    rule: _Rule,
    axes: Sequence[int],
    dtype: torch.dtype | None,
    *kinds: _Kind,
    broadcast: _Function = torch.broadcast_shapes,  # which also takes symbolic sizes
) -> _Plan:
    for i, (name, (_, given)) in enumerate(zip(rule.variables, kinds, strict=True)):
        if given is not None and given.is_complex:
            raise TypeError(f"{rule.name}: {name} is {given}, not a real tensor or number")
        if i in rule.labels and (given is None or given.is_floating_point or given == torch.bool):
            raise rule.not_integers(i, given)
    shapes, count = [shape for shape, _ in kinds], len(rule.results)
    if isinstance(rule, _RowRule):
        layout = rule.lay_out(shapes, axes, broadcast)
        is_loss = any(layout.dropped[len(shapes) :])
    elif isinstance(rule, _ShapedRule):
        layout, is_loss = rule.lay_out(shapes, axes, broadcast), rule.cores[len(shapes) :] == [()]
    else:
        roles = (), rule.first_param, [()] * count
        layout = _Layout(rule.name, rule.variables, shapes, (), *roles, broadcast)
        is_loss = count == 1 and rule.first_param > len(rule.inputs)
    dtype = dtype or _result_dtype(rule, kinds)
    working = torch.float64 if dtype == torch.float64 else torch.float32
    widens = rule.autocast == "float32" if rule.autocast else is_loss
    return _Plan(layout, dtype, working, working if widens else dtype)


_concrete_plan = functools.lru_cache(1024)(functools.partial(_make_plan, broadcast=_broadcast))
