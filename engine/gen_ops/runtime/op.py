"""The objects that a generated package exports."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self

from ..containers import Unwrapping
from ..containers.call import PLAIN, outermost
from ..core.tensor import Tensor
from ..core.trace import Rule, derive
from ..symbolic.domain import REALS, Domain
from ..symbolic.naming import Wrt
from .arguments import (
    Ready,
    as_operands,
    cast,
    check_shapes,
    checked_values,
    result_dtype,
    working_dtype,
)
from .backends import Backend, Kernel, check_backend, choose_backend
from .definition import Definition
from .rule import SMALL, Family

if TYPE_CHECKING:
    from ..symbolic.expr import Expr

P = ParamSpec("P")


class BaseOp(Generic[P]):
    """What every kind of generated op has: a signature, a description and a backend."""

    def __init__(
        self, definition: Definition, bind: Callable[P, Sequence[Any]], backend: str | None = None
    ) -> None:
        self.__name__ = self.__qualname__ = definition.name
        self.__module__ = definition.package
        self.__doc__ = bind.__doc__
        self._definition = definition
        self._bind = bind
        self._required = len(definition.inputs) + len(definition.data)
        self._defaults = tuple((bind.__kwdefaults__ or {}).values())  # spares most calls `bind`
        self._ready = Ready(definition)
        self._forced = backend
        self._variants: dict[str, Self] = {}

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._definition.inputs

    @property
    def data(self) -> tuple[str, ...]:
        return self._definition.data

    @property
    def params(self) -> Mapping[str, float]:
        """The params' names and defaults."""
        return dict(self._definition.params)

    @property
    def domains(self) -> Mapping[str, Domain]:
        """The domain of every variable, in the order of the call."""
        declared = self._definition.domains
        return {name: declared.get(name, REALS) for name in self._definition.variables}

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        """The trailing axes of every variable. They are () unless it is a vector or a matrix."""
        own = self._definition
        return dict(zip(own.variables, own.cores or [()] * len(own.variables), strict=False))

    @property
    def order(self) -> int:
        """The highest order that has its own kernels."""
        return self._definition.order

    @property
    def returns_tuple(self) -> bool:
        return self._definition.returns_tuple

    @property
    def formulas(self) -> tuple[Expr, ...]:
        """The formula of each result as an expression graph."""
        from ..symbolic.expr import loads

        return tuple(loads(result.formula) for result in self._definition.results)

    @property
    def backend(self) -> str:
        """Either "c" or "numpy". Asking compiles the kernels if that has not been done."""
        return self._backend.name

    @functools.cached_property
    def _backend(self) -> Backend:
        return choose_backend(self._definition, self._forced)

    def on_backend(self, backend: str) -> Self:
        """The same op on the "c" or the "numpy" kernels, whatever GEN_OPS_BACKEND says."""
        check_backend(backend, "the backend")
        if backend not in self._variants:
            self._variants[backend] = type(self)(self._definition, self._bind, backend)
        return self._variants[backend]

    @property
    def __signature__(self) -> inspect.Signature:
        signature = inspect.signature(self._bind)
        shown = [p.replace(annotation=_OPERAND) for p in signature.parameters.values()]
        return inspect.Signature(shown, return_annotation=tuple if self.returns_tuple else _RESULT)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """With this method, `help` takes an op for a function and shows its signature."""
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._forced is None:
            return self.__name__
        return _on_backend, (self.__module__, self.__name__, self._forced)

    def __repr__(self) -> str:
        forced = f" on {self._forced}" if self._forced else ""
        return f"<op {self.__module__}.{self.__name__}{forced}>"


class _Shown(str):
    """An annotation that a signature prints without quotes."""

    __repr__ = str.__str__


_OPERAND, _RESULT = _Shown("Tensor | ArrayLike"), _Shown("Tensor | ndarray")


def _on_backend(package: str, name: str, backend: str) -> Any:
    return getattr(import_module(package), name).on_backend(backend)


class Differentiable(BaseOp[P]):
    """An op whose partial derivatives can be called by name."""

    def derivative(self, *inputs: str) -> Derivative[P]:
        """The partial derivative by these inputs, in this order, called as the op is."""
        return Derivative(self, (tuple(map(self._position, inputs)),), returns_all=False)

    def derivatives(self, input: str | None = None, order: int = 2) -> Derivative[P]:
        """The value and each derivative by one input up to `order`, as a tuple from one pass."""
        if operator.index(order) < 0:
            raise ValueError(f"order is 0 or more, not {order}")
        if input is None and len(self.inputs) > 1:
            raise TypeError(f"{self.__name__} has several inputs: name one of {self.inputs}")
        position = 0 if input is None else self._position(input)
        return Derivative(self, tuple((position,) * k for k in range(order + 1)), returns_all=True)

    def _position(self, name: str) -> int:
        if name not in self.inputs:
            is_variable = name in self._definition.variables
            raise ValueError(
                f"{self.__name__} has no input {name!r}; its inputs are {', '.join(self.inputs)}"
                + (f". Declare {name} under `inputs` to differentiate by it" if is_variable else "")
            )
        return self.inputs.index(name)

    def _evaluate(self, wrts: Sequence[Wrt], arguments: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError


class Op(Differentiable[P]):
    """An elementwise op. Arrays give arrays, and Tensors give Tensors."""

    def __init__(
        self, definition: Definition, bind: Callable[P, Sequence[Any]], backend: str | None = None
    ) -> None:
        super().__init__(definition, bind, backend)
        self._lone: tuple[Kernel, Rule] | None = None  # `_small`, once known, for one variable

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        # On small arrays the call itself is most of the cost, so the common cases come first.
        if self._lone and len(args) == 1 and not kwargs and type(x := args[0]) is Tensor:
            data = x._data
            if data.itemsize > 2 and data.size <= SMALL:
                kernel, rule = self._lone
                return derive(kernel(data), args, rule, (data,))
        is_usual = not kwargs and len(args) == self._required
        arguments = args + self._defaults if is_usual else self._bind(*args, **kwargs)
        arrays = self._ready.arrays(arguments)
        if arrays is None or self._definition.returns_tuple:
            return self._evaluate(((),), arguments)[0]
        kernel, rule = self._small if arrays[0].size <= SMALL else self._large
        try:
            data = kernel(*arrays)
        except ValueError:
            check_shapes(self._definition, arrays)
            raise
        if type(arguments[0]) is not Tensor:
            return data
        return derive(data, arguments, rule if data.size <= SMALL else self._large[1], arrays)

    @functools.cached_property
    def _families(self) -> list[Family]:
        count = len(self._definition.results)
        return [Family(self._definition, index, self._backend) for index in range(count)]

    @functools.cached_property
    def _large(self) -> tuple[Kernel, Rule]:
        """The value's kernel and rule."""
        value = self._families[0][()]
        return value.kernels[0], value.rule

    @functools.cached_property
    def _small(self) -> tuple[Kernel, Rule]:
        small = self._families[0].shortcut() if self.order > 0 else self._large
        if len(self._definition.variables) == 1:
            self._lone = small
        return small

    def _evaluate(self, wrts: Sequence[Wrt], arguments: Sequence[Any]) -> Sequence[Any]:
        """One partial, or a chain of them. It takes any arguments."""
        if not PLAIN.issuperset(map(type, arguments)) and outermost(arguments):
            return self._evaluate_in_containers(wrts, arguments)
        definition = self._definition
        values = checked_values(definition, arguments)
        dtype = result_dtype(values, len(definition.inputs))
        working = working_dtype(dtype)
        try:
            if any(isinstance(argument, Tensor) for argument in arguments):
                operands = as_operands(arguments, values, working)
                arrays = [operand._data for operand in operands]
                columns = [[f[wrt](operands, arrays) for wrt in wrts] for f in self._families]
                narrow: Callable[..., Any] = Tensor.astype
            else:
                arrays = [cast(value, working) for value in values]
                columns = [family.evaluate(wrts, arrays) for family in self._families]
                narrow = cast
        except ValueError:
            check_shapes(definition, values)
            raise
        if working is not dtype:
            columns = [[narrow(result, dtype) for result in column] for column in columns]
        return list(zip(*columns, strict=True)) if definition.returns_tuple else columns[0]

    def _evaluate_in_containers(
        self, wrts: Sequence[Wrt], arguments: Sequence[Any]
    ) -> Sequence[Any]:
        width = len(self._definition.results)
        function = functools.partial(self._evaluate_flat, wrts)
        flat = Unwrapping(self.__name__, function, len(self.inputs), len(wrts) * width)(*arguments)
        if not self.returns_tuple:
            return flat
        return [flat[start : start + width] for start in range(0, len(flat), width)]

    def _evaluate_flat(self, wrts: Sequence[Wrt], *arguments: Any) -> tuple[Any, ...]:
        results = self._evaluate(wrts, arguments)
        return sum(results, ()) if self.returns_tuple else tuple(results)


class Derivative(Generic[P]):
    """What `derivative` and `derivatives` give: a function with the op's signature."""

    def __init__(self, op: Differentiable[P], wrts: Sequence[Wrt], returns_all: bool) -> None:
        self._op = op
        self._wrts = wrts
        self._returns_all = returns_all

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        results = self._op._evaluate(self._wrts, self._op._bind(*args, **kwargs))
        return tuple(results) if self._returns_all else results[0]

    @property
    def __signature__(self) -> inspect.Signature:
        signature = self._op.__signature__
        return signature.replace(return_annotation=tuple) if self._returns_all else signature

    def __repr__(self) -> str:
        names = ", ".join(self._op.inputs[i] for i in self._wrts[-1])
        kind = "derivatives up to" if self._returns_all else "derivative"
        return f"<{kind} ({names}) of {self._op!r}>"
