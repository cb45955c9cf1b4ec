"""What a standalone file knows about one op with small fixed shapes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .layout import _broadcast, _Layout, _Shape, _ShapeError
from .rule import _RULES, _Arrays, _engine, _Function, _Rule


class _ShapedRule(_Rule):
    """Each result is stored in its stable form. `cores` are the trailing axes of each variable,
    then of each result."""

    def __init__(self, name: str, arrays: _Arrays, cores: Sequence[_Shape], **rest: Any) -> None:
        super().__init__(name, arrays, **rest)
        self.cores = cores
        self.value = _Sweep(self, None, (), ())

    def lay_out(
        self, shapes: Sequence[_Shape], axes: object = (), broadcast: _Function = _broadcast
    ) -> _ShapedLayout:
        return _ShapedLayout(self, shapes, broadcast)

    def stage(self, order: int) -> _Sweep:
        """The value, its whole backward pass, the whole backward pass of that, and so on."""
        if not order:
            return self.value
        before = self.stage(order - 1)
        return before.after(tuple(range(len(before.outputs))), tuple(before.moving))

    def run(self, order: int, operands: Sequence[Any]) -> list[Any]:
        return self.stage(order).evaluate(operands, self.stage(order).batch(operands))

    def derivative(
        self, wrt: Sequence[int], variables: Sequence[Any], run: Any = None
    ) -> list[Any]:
        """For each result, its axes and then those of each input at `wrt`.

        The heads of a stage are unit vectors, each set along a new axis. `run` stands in for ours.
        """
        xp, count, order = self.arrays.xp, len(self.variables), len(wrt)
        batch = self.lay_out([x.shape for x in variables]).whole
        pairs = zip(variables, self.cores, strict=False)
        lined = [x.reshape((*_leading(x.shape, core), *[1] * order, *core)) for x, core in pairs]
        results = []
        for index in range(len(self.results)):
            operands, cores = [*lined], []
            for k, chosen in enumerate([index, *wrt][:order]):
                outputs = self.stage(k).outputs
                cores.append(core := self.cores[outputs[chosen]])
                units = xp.eye(math.prod(core), dtype=lined[0].dtype)
                units = units.reshape((-1, *[1] * (order - 1 - k), *core))
                operands += [units if i == chosen else None for i in range(len(outputs))]
            last = self.cores[wrt[-1] if wrt else count + index]
            found = (run or self.run)(order, operands)[wrt[-1] if wrt else index]
            results.append(found.reshape((*batch, *itertools.chain(*cores), *last)))
        return results


def _leading(shape: _Shape, core: _Shape) -> _Shape:
    return tuple(shape[: len(shape) - len(core)])


class _ShapedLayout(_Layout):
    """`whole` is the shape that the leading axes broadcast to."""

    def __init__(self, rule: _ShapedRule, shapes: Sequence[_Shape], broadcast: _Function) -> None:
        leading = list(map(_leading, shapes, rule.cores))
        for name, shape, core in zip(rule.variables, shapes, rule.cores, strict=False):
            if core and tuple(shape[-len(core) :]) != core:
                raise _ShapeError(
                    f"{rule.name}: {name} must end in shape {core}, but has shape {tuple(shape)}"
                )
        roles = (), rule.first_param, [()] * (len(rule.cores) - len(shapes))
        try:
            super().__init__(rule.name, rule.variables, leading, (), *roles, broadcast)
        except _ShapeError:
            listed = ", ".join(map("{} {}".format, rule.variables, map(tuple, shapes)))
            raise _ShapeError(f"{rule.name}: the leading axes do not broadcast: {listed}") from None
        self._cores, self.axes = rule.cores, (-1,)  # which stands for any trailing axis
        self.shapes = [(*s, *core) for s, core in zip(self.shapes, rule.cores, strict=True)]
        self.padded = [(*s, *core) for s, core in zip(self.padded, rule.cores, strict=True)]

    def places_of(self, position: int) -> Sequence[int]:
        shape, core = self.shapes[position], self._cores[position]
        return [*range(self.ndim - len(_leading(shape, core)), self.ndim), *[-1] * len(core)]


class _Share(NamedTuple):
    """A stage's kernel, whose results are added to some outputs of a sweep."""

    order: int
    operands: list[int | None]  # their positions in the sweep; None for zeros
    outputs: list[int | None]  # likewise for its results; None if one is not wanted


class _Sweep:
    """The op, or a derivative of another sweep, over leading axes that it broadcasts.

    A backward sweep takes its parent's operands and the gradients of the outputs at `given`, and
    gives the gradients of the operands at `wanted`. A forward one has no `wanted`: it takes the
    tangents of the operands at `given`, and gives those of all the outputs.
    """

    def __init__(self, rule: Any, parent: Any, given: _Shape, wanted: _Shape) -> None:
        self.rule, self.parent, self.given, self.wanted = rule, parent, given, wanted
        count = len(rule.variables)
        # Each operand and output is shaped like that one of the rule's `cores`.
        self.operands, self.outputs = [*range(count)], [*range(count, len(rule.cores))]
        if parent:
            source = parent.outputs if wanted else parent.operands
            self.operands = [*parent.operands, *(source[i] for i in given)]
            self.outputs = [parent.operands[i] for i in wanted] or parent.outputs
        self.moving = [*range(len(rule.inputs)), *range(count, len(self.operands))]
        self.cores: list[_Shape] = [rule.cores[like] for like in self.operands]
        self.output_cores: list[_Shape] = [rule.cores[like] for like in self.outputs]
        self.after = functools.cache(functools.partial(_Sweep, rule, self))

    def __repr__(self) -> str:
        return f"{self.parent}{self.given}{self.wanted}" if self.parent else str(self.rule.name)

    @functools.cached_property
    def graphs(self) -> Any:
        if self.parent:
            return self.parent.graphs.after(self.given, self.wanted)
        formulas = [result.formula for result in self.rule.results]
        return _engine()[3].stored(formulas, self.rule.variables, self.cores)

    def batch(self, operands: Sequence[Any], broadcast: _Function = _broadcast) -> _Shape:
        pairs = zip(operands, self.cores, strict=True)
        return tuple(broadcast(*(_leading(x.shape, core) for x, core in pairs if x is not None)))

    def evaluate(self, operands: Sequence[Any], batch: _Shape) -> list[Any]:
        """In the array library's own ops, from operands of one dtype, or None for zeros. The
        steps are in the widest float, where products of float32 entries stay in range."""
        arrays, dtype = self.rule.arrays, operands[0].dtype
        operands = [None if x is None else arrays.widen(x) for x in operands]
        xp, spelling = arrays.xp, arrays.spelling
        constant = functools.partial(arrays.constant, operands[0])
        values = (
            constant(0) if x is None else x[(..., *place)]
            for x, core in zip(operands, self.cores, strict=True)
            for place in itertools.product(*map(range, core))
        )
        named = dict(zip(self.graphs.names, values, strict=True))
        found = iter(
            self.graphs.evaluator(named.get, constant, lambda op: _atom(op) or spelling(op))
        )
        outputs = []
        for core in self.output_cores:
            columns = [xp.broadcast_to(next(found), batch) for _ in range(math.prod(core))]
            outputs.append(arrays.astype(xp.stack(columns, -1), dtype).reshape((*batch, *core)))
        return outputs

    @functools.cached_property
    def launches(self) -> list[_Share]:
        """The kernels whose sum this sweep is. There are none past the second order."""
        rule, first = self.rule, self.parent
        count, inputs, results = len(rule.variables), len(rule.inputs), len(rule.results)
        variables: list[int | None] = [*range(count)]
        if not first:
            return [_Share(0, variables, [*range(results)])]
        if first.parent and first.parent.parent:
            return []
        # Where a head or a tangent stands among the operands, by the index of its result or input.
        new = {i: k for k, i in enumerate(self.given, len(first.operands))}
        old = {i: k for k, i in enumerate(first.given, count)}
        wanted = {i: k for k, i in enumerate(self.wanted)}

        def launch(order: int, *groups: dict[int, int]) -> list[_Share]:
            """The groups are the heads, the tangents, the gradients and the results' tangents."""
            heads, tangents, gradients, slopes = (
                list(map(group.get, range(size)))
                for group, size in zip(groups, (results, inputs, inputs, results), strict=True)
            )
            is_second = order == 2
            operands, outputs = heads + tangents * is_second, gradients + slopes * is_second
            is_used = outputs.count(None) < len(outputs) and groups[is_second]
            return [_Share(order, variables + operands, outputs)] if is_used else []

        def through(outer: dict[int, int], inner: dict[int, int]) -> dict[int, int]:
            return {i: outer[k] for i, k in inner.items() if k in outer}

        if not first.parent:
            every = dict(enumerate(range(results)))
            return launch(1, new, {}, wanted, {}) if wanted else launch(2, {}, new, {}, every)
        outputs = {i: k for k, i in enumerate(first.wanted)}
        if first.wanted and wanted:
            return launch(2, old, through(new, outputs), wanted, through(wanted, old))
        if not all(result.commutes for result in rule.results) or not (first.wanted or wanted):
            return []
        # The Hessian is symmetric, so its backward kernel serves in forward mode too.
        if wanted:
            return launch(2, new, old, wanted, {}) + launch(1, new, {}, through(wanted, old), {})
        return launch(2, old, new, outputs, {}) + launch(1, through(new, old), {}, outputs, {})

    def natively(self, operands: Sequence[Any], run: _Function) -> list[Any] | None:
        """`run(stage, order, operands, outputs)` gives a kernel's results, or None."""
        totals: list[Any] = [None] * len(self.outputs)
        for order, taken, outputs in self.launches:
            chosen = [None if i is None else operands[i] for i in taken]
            results = run(self.rule.stage(order), order, chosen, outputs)
            if results is None:
                return None
            for i, result in zip(outputs, results, strict=True):
                if i is not None:
                    totals[i] = result if totals[i] is None else totals[i] + result
        return None if any(total is None for total in totals) else totals


def _atom(op: str) -> _Function | None:
    """An atom's step is its name, then a prime for each derivative, and its position unless 0."""
    if not op.startswith("_"):
        return None
    name, *marks = op.split("'")
    rule, wrt = _RULES[name], tuple(int(mark or 0) for mark in marks)
    return lambda *given: rule.arrays.astype(rule.partial(0, wrt, given), given[0].dtype)
