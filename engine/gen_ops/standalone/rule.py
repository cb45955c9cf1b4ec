"""What a standalone file knows about one op."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

_Wrt = tuple[int, ...]  # positions of inputs, in the order of differentiation
_Function = Callable[..., Any]
_RULES: dict[str, _Rule] = {}
_SPELLINGS: dict[str, _Function] = {}  # of each primitive, which the file fills in


def _is_float32(x: Any) -> Any:
    return x.dtype.itemsize == 4


def _pick(like: Any, float32: float, float64: float) -> float:
    """A constant that depends on the dtype. A comment gives it as `float32|float64`."""
    return float32 if _is_float32(like) else float64


def _kernel_name(index: int, name: _Wrt | str) -> str:
    if not isinstance(name, str):
        name = "d" + "_".join(map(str, name)) if name else "value"
    return f"r{index}_{name}" if index else name


class _Arrays(NamedTuple):
    """What differs between array libraries."""

    xp: Any  # the module, for functions that have NumPy's names
    widen: _Function  # an array in the widest float that its device has
    constant: _Function  # from `(like, number)`, an array with no axes in the dtype of `like`
    astype: _Function  # from `(array, dtype)`
    places: _Function  # from `(like, length)`, the index of each place in a row
    row_sum: _Function
    row_max: _Function
    spelling: _Function = _SPELLINGS.get  # from a primitive's name, its function


class _Interval:
    def __init__(self, opening: str, low: float, high: float, closing: str) -> None:
        self.opening, self.low, self.high, self.closing = opening, low, high, closing

    def __contains__(self, value: Any) -> Any:
        above = value >= self.low if self.opening == "[" else value > self.low
        return above and (value <= self.high if self.closing == "]" else value < self.high)

    def __repr__(self) -> str:
        return f"{self.opening}{self.low:g}, {self.high:g}{self.closing}"


class _Result(NamedTuple):
    formula: str  # its steps in turn: `$variable`, `#number` or `op:operands`
    kernels: dict[_Wrt, _Function]
    commutes: bool  # if so, `kernels` has only sorted keys


class _Rule:
    """One op: the names of its variables, and a kernel for each of its partial derivatives."""

    def __init__(
        self,
        name: str,
        arrays: _Arrays,
        inputs: Sequence[str],
        data: Sequence[str] = (),
        params: Sequence[str] = (),
        domains: dict[str, Container[float]] | None = None,
        returns_tuple: bool = False,
        autocast: str = "",
    ) -> None:
        self.name, self.arrays, self.returns_tuple = name, arrays, returns_tuple
        self.inputs, self.variables = inputs, [*inputs, *data, *params]
        self.first_param = len(inputs) + len(data)
        self.domains, self.autocast = domains or {}, autocast
        self.labels: Sequence[int] = ()
        self.results: list[_Result] = []
        _RULES[name] = self

    def add_result(self, formula: str, kernels: Any = None, commutes: bool = True) -> None:
        self.results.append(_Result(formula, kernels or {}, commutes))

    def canonical(self, index: int, wrt: _Wrt) -> _Wrt:
        return tuple(sorted(wrt)) if self.results[index].commutes else wrt

    def partial(self, index: int, wrt: _Wrt, variables: Sequence[Any]) -> Any:
        """A derivative of result `index`. The caller broadcasts it, and rounds it to the dtype."""
        result, wrt = self.results[index], self.canonical(index, wrt)
        if wrt in result.kernels:
            return result.kernels[wrt](*variables)
        # Past the op's order its plain formula is differentiated, in float64 for the spare digits.
        # The kernels never are: their clamps and patches would give silent zeros.
        wide = dict(zip(self.variables, map(self.arrays.widen, variables), strict=True))
        names = tuple(self.variables[i] for i in wrt)
        constant = functools.partial(self.arrays.constant, wide[names[0]])
        return _engine()[0](result.formula, names)(wide.get, constant, self.arrays.spelling)[0]

    def check_domain(self, name: str, value: float) -> None:
        if value not in self.domains[name]:
            raise ValueError(f"{self.name}: {name} = {value} is outside {self.domains[name]}")

    def not_integers(self, position: int, dtype: object) -> TypeError:
        name = f"{self.name}: {self.variables[position]}"
        return TypeError(f"{name} indexes a row, so it must hold integers, not {dtype}")

    def no_gradient(self, position: int) -> TypeError:
        return TypeError(
            f"{self.name}: {self.variables[position]} is being differentiated, but has no "
            "gradient: declare it under `inputs`, or detach it"
        )


def _dataclass(kind: Any = None, **options: Any) -> Any:
    # `dataclass` looks for a class's module in `sys.modules`, where this file need not be.
    if kind is None:
        return functools.partial(_dataclass, **options)
    kind.__module__ = "builtins"
    return dataclasses.dataclass(kind, **options)


@functools.cache
def _engine() -> tuple[_Function, Any, _Function, Any]:
    """The engine's evaluators: of plain partials, of rows, of slow paths and of shapes."""
    from ..symbolic.plain import stored_partial
    from ..symbolic.scaled import stored_slow_path
    from .entries import EntryGraphs
    from .graphs import RowGraphs

    return (
        functools.cache(stored_partial),
        RowGraphs,
        functools.cache(stored_slow_path),
        EntryGraphs,
    )
