"""One call of a pass, below autograd and every transform."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .arrays import _is_for_onnx, _library
from .gpu import _shaped_in_triton, _triton_for, _triton_job
from .onnx import _ForOnnx
from .passes import _Pass
from .plan import _concrete_plan, _Kind, _kinds, _make_plan, _Plan
from .shaped import _ShapedPass
from .signature import _signature

_JOBS: dict[Any, Any] = {}  # what the compiled kernels did for a pass and a signature
_MOST_JOBS = 1024
_CPU = torch.device("cpu")


class _Call(NamedTuple):
    op: Any  # the `_Op` that it belongs to
    step: _Pass
    axes: tuple[int, ...]
    dtype: torch.dtype | None  # of the op's results, unless its arguments decide
    backend: str | None  # as the environment chose it when the op was called
    notes: list[Any] | None = None  # what the op's GPU kernel leaves for those of its gradients
    signature: tuple[Any, ...] | None = None  # of its operands, if that is known already

    def plan(self, kinds: Sequence[_Kind]) -> _Plan:
        return _make_plan(self.step.rule, self.axes, self.dtype, *kinds[: self.step.count])


def _device_of(operands: Sequence[Any]) -> torch.device:
    """A CPU tensor with no axes may stand beside tensors of another device."""
    devices = (x.device for x in operands if not isinstance(x, float) and not x.is_cpu)
    return next(devices, _CPU)


def _allocated(step: _Pass, plan: _Plan, operands: Sequence[Tensor]) -> list[Tensor]:
    """Fresh outputs, laid out as their operands are."""
    outputs = []
    for like in step.outputs:
        shape = plan.layout.shapes[like]
        if like < step.count:
            outputs.append(torch.empty_like(operands[like]))
            continue
        for operand in operands[: step.count]:
            if operand.ndim == len(shape) > 0 and operand.shape == shape:
                outputs.append(torch.empty_like(operand, dtype=plan.dtype))
                break
        else:
            device = _device_of(operands)
            outputs.append(operands[0].new_empty(shape, dtype=plan.dtype, device=device))
    return outputs


def _working(step: _Pass, plan: _Plan, operands: Sequence[Tensor]) -> list[Tensor]:
    device, labels = _device_of(operands), step.rule.labels
    return [
        x.to(device if x.ndim == 0 else x.device, torch.int64 if i in labels else plan.working)
        for i, x in enumerate(operands)
    ]


def _filled_in_torch(
    step: _Pass, plan: _Plan, operands: Sequence[Tensor], outputs: list[Tensor]
) -> list[Tensor]:
    values = step.in_torch(plan, _working(step, plan, operands))
    return [output.copy_(value) for output, value in zip(outputs, values, strict=True)]


def _kernels_for(call: _Call, operands: Sequence[Any]) -> Any:
    """The compiled kernels, if these tensors can use them."""
    for x in operands:
        if not isinstance(x, float) and (not x.is_cpu or x.layout != torch.strided):
            return None
    return _library(call.step.rule.name)


def _blank(output: Tensor, operands: Sequence[Any]) -> tuple[Any, ...]:
    """How to make another such output: quickest from an operand of its layout, if there is one."""
    tensors = ((i, x) for i, x in enumerate(operands) if isinstance(x, Tensor))
    layout = output.shape, output.stride(), output.dtype, output.device
    like = (i for i, x in tensors if (x.shape, x.stride(), x.dtype, x.device) == layout)
    return next(like, None), *layout


def _compute(call: _Call, operands: Sequence[Any], given: Sequence[Tensor] = ()) -> list[Tensor]:
    """On tensors with values, and Python floats. The outputs are fresh, unless they are `given`."""
    _, step, axes, dtype, backend, notes, signature = call
    signature = signature or _signature(operands)
    noted = None if notes is None else (notes[0],) if notes else ()
    key = step, axes, dtype, signature, backend, noted, given and _signature(given)
    rule, outputs = step.rule, [*given]
    if (known := _JOBS.get(key)) and (known[-1] or _library(rule.name)):
        job, blanks, checked, is_triton = known
        for i in checked:
            rule.check_domain(rule.variables[i], operands[i].item())
        for like, shape, strides, dtype, device in () if given else blanks:
            outputs.append(
                torch.empty_strided(shape, strides, dtype=dtype, device=device)
                if like is None
                else torch.empty_like(operands[like])
            )
        job(operands, outputs, notes) if is_triton else job([*operands, *outputs])
        return outputs
    return _planned(call, operands, outputs, signature and key)


def _planned(call: _Call, operands: Sequence[Any], outputs: list[Tensor], key: Any) -> list[Tensor]:
    """The first call of a kind. With a `key`, its job is kept for the next."""
    step, rule, notes = call.step, call.step.rule, call.notes
    triton = _triton_for(call, operands)
    kernels = not triton and _kernels_for(call, operands)
    plan = _concrete_plan(rule, call.axes, call.dtype, *_kinds(operands[: step.count]))
    tensors, checked = list(operands), []
    for i, x in enumerate(operands):
        if isinstance(x, float):
            tensors[i] = torch.scalar_tensor(x, dtype=torch.float64).to(plan.working)
        elif x.ndim == 0 and i < step.count and rule.variables[i] in rule.domains and x.is_cpu:
            rule.check_domain(rule.variables[i], x.item())
            checked.append(i)
    outputs = outputs or _allocated(step, plan, tensors)

    def remember(job: Any) -> None:
        if len(_JOBS) >= _MOST_JOBS:
            _JOBS.clear()
        if key:
            _JOBS[key] = job, [_blank(x, operands) for x in outputs], checked, bool(triton)

    if triton and isinstance(step, _ShapedPass):
        if _shaped_in_triton(triton, step, plan, tensors, outputs):
            return outputs
    elif job := triton and _triton_job(triton, call, plan, tensors, outputs):
        if job.is_lasting:
            remember(job)
        job(tensors, outputs, notes)
        return outputs
    if job := kernels and step.natively(kernels, plan, tensors, outputs):
        if callable(job):
            remember(job)
            job([*tensors, *outputs])
        return outputs
    for i, x in enumerate(operands):
        if isinstance(x, float):  # a copy to a GPU would wait for it
            tensors[i] = torch.full_like(tensors[i], tensors[i].item(), device=_device_of(operands))
    return _filled_in_torch(step, plan, tensors, outputs)


def _fake(call: _Call, operands: Sequence[Tensor]) -> list[Tensor]:
    return _allocated(call.step, call.plan(_kinds(operands)), operands)


def _after_head(operands: Sequence[Tensor]) -> list[Tensor]:
    """Unchanged, but a compiler cannot move a gradient's steps into the forward pass. It would
    save their masks there, which Inductor stores one element at a time."""
    either = operands[-1][(slice(1),) * operands[-1].ndim].any()
    return [x if x.device != either.device else torch.where(either, x, x) for x in operands]


def _decomposed(call: _Call, operands: Sequence[Tensor]) -> list[Tensor]:
    """In torch's own ops, for a tracer to record. They must not be differentiated."""
    plan = call.plan(_kinds(operands))
    step, outputs = call.step, _allocated(call.step, plan, operands)
    if not _is_for_onnx():
        waits = step.parent and not call.axes  # a row's reductions are worth saving
        return _filled_in_torch(step, plan, _after_head(operands) if waits else operands, outputs)
    # A param is a constant too, and so needs an axis.
    operands = [x if x.ndim or i in step.rule.labels else x[None] for i, x in enumerate(operands)]
    plan = call._replace(dtype=plan.dtype).plan(_kinds(operands))
    with _ForOnnx():
        values = step.in_torch(plan, _working(step, plan, operands))
    return [out.copy_(value.reshape(out.shape)) for out, value in zip(outputs, values, strict=True)]
