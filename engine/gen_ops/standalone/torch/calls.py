"""From the arguments of an op's public function to its operator. Dynamo traces this."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..layout import _axes_of, _Axis
from ..rule import _RULES, _Function, _Rule
from ..shaped import _ShapedRule
from .arrays import _backend, _is_for_onnx
from .autograd import _recorded
from .chunks import _joined
from .compute import _Call, _compute, _device_of
from .onnx import _ForOnnx
from .operators import _as_tensors, _Op
from .plan import _concrete_plan, _kinds, _result_dtype
from .rescue import _rescued
from .signature import _plain_signature

_OPS: dict[str, _Op] = {}
_Public = TypeVar("_Public", bound=_Function)


def _registered(build: str) -> Callable[[_Public], _Public]:
    """A decorator for each op's function. `build` differs for each text of the file."""
    _rescued.define(build)
    _joined.define(build, _OPS)

    def register(function: _Public) -> _Public:
        op = _OPS[function.__name__] = _Op(_RULES[function.__name__], build)
        function.__dict__["operator"] = op.operator
        return function

    return register


def _operand(rule: _Rule, position: int, argument: Any) -> Any:
    """A tensor or a Python number, once checked."""
    name = rule.variables[position]
    if position in rule.labels:
        return torch.as_tensor(argument)
    if type(argument) is float or isinstance(argument, numbers.Real):
        argument = float(argument)
        if name in rule.domains:
            rule.check_domain(name, argument)
    elif not isinstance(argument, torch.SymFloat | torch.SymInt):
        kind = type(argument).__name__
        raise TypeError(f"{rule.name}: {name} is {kind}, not a real tensor or number")
    return argument


def _results(rule: _Rule, axes: tuple[int, ...], arguments: Sequence[Any]) -> tuple[Tensor, ...]:
    op = _OPS[rule.name]
    operands = [*arguments]
    for i, x in enumerate(arguments):
        if not isinstance(x, Tensor) and not isinstance(x, torch.fx.Proxy):
            operands[i] = _operand(rule, i, x)
    for i in rule.labels:
        if operands[i] is not arguments[i]:
            operands[i] = operands[i].to(_device_of([x for x in operands if isinstance(x, Tensor)]))
    if signature := _plain_signature(operands):
        dtype = None
        if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(
            _device_of(operands).type
        ):
            dtype = _concrete_plan(rule, axes, None, *_kinds(operands)).under_autocast
        call = _Call(op, op.value, axes, dtype, _backend(), [], signature)
        return tuple(_recorded(_compute, call, operands))

    options: dict[str, Any] = {}
    were_numbers = [i for i, x in enumerate(operands) if not isinstance(x, Tensor | torch.fx.Proxy)]
    if were_numbers and were_numbers[0] < len(rule.inputs):
        options["weak"] = were_numbers
    tensors = _as_tensors(operands)
    if torch.compiler.is_dynamo_compiling():
        options["build"] = op.build
    elif _is_for_onnx() and torch._C._is_tracing() and not axes:
        return _for_the_old_exporter(rule, _result_dtype(rule, _kinds(operands)), tensors)
    else:
        op.meet_dtensor()
    results = op.operator(*tensors, *[list(axes)] * len(axes[:1]), **options)
    return tuple(results[i] for i in range(len(rule.results))) if rule.results[1:] else (results,)


def _for_the_old_exporter(rule: _Rule, dtype: Any, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """`torch.onnx.export(dynamo=False)` has no later stage at which to open an operator."""
    variables = [x.to(torch.promote_types(dtype, torch.float32)) for x in tensors]
    with _ForOnnx():
        if isinstance(rule, _ShapedRule):
            return tuple(x.to(dtype) for x in rule.run(0, variables))
        values = [rule.partial(index, (), variables) for index in range(len(rule.results))]
    return tuple(torch.broadcast_tensors(value, *variables)[0].to(dtype) for value in values)


def _apply_all(rule: _Rule, *arguments: Any) -> tuple[Any, ...]:
    return _results(rule, (), arguments)


def _apply(rule: _Rule, *arguments: Any) -> Tensor:
    return _results(rule, (), arguments)[0]


def _apply_shaped(rule: _Rule, *arguments: Any) -> Any:
    results = _results(rule, (), arguments)
    return results if rule.returns_tuple else results[0]


def _apply_rows(rule: _Rule, axis: _Axis, dim: _Axis | None, *arguments: Any) -> tuple[Tensor, ...]:
    if dim is not None and axis != -1:
        raise TypeError(f"{rule.name}: `dim` is another name for `axis`, so give only one")
    return _results(rule, _axes_of(rule.name, axis if dim is None else dim), arguments)
