"""An op as two operators of `torch.library`: itself, and all of its derivatives."""

from __future__ import annotations

import functools
import hashlib
import re
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode

from ..rows import _RowRule
from ..rule import _Function, _Rule
from ..shaped import _ShapedRule
from .arrays import _REGISTRY, _backend, _is_for_onnx, _widest
from .autograd import _at_autograd
from .chunks import _chunks_in, _joined
from .compute import _Call, _compute, _decomposed, _device_of, _fake
from .passes import _Partials, _Pass
from .plan import _kinds, _result_dtype
from .rows import _RowPass
from .shaped import _ShapedPass
from .transforms import (
    _autocast,
    _is_better_decomposed,
    _is_compiled,
    _mapped,
    _mapped_the_old_way,
    _sharded,
)

_AUTOCAST_KEYS = ("AutocastCPU", "AutocastCUDA", "AutocastMPS", "AutocastXPU")


def _as_tensors(operands: Sequence[Any]) -> list[Any]:
    device = _device_of([x for x in operands if isinstance(x, Tensor)])
    where: dict[str, Any] = {"dtype": _widest(device), "device": device}

    def tensor(number: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or not isinstance(number, float):
            # In a product, a number that changes stays an input of the compiled graph.
            return torch.ones((), **where) * number
        if _is_for_onnx() and not torch._C._is_tracing():
            return torch.tensor(number, **where)  # which keeps all its digits
        return torch.full((), number, **where)

    return [x if isinstance(x, Tensor | torch.fx.Proxy) else tensor(x) for x in operands]


def _unique_name(rule: _Rule) -> str:
    """The same in every process, so that a saved graph finds its op, and never another formula."""
    roles = rule.variables, len(rule.inputs), rule.first_param, rule.domains, rule.autocast
    shapes = getattr(rule, "cores", ())
    digest = hashlib.sha256(ascii((roles, [r.formula for r in rule.results], *shapes)).encode())
    name = f"{re.sub('[^A-Za-z0-9]', '_', rule.name).lstrip('_0123456789') or 'op'}_"
    name += digest.hexdigest()[:8]
    while hasattr(torch.ops.gen_ops, name):  # the same op in another package, or a reload
        name += "_"
    return name


class _Op:
    def __init__(self, rule: _Rule, build: str) -> None:
        self.rule, self.has_rows = rule, isinstance(rule, _RowRule)
        self.build = build  # in a compiled graph, so that PyTorch's cache misses for a new file
        kind = _ShapedPass if isinstance(rule, _ShapedRule) else _Partials
        self.value: _Pass = (_RowPass if self.has_rows else kind)(rule)
        self._knows_dtensor = False
        name = _unique_name(rule)
        tensors = "".join(f"Tensor x{i}, " for i in range(len(rule.variables)))
        axis, results = "int[] axis, " * self.has_rows, ", ".join(["Tensor"] * len(rule.results))
        options = "*, ScalarType? dtype=None"
        own = "int[] weak=[], str build=''"  # the first lists tensors that were Python numbers
        self.operator = self._define(name, f"({tensors}{axis}{options}, {own}) -> ({results})")
        self.derivative = self._define(
            f"{name}_derivative", f"(Tensor[] operands, str path, {axis}{options}) -> Tensor[]"
        )
        for key in _AUTOCAST_KEYS:
            at_key = functools.partial(_autocast, key=getattr(torch._C.DispatchKey, key))
            _REGISTRY.impl(name, self._kernel(self.operator, at_key), key)

    def dispatch(self, call: _Call, operands: Sequence[Any], keys: Any = None) -> Sequence[Tensor]:
        self.meet_dtensor()
        is_value, operands = call.step is self.value, _as_tensors(operands)
        overload = self.operator if is_value else self.derivative
        args = operands if is_value else [operands, call.step.path]
        args += [list(call.axes)] * self.has_rows
        run = overload if keys is None else functools.partial(overload.redispatch, keys)
        results: Tensor | Sequence[Tensor] = run(*args, dtype=call.dtype)
        return [results] if isinstance(results, Tensor) else results

    def meet_dtensor(self) -> None:
        """Importing DTensor is slow, so its rule waits until something else has."""
        if not self._knows_dtensor and (module := sys.modules.get("torch.distributed.tensor")):
            self._knows_dtensor = True
            for overload in (self.operator, self.derivative):
                rule = functools.partial(_of_subclass, self._kernel(overload, _sharded))
                torch.library.register_torch_dispatch(overload, module.DTensor, rule, lib=_REGISTRY)

    def _unpacked(self, overload: Any, args: Any, dtype: Any) -> tuple[_Call, Sequence[Any]]:
        axes = tuple(args[-1]) if self.has_rows else ()
        if overload is self.operator:
            return _Call(self, self.value, axes, dtype, _backend()), args[: self.value.count]
        return _Call(self, self.value.at(args[1]), axes, dtype, _backend()), args[0]

    def _kernel(self, overload: Any, function: _Function) -> _Function:
        """`function` of a call and its operands, with the signature of the operator."""

        def kernel(
            *args: Any, dtype: Any = None, weak: Any = (), build: str = "", **more: Any
        ) -> Any:
            if weak and dtype is None:  # they have no say in it
                variables = enumerate(args[: self.value.count])
                kinds = _kinds([0.0 if i in weak else x for i, x in variables])
                dtype = _result_dtype(self.rule, kinds)
            results = function(*self._unpacked(overload, args, dtype), **more)
            if overload is not self.operator:
                return list(results)
            return tuple(results) if len(results) > 1 else results[0]

        return kernel

    def _define(self, name: str, schema: str) -> Any:
        _REGISTRY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
        overload = getattr(torch.ops.gen_ops, name).default
        kernel = functools.partial(self._kernel, overload)
        recorded, mapped, decomposed = kernel(_at_autograd), kernel(_mapped), kernel(_decomposed)

        def with_autograd(keys: Any, *args: Any, **options: Any) -> Any:
            return recorded(*args, **options, keys=keys)

        def under_vmap(info: Any, in_dims: Any, *args: Any, **options: Any) -> Any:
            dims = in_dims[: self.value.count] if overload is self.operator else in_dims[0]
            return mapped(*args, **options, dims=dims, size=info.batch_size), 0

        def functional(mode: Any, _: Any, types: Any, args: Any, options: Any) -> Any:
            call, operands = self._unpacked(overload, args, options.get("dtype"))
            if all(kind in (Tensor, FunctionalTensor) for kind in types) and _is_compiled():
                with mode:
                    if _is_better_decomposed(call, operands):
                        return decomposed(*args, **options)
                    if chunks := _chunks_in(call, operands):
                        return _joined(call, operands, *chunks)
            return mode.__torch_dispatch__(overload, types, args, options)

        _REGISTRY.impl(name, kernel(_compute), "CompositeExplicitAutograd")
        _REGISTRY.impl(name, with_autograd, "Autograd", with_keyset=True)
        _REGISTRY.impl(name, kernel(_mapped_the_old_way), "Batched")
        torch.library.register_fake(overload, kernel(_fake), lib=_REGISTRY)
        torch.library.register_vmap(overload, under_vmap, lib=_REGISTRY)
        torch.library.register_torch_dispatch(
            overload, FunctionalTensorMode, functional, lib=_REGISTRY
        )
        return overload


def _of_subclass(
    kernel: _Function, _: Any, overload: Any, types: Any, args: Any, options: Any
) -> Any:
    return kernel(*args, **options)
