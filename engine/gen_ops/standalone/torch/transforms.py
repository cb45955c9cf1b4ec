"""The rules of every op under `vmap`, autocast, the compilers and DTensor."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .arrays import _is_for_onnx, _runs_without_python
from .compute import _Call, _kernels_for
from .gpu import _triton_for
from .plan import _kinds

_LEGACY_LEVELS = range(8, 0, -1)


def _mapped(
    call: _Call, operands: Sequence[Tensor], dims: Sequence[Any], size: int
) -> list[Tensor]:
    """The outputs with the mapped axis in front."""
    step, count = call.step, call.step.count
    batched = [
        x.expand(size, *x.shape) if dim is None else x.movedim(dim, 0)
        for x, dim in zip(operands, dims, strict=True)
    ]
    plan = call.plan([(x.shape[1:], x.dtype) for x in batched])
    layout = plan.layout
    for i in range(count):
        if dims[i] is None and operands[i].ndim == 0 and i >= len(step.rule.inputs):
            batched[i] = operands[i]  # a single number, as it is checked against its domain
        else:
            kept = layout.others if layout.dropped[i] else range(len(layout.padded[i]))
            batched[i] = batched[i].reshape(size, *(layout.padded[i][axis] for axis in kept))
    call = call._replace(axes=tuple(axis + 1 for axis in layout.axes), dtype=plan.dtype)
    if heads := step.operands[count:]:
        shapes = call.plan(_kinds(batched)).layout.shapes
        batched[count:] = [
            x.reshape(shapes[k]) for k, x in zip(heads, batched[count:], strict=True)
        ]
    results = zip(step.outputs, call.op.dispatch(call, batched), strict=True)
    return [result.reshape(size, *layout.shapes[like]) for like, result in results]


def _mapped_the_old_way(call: _Call, operands: Sequence[Tensor]) -> list[Tensor]:
    """Under the vmap of `is_grads_batched` and `vectorize=True`, which tells a rule nothing."""
    for level in _LEGACY_LEVELS:
        # A tensor that is not mapped at this level comes back with an axis of the length given.
        bare = [torch._remove_batch_dim(x, level, 0, 0) for x in operands]
        if size := max(x.shape[0] for x in bare):
            dims = [0 if x.shape[0] else None for x in bare]
            chosen = [x if x.shape[0] else y for x, y in zip(bare, operands, strict=True)]
            return [torch._add_batch_dim(r, 0, level) for r in _mapped(call, chosen, dims, size)]
    raise NotImplementedError(f"{call.step.rule.name}: use torch.func.vmap for this batch")


def _autocast(call: _Call, operands: Sequence[Tensor], key: Any) -> Any:
    """The kernels read 16 bits as they are, so only the result's dtype changes."""
    dtype = call.plan(_kinds(operands)).under_autocast
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
        return call.op.dispatch(call._replace(dtype=dtype), operands)


def _is_compiled() -> bool:
    """Whether autograd has had its turn at the graph being recorded. An export's is yet to come."""
    config = importlib.import_module("torch._functorch.config")
    return _is_for_onnx() or bool(config.decompose_custom_triton_ops)


def _is_better_decomposed(call: _Call, operands: Sequence[Tensor]) -> bool:
    if _runs_without_python():
        return True
    return not _triton_for(call, operands) and (call.step.fuses or not _kernels_for(call, operands))


def _sharded(call: _Call, operands: Sequence[Any]) -> list[Tensor]:
    """On DTensors. Any axis but the row's stays split, and a gradient summed over it is partial."""
    dt: Any = sys.modules["torch.distributed.tensor"]
    step, plan = call.step, call.plan(_kinds(operands))
    layout, mesh = plan.layout, next(x.device_mesh for x in operands if isinstance(x, dt.DTensor))
    places = list(map(layout.places_of, range(len(layout.shapes))))
    split: dict[int, int] = {}  # for an axis of the mesh, the axis of the whole that it splits
    for like, x in zip(step.operands, operands, strict=True):
        if not isinstance(x, dt.DTensor) and x.ndim and like not in step.rule.labels:
            raise TypeError(
                f"{step.rule.name}: beside a DTensor, only a label may be a plain tensor"
            )
        if getattr(x, "device_mesh", mesh) != mesh:
            raise ValueError(f"{step.rule.name}: the DTensors are on different meshes")
        for i, placement in enumerate(getattr(x, "placements", ())):
            is_split = type(placement) is dt.Shard and x.shape[placement.dim] != 1
            if is_split and places[like][placement.dim] not in layout.axes:
                split.setdefault(i, places[like][placement.dim])

    def placements(like: int, lacking: Any) -> list[Any]:
        found = [dt.Replicate()] * mesh.ndim
        for i, axis in split.items():
            has_it = layout.padded[like][axis] != 1
            found[i] = dt.Shard(places[like].index(axis)) if has_it else lacking
        return found

    def local(like: int, x: Any) -> Any:
        if not isinstance(x, dt.DTensor):
            x = dt.DTensor.from_local(x, mesh, run_check=False) if x.ndim else x
        return (
            x.detach().redistribute(mesh, placements(like, dt.Replicate())).to_local()
            if isinstance(x, dt.DTensor)
            else x
        )

    def whole(like: int, part: Tensor) -> Any:
        shape = torch.Size(layout.shapes[like])
        where = {"shape": shape, "stride": torch._prims_common.make_contiguous_strides_for(shape)}
        x = dt.DTensor.from_local(part.contiguous(), mesh, placements(like, dt.Partial()), **where)
        is_plain = like < step.count and not isinstance(operands[like], dt.DTensor)
        return x.full_tensor() if is_plain else x

    with torch.no_grad():
        parts = list(map(local, step.operands, operands))
        results = call.op.dispatch(call._replace(dtype=plan.dtype), parts)
        return list(map(whole, step.outputs, results))
