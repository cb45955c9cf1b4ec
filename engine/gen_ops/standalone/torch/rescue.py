"""The slow path of a form that runs in torch's own ops."""

from __future__ import annotations

import torch
from torch import Tensor

from .arrays import _REGISTRY, _runs_without_python
from .maths import _MATHS, _may_be_compiled


class _Rescue:
    """`value`, but `form` in scaled arithmetic wherever it is `unsafe`."""

    def define(self, build: str) -> None:
        """An operator that may look at values, which the rest of a compiled graph cannot."""
        if not hasattr(torch.ops.gen_ops, name := f"rescue_{build}"):
            schema = "(Tensor(a!) value, str form, Tensor[] variables) -> ()"
            _REGISTRY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
            _REGISTRY.impl(name, self._in_place, "CPU")
            _REGISTRY.impl(name, lambda *_: None, "Meta")
        self._operator = getattr(torch.ops.gen_ops, name).default

    @staticmethod
    def _in_place(value: Tensor, form: str, variables: list[Tensor]) -> None:
        if not value.sum() < torch.inf:
            value.copy_(_MATHS.rescued(value == torch.inf, value, form, *variables))

    def __call__(self, unsafe: Tensor, value: Tensor, form: str, *variables: Tensor) -> Tensor:
        is_captured = unsafe.is_cuda and torch.cuda.is_current_stream_capturing()
        if not (is_captured or unsafe.is_meta or _may_be_compiled(unsafe)):
            value = _MATHS.rescued(unsafe, value, form, *variables)
        elif unsafe.is_cpu and not _runs_without_python():
            # Infinity marks the places, since Inductor stores a mask one element at a time. NaN
            # would not do: outside the domain, the slow path may have a number in place of one.
            value = torch.where(torch.broadcast_tensors(unsafe, *variables)[0], torch.inf, value)
            self._operator(value, form, variables)
        else:  # a GPU would have to wait for the host, so the graph holds both paths
            value = torch.where(unsafe, _MATHS.scaled(value, form, *variables), value)
        return value


_rescued = _Rescue()
