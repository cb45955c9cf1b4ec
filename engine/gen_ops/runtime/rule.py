"""The one gradient rule of every elementwise op, at every order.

With `D_a f` the partial derivative named by `a`, a node is `K_a(g, x) = g * D_a f(x)`. For an
incoming gradient `h`, its gradient is `K_a(h, x)` for `g`, and `K_(a+i)(h*g, x)` for `x_i`.
The op itself is `K_()` with no `g`.

With n inputs that would take n^2 passes for a double backward. So the n gradients share a node
where there are kernels that add those terms up as they go.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, Generic, TypeVar

from ..core.arithmetic import merge
from ..core.graph import Node, recording
from ..core.tensor import Tensor, wrap
from ..core.trace import Gradients, Rule, derive, derive_after, saved_operand
from ..symbolic import naming
from ..symbolic.naming import Wrt
from .backends import Backend, Kernel, with_heads
from .definition import Definition
from .joint import NOTHING, split

SMALL = 4096  # elements; up to here the Python around a kernel costs as much as the kernel
K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V], Generic[K, V]):
    """A dict that makes each value when it is first asked for."""

    def __init__(self, make: Callable[[K], V]) -> None:
        self._make = make

    def __missing__(self, key: K) -> V:
        return self.setdefault(key, self._make(key))


def _wrapped(arrays: Sequence[Any]) -> list[Tensor | None]:
    tensors: list[Tensor | None] = []
    for array in arrays:  # `map` or a comprehension would start the interpreter anew
        tensors.append(wrap(array))
    return tensors


class Family:
    """Every partial of one result of an op, on one backend."""

    def __init__(self, definition: Definition, index: int, backend: Backend) -> None:
        self.definition = definition
        self._result = definition.results[index]
        self._prefix = naming.result_prefix(index)
        self._backend = backend
        self._partials: Memo[Wrt, Partial] = Memo(lambda wrt: Partial(self, wrt))
        self._chains: Memo[int, Kernel] = Memo(lambda i: self._generated(naming.chain_kernel(i), 0))

    def __getitem__(self, wrt: Wrt) -> Partial:
        return self._partials[tuple(sorted(wrt)) if self._result.commutes else wrt]

    @functools.cached_property
    def gradient(self) -> Kernel:
        """Every first partial from one pass."""
        return self._generated(naming.GRADIENT, 1)

    @functools.cached_property
    def products(self) -> tuple[Kernel, Kernel] | None:
        """The gradient and the Hessian times a vector, if the backend has such kernels."""
        hessian = naming.HESSIAN_PRODUCT
        if self.definition.order < 2 or not self._backend.has_kernel(self._prefix + hessian):
            return None
        return self._generated(naming.GRADIENT_PRODUCT, 0), self._generated(hessian, 1)

    def evaluate(self, wrts: Sequence[Wrt], arrays: Sequence[Any]) -> list[Any]:
        """One partial, or the value and each order by one input, which share a pass."""
        results = []
        if len(wrts) > 1 and self.definition.order > 0:
            results = list(self._chains[wrts[1][0]](*arrays)[: len(wrts)])
        return results + [self[wrt].kernels[0](*arrays) for wrt in wrts[len(results) :]]

    def shortcut(self) -> tuple[Kernel, Rule]:
        """The value's kernel and rule for small arrays, with no look-ups left."""
        inputs, value, first = len(self.definition.inputs), self[()], self[(0,)]
        gradient = (
            self._generated(naming.GRADIENT, 1, True) if inputs > 1 else first.small_kernels[1]
        )

        def one_input(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
            head, parents, saved = grad._data, node.parents, node.saved
            data = gradient(head, *saved)
            if recording.get():
                return (derive_after(data, parents, (grad,), first.headed_rule, [*saved, head]),)
            return (wrap(data),)

        def several(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
            for parent in node.parents[:inputs]:
                if parent not in wanted:
                    return value.rule(grad, node, wanted)
            return value.shared_out(gradient(grad._data, *node.saved), grad, node)

        return value.small_kernels[0], several if inputs > 1 else one_input

    def kernel(self, wrt: Wrt, heads: int, is_small: bool = False) -> Kernel:
        if len(wrt) <= self.definition.order:
            return self._generated(naming.partial_kernel(wrt), heads, is_small)
        from ..symbolic.evaluate import plain_partial
        from ..symbolic.expr import loads

        names = self.definition.variables
        evaluate = plain_partial(loads(self._result.formula), [names[i] for i in wrt])
        return with_heads(lambda *xs: [evaluate(dict(zip(names, xs, strict=True)))], heads)

    def _generated(self, name: str, heads: int, is_small: bool = False) -> Kernel:
        find = self._backend.small_kernel if is_small else self._backend.kernel
        return find(self._prefix + name, heads)


class Partial:
    """`K_a` for one `a`. A node's operands are the op's variables, then its head if it has one."""

    def __init__(self, family: Family, wrt: Wrt) -> None:
        definition = family.definition
        self.kernels: Memo[int, Kernel] = Memo(lambda heads: family.kernel(wrt, heads))
        self.small_kernels: Memo[int, Kernel] = Memo(lambda heads: family.kernel(wrt, heads, True))
        self._family = family
        self._by: Memo[int, Partial] = Memo(lambda i: family[*wrt, i])
        self._inputs = len(definition.inputs)
        self._positions = tuple(range(self._inputs))
        self._variables = len(definition.variables)
        self._has_gradient_kernel = not wrt and self._inputs > 1 and definition.order > 0

    def __call__(self, arguments: Sequence[object], arrays: Sequence[Any]) -> Tensor:
        """`D_a f` of `arguments`, whose values are `arrays`."""
        return derive(self.kernels[0](*arrays), arguments, self.rule, arrays)

    def rule(self, grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        """The gradient of `D_a f(x)`."""
        if self._inputs == 1:
            return (self._by[0]._times(grad, node),)
        parents = node.parents[: self._inputs]
        if self._has_gradient_kernel and all(map(wanted.__contains__, parents)):
            return self.shared_out(self._family.gradient(grad._data, *node.saved), grad, node)
        return [
            self._by[i]._times(grad, node) if parent in wanted else None
            for i, parent in enumerate(parents)
        ]

    def shared_out(self, shares: Sequence[Any], grad: Tensor, node: Node) -> Gradients:
        """The Tensors for `shares`, which are `g * D_i f(x)` for every `i`."""
        if not recording.get():
            return _wrapped(shares)
        if not self._family.products:
            return [self._by[i].headed(data, grad, node) for i, data in enumerate(shares)]
        saved = [*node.saved, grad._data]
        joint = derive_after(NOTHING, node.parents, (grad,), self._gradient_rule, saved)
        return split(joint, shares)

    def _gradient_rule(self, heads: Any, node: Node, wanted: Container[Node | None]) -> Gradients:
        """The gradient of `g * D_i f(x)` for every `i` at once. `heads` is a `joint.Heads`."""
        parents, (*variables, head) = node.parents, node.saved
        shares: list[Tensor | None] = [None] * len(parents)
        vector, asked = [], 0
        for i, grad in enumerate(heads.grads):
            asked += parents[i] in wanted
            if grad is not None:
                vector.append(grad._data)
        is_whole = len(vector) == self._inputs and asked in (0, self._inputs)
        if is_whole and not recording.get() and (products := self._family.products):
            if parents[-1] in wanted:
                shares[-1] = wrap(products[0](*vector, *variables))
            if asked:
                shares[:asked] = _wrapped(products[1](head, *vector, *variables))
            return shares
        for i, grad in enumerate(heads.grads):
            terms = () if grad is None else self._by[i].headed_rule(grad, node, wanted)
            for position, term in enumerate(terms):
                if term is not None:
                    total = shares[position]
                    shares[position] = term if total is None else total + term
        return shares

    def headed_rule(self, grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        """The gradient of `g * D_a f(x)`."""
        parents, saved = node.parents, node.saved
        shares: list[Tensor | None] = [None] * len(parents)
        if parents[-1] in wanted:
            shares[-1] = self._times(grad, node)
        both = None
        for i in self._positions:
            if parents[i] not in wanted:
                continue
            if recording.get():
                both = merge(grad, saved_operand(node, -1)) if both is None else both
                shares[i] = self._by[i]._times(both, node)
            else:
                # With no node to hold `h*g`, the kernel multiplies the two as it goes.
                head, by = grad._data, self._by[i]
                kernel = by.small_kernels[2] if head.size <= SMALL else by.kernels[2]
                shares[i] = wrap(kernel(head, saved[-1], *saved[:-1]))
        return shares

    def _times(self, head: Tensor, at: Node) -> Tensor:
        """`K_a(head, x)` for the variables that `at` saved."""
        return self.headed(self.kernels[1](head._data, *at.saved[: self._variables]), head, at)

    def headed(self, data: Any, head: Tensor, at: Node) -> Tensor:
        """The Tensor for `data`, which is `K_a(head, x)`."""
        if not recording.get():
            return wrap(data)
        count = self._variables
        saved = [*at.saved[:count], head._data]
        return derive_after(data, at.parents[:count], (head,), self.headed_rule, saved)
