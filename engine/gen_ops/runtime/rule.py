"""The one gradient rule of every elementwise op, at every order.

With `D_a f` the partial derivative named by `a`, a node is `K_a(g, x) = g * D_a f(x)`. For an
incoming gradient `h`, its gradient is `K_a(h, x)` for `g`, and `K_(a+i)(h*g, x)` for `x_i`.
The op itself is `K_()` with no `g`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, Generic, TypeVar

from ..core.arithmetic import merge
from ..core.graph import Gradients, Node, recording
from ..core.tensor import Tensor
from ..core.trace import derive, saved_operand, wrap
from .backends import Backend, Kernel, with_heads
from .definition import Definition, Wrt

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V], Generic[K, V]):
    """A dict that makes each value when it is first asked for."""

    def __init__(self, make: Callable[[K], V]) -> None:
        self._make = make

    def __missing__(self, key: K) -> V:
        return self.setdefault(key, self._make(key))


class Family:
    """Every partial of one result of an op, on one backend."""

    def __init__(self, definition: Definition, index: int, backend: Backend) -> None:
        self.definition = definition
        self._result = definition.results[index]
        self._prefix = f"r{index}_" if index else ""
        self._backend = backend
        self._partials: Memo[Wrt, Partial] = Memo(lambda wrt: Partial(self, wrt))
        self._chains: Memo[int, Kernel] = Memo(lambda i: self._generated(f"chain{i}", 0))

    def __getitem__(self, wrt: Wrt) -> Partial:
        return self._partials[tuple(sorted(wrt)) if self._result.commutes else wrt]

    @functools.cached_property
    def gradient(self) -> Kernel:
        """Every first partial from one pass."""
        return self._generated("gradient", 1)

    def evaluate(self, wrts: Sequence[Wrt], arrays: Sequence[Any]) -> list[Any]:
        """One partial, or the value and each order by one input, which share a pass."""
        results = []
        if len(wrts) > 1 and self.definition.order > 0:
            results = list(self._chains[wrts[1][0]](*arrays)[: len(wrts)])
        return results + [self[wrt].kernels[0](*arrays) for wrt in wrts[len(results) :]]

    def kernel(self, wrt: Wrt, heads: int) -> Kernel:
        if len(wrt) <= self.definition.order:
            return self._generated("d" + "_".join(map(str, wrt)) if wrt else "value", heads)
        from ..symbolic.evaluate import plain_partial
        from ..symbolic.expr import loads

        names = self.definition.variables
        evaluate = plain_partial(loads(self._result.formula), [names[i] for i in wrt])
        return with_heads(lambda *xs: [evaluate(dict(zip(names, xs, strict=True)))], heads)

    def _generated(self, name: str, heads: int) -> Kernel:
        return self._backend.kernel(self._prefix + name, heads)


class Partial:
    """`K_a` for one `a`. A node's operands are its head, if it has one, and then the variables."""

    def __init__(self, family: Family, wrt: Wrt) -> None:
        definition = family.definition
        self.kernels: Memo[int, Kernel] = Memo(lambda heads: family.kernel(wrt, heads))
        self._family = family
        self._by: Memo[int, Partial] = Memo(lambda i: family[*wrt, i])
        self._inputs = len(definition.inputs)
        self._has_gradient_kernel = not wrt and self._inputs > 1 and definition.order > 0

    def __call__(self, variables: Sequence[Tensor]) -> Tensor:
        arrays = [variable._data for variable in variables]
        return derive(self.kernels[0](*arrays), variables, self.rule, arrays)

    def rule(self, grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        """The gradient of `D_a f(x)`."""
        parents, arrays = node.parents, node.saved
        if len(parents) == 1 and not recording.get():
            return (wrap(self._by[0].kernels[1](grad._data, arrays[0])),)
        variables = [saved_operand(node, i) for i in range(len(parents))]
        if self._has_gradient_kernel and all(p in wanted for p in parents[: self._inputs]):
            slopes = self._family.gradient(grad._data, *arrays)
            return [self._by[i]._headed(data, grad, variables) for i, data in enumerate(slopes)]
        return [
            self._by[i]._times([grad], variables) if parent in wanted else None
            for i, parent in enumerate(parents)
        ]

    def _headed_rule(self, grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        """The gradient of `g * D_a f(x)`."""
        head, *variables = (saved_operand(node, i) for i in range(len(node.parents)))
        shares = [self._times([grad], variables) if head._node in wanted else None]
        # The kernel multiplies two heads as it goes, but a node holds only one.
        heads = [grad, head]
        if recording.get() and any(variable._node in wanted for variable in variables):
            heads = [merge(grad, head)]
        return shares + [
            self._by[i]._times(heads, variables) if variable._node in wanted else None
            for i, variable in enumerate(variables)
        ]

    def _times(self, heads: Sequence[Tensor], variables: Sequence[Tensor]) -> Tensor:
        data = self.kernels[len(heads)](*[operand._data for operand in (*heads, *variables)])
        return self._headed(data, heads[0], variables)

    def _headed(self, data: Any, head: Tensor, variables: Sequence[Tensor]) -> Tensor:
        if not recording.get():
            return wrap(data)
        operands = (head, *variables)
        return derive(data, operands, self._headed_rule, [operand._data for operand in operands])
