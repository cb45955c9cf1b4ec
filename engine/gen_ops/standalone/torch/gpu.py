"""A pass as Triton kernels, where the file lies in its package and gen-ops and Triton are there."""

from __future__ import annotations

import functools
import importlib
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..compiled import _FILES
from ..rule import _kernel_name, _Wrt
from .plan import _Plan
from .rows import _RowPass
from .shaped import _ShapedPass


@functools.cache
def _triton_kernels(name: str, is_asked_for: bool) -> Any:
    try:
        if not _FILES or "triton.toml" not in _FILES:
            raise ImportError('it needs its package, with "triton" among the targets')
        texts = map(_FILES.contents, ("triton.toml", "c/gen-ops-math.h"))
        return importlib.import_module("gen_ops.gpu").Kernels(name, *texts)
    except (ImportError, AttributeError) as reason:  # the second is from a Triton that is too old
        if is_asked_for or isinstance(reason, AttributeError):
            warnings.warn(f"{__name__} runs without Triton kernels: {reason}", stacklevel=1)
        return None


def _triton_for(call: Any, operands: Sequence[Any]) -> Any:
    """The op's kernels, if these tensors and numbers are to use them."""
    name, backend = call.step.rule.name, call.backend
    for x in operands if backend != "numpy" else ():
        if not isinstance(x, float) and (x.is_cuda or (backend == "triton" and not x.is_mps)):
            is_dense = all(isinstance(x, float) or x.layout == torch.strided for x in operands)
            return _triton_kernels(name, backend == "triton") if is_dense else None
    return None


@functools.cache
def _triton_sums(step: Any) -> Any:
    def partial(index: int, wrt: _Wrt) -> Any:
        result = step.rule.results[index]
        plain = result.formula, tuple(step.rule.variables), wrt
        return _kernel_name(index, wrt) if wrt in result.kernels else plain

    return tuple(tuple((partial(i, wrt), by) for i, wrt, by in terms) for terms in step.sums)


def _shaped_in_triton(
    kernels: Any, step: _ShapedPass, plan: _Plan, operands: Sequence[Tensor], outputs: list[Tensor]
) -> bool:
    """As a row's kernel with no axis, whose arrays are the entries."""
    batch = plan.layout.whole

    def entries(arrays: Sequence[Any], cores: Sequence[tuple[int, ...]]) -> list[Any]:
        return [
            x if x is None else x[(*[None] * (len(batch) + len(core) - x.ndim), ..., *place)]
            for x, core in zip(arrays, cores, strict=True)
            for place in itertools.product(*map(range, core))
        ]

    def launch(stage: Any, order: int, taken: Sequence[Any], targets: Sequence[Any]) -> bool:
        if not kernels.has(name := _stage_name(order)):
            return False
        read, written = entries(taken, stage.cores), entries(targets, stage.output_cores)
        count = itertools.count()
        places = tuple(None if x is None else next(count) for x in read)
        wanted = tuple(i for i, y in enumerate(written) if y is not None)
        read, written = [x for x in read if x is not None], [written[i] for i in wanted]
        work = name, places, wanted, (False,) * len(wanted), (False,) * len(read + written)
        if job := kernels.rows(work, (), None, read, written, plan.working, batch):
            job(read, written, None)
        return bool(job)

    return 0 not in batch and step.filled(launch, plan, operands, outputs)


def _stage_name(order: int) -> str:
    return f"backward{order}" if order else "value"


def _triton_job(
    kernels: Any, call: Any, plan: _Plan, operands: Sequence[Tensor], outputs: list[Tensor]
) -> Any:
    """None if there is no kernel for this derivative, or nothing to compute."""
    if 0 in plan.layout.whole:
        return None
    step, rule, layout = call.step, call.step.rule, plan.layout
    likes = *step.operands, *step.outputs
    views = [x.view(layout.padded[k]) for k, x in zip(likes, [*operands, *outputs], strict=True)]
    arrays = views[: len(operands)], views[len(operands) :], plan.working, layout.whole
    if not isinstance(step, _RowPass):
        return kernels.elementwise(_triton_sums(step), *arrays)
    if not (stage := step.stage):
        return None
    if all(x.is_cpu for x in operands):  # on a GPU the kernel asserts it
        rule.check_labels(lambda i: layout.line_up(torch, i, operands[i]), layout.shape[-1])
    places = tuple(map(stage.outputs.index, range(len(outputs))))
    work = (
        _stage_name(stage.order),
        tuple(stage.operands),
        places,
        tuple(stage.reduced[i] for i in places),
        tuple(layout.dropped[like] and not rule.per_row[like] for like in likes),
    )
    return kernels.rows(work, layout.axes, call.notes, *arrays)
