"""An op and its derivatives, each as one pass over tensors that knows nothing of autograd."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..rule import _Function, _kernel_name, _Wrt
from .plan import _Plan

_Positions = tuple[int, ...]
# A kernel, its operands before the variables, and the output that each of its results is a term of.
_Launch = tuple[str, _Positions, list[int | None]]
_CHEAP = {"add", "sub", "mul", "neg", "abs", "min", "max", "select", "lt", "le", "eq"}


class _Pass:
    """An op, or the derivative of another pass in either mode.

    A backward pass takes its parent's operands and the gradients of the outputs at `given`, and
    gives the gradients of the operands at `wanted`. A forward one has no `wanted`: it takes the
    tangents of the operands at `given`, and gives those of all the outputs.
    """

    fuses = False  # whether a compiler gains more by fusing its steps than a C kernel would

    def __init__(
        self, rule: Any, parent: Any = None, given: _Positions = (), wanted: _Positions = ()
    ) -> None:
        self.rule, self.parent, self.given, self.wanted = rule, parent, given, wanted
        self.count = count = len(rule.variables)
        self.fixed = range(len(rule.inputs), count)  # the data and params
        # Each operand and output is shaped like a variable, or like one of the results after them.
        self.operands: _Positions = tuple(range(count))
        self.outputs: _Positions = tuple(range(count, count + len(rule.results)))
        self.path = ""  # which names it in a graph
        if parent:
            source = parent.outputs if wanted else parent.operands
            self.operands = (*parent.operands, *(source[i] for i in given))
            self.outputs = tuple(parent.operands[i] for i in wanted) or parent.outputs
            step = ">".join(",".join(map(str, positions)) for positions in (given, wanted))
            self.path = f"{parent.path} {step}".lstrip()
        self.after = functools.cache(functools.partial(type(self), rule, self))
        self.at = functools.cache(self._at)

    def _at(self, path: str) -> _Pass:
        found = self
        for step in path.split():
            parts = (tuple(map(int, filter(None, part.split(",")))) for part in step.split(">"))
            found = found.after(*parts)
        return found

    def natively(
        self, kernels: Any, plan: _Plan, operands: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> _Function | bool:
        """Whether the compiled kernels have filled `outputs`. Or else a job that does so, given
        these operands and outputs in one list, or any others of the same layouts."""
        raise NotImplementedError

    def in_torch(self, plan: _Plan, operands: Sequence[Tensor]) -> list[Tensor]:
        """The outputs in torch's own ops, from operands in the working dtype."""
        raise NotImplementedError


class _Term(NamedTuple):
    """A partial derivative of one result, times the operands at `heads`."""

    result: int
    wrt: _Wrt
    heads: _Positions


class _Partials(_Pass):
    """Of an elementwise op. Each output is a sum of terms, and so is its derivative by an input or
    by a head: that is the rule for every op and order.

    A term is 0 wherever a head is, which keeps `torch.where` around an op safe.
    """

    @functools.cached_property
    def sums(self) -> list[list[_Term]]:
        if not self.parent:
            return [[_Term(index, (), ())] for index in range(len(self.outputs))]
        before = self.parent.sums
        new = list(enumerate(self.given, len(self.parent.operands)))
        if self.wanted:
            sources = [[(before[i], by, head) for head, i in new] for by in self.wanted]
        else:
            sources = [[(terms, by, head) for head, by in new] for terms in before]
        return [[term for each in some for term in self._chained(*each)] for some in sources]

    @functools.cached_property
    def fuses(self) -> bool:  # type: ignore[override]
        """A gradient of a few cheap steps is all memory traffic."""
        steps = re.findall(r"(\w+):", " ".join(result.formula for result in self.rule.results))
        return bool(self.parent) and len(steps) <= 16 and _CHEAP.issuperset(steps)

    def _chained(self, terms: list[_Term], by: int, head: int) -> list[_Term]:
        if by < self.count:
            canonical = self.rule.canonical
            return [_Term(i, canonical(i, (*wrt, by)), (*heads, head)) for i, wrt, heads in terms]
        return [
            _Term(i, wrt, (*(k for k in heads if k != by), head))
            for i, wrt, heads in terms
            if by in heads
        ]

    @functools.cached_property
    def _launches(self) -> list[_Launch] | None:
        launches: list[_Launch] = []
        gradients: dict[tuple[int, _Positions], dict[int, int]] = {}
        for output, terms in enumerate(self.sums):
            for index, wrt, heads in terms:
                if len(heads) > 2 or wrt not in self.rule.results[index].kernels:
                    return None
                if len(wrt) == 1 and wrt[0] not in gradients.setdefault((index, heads), {}):
                    gradients[index, heads][wrt[0]] = output
                else:
                    launches.append((_kernel_name(index, wrt), heads, [output]))
        for (index, heads), slopes in gradients.items():
            if len(slopes) == 1:
                launches.append((_kernel_name(index, tuple(slopes)), heads, [*slopes.values()]))
            else:
                places = list(map(slopes.get, range(len(self.rule.inputs))))
                launches.append((_kernel_name(index, "gradient"), heads, places))
        return launches if all(self.sums) else None

    def _products(self, kernels: Any) -> list[_Launch]:
        """For a double backward through all n gradients: two kernels a result in place of n^2."""
        first, inputs = self.parent, tuple(range(len(self.rule.inputs)))
        is_second = first and first.parent and not first.parent.parent and self.wanted
        if not (is_second and inputs[1:] and first.wanted == self.given == inputs):
            return []
        vector, places = [len(first.operands) + i for i in inputs], self.wanted
        launches: list[_Launch] = []
        for head, index in enumerate(first.given, self.count):
            for name, by, of in (("hessian", [head], inputs), ("gradient", [], [head])):
                if any(i in places for i in of):
                    outputs = [places.index(i) if i in places else None for i in of]
                    launches.append(
                        (_kernel_name(index, f"{name}_product"), (*by, *vector), outputs)
                    )
        return launches if all(kernels.has_kernel(name) for name, _, _ in launches) else []

    def natively(
        self, kernels: Any, plan: _Plan, operands: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> _Function | bool:
        if self._launches is None or 0 in plan.layout.whole:
            return False
        chosen = self._products(kernels) or self._launches
        launches = [(name, (*by, *range(self.count)), to) for name, by, to in chosen]
        job: _Function = kernels.elementwise(
            launches, operands, outputs, plan.working, plan.layout.whole
        ).fill
        return job

    def in_torch(self, plan: _Plan, operands: Sequence[Tensor]) -> list[Tensor]:
        partials: dict[tuple[int, _Wrt], Tensor] = {}

        def value(term: _Term) -> Tensor:
            if (key := (term.result, term.wrt)) not in partials:
                partials[key] = self.rule.partial(*key, operands[: self.count]).to(plan.working)
            if not (heads := [operands[k] for k in term.heads]):
                return partials[key]
            unused = functools.reduce(torch.logical_or, [head == 0 for head in heads])
            return torch.where(unused, 0, functools.reduce(torch.mul, heads) * partials[key])

        outputs = []
        for like, terms in zip(self.outputs, self.sums, strict=True):
            total = functools.reduce(torch.add, [*map(value, terms)] or [operands[0].new_zeros(())])
            total = total.expand(plan.layout.whole)
            outputs.append(
                total.sum_to_size(plan.layout.shapes[like]) if like < self.count else total
            )
        return outputs
