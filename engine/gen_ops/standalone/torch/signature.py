"""What a call's operands have in common with those of any call that can go the same way."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def _keys(*names: str) -> int:
    sets = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in names)
    return functools.reduce(int.__or__, (keys.raw_repr() for keys in sets))


# The dispatcher's keys for numbers in memory, with no tracer, mode or transform at work.
_PLAIN_KEYS = _keys("CPU", "AutogradCPU", "AutocastCPU", "ADInplaceOrView", "BackendSelect")
_PLAIN_KEYS |= _keys("CUDA", "AutogradCUDA", "AutocastCUDA")
_OTHER_KEYS = ~_PLAIN_KEYS
_keys_of, _keys_at_work = torch._C._dispatch_keys, torch._C._dispatch_tls_local_include_set


def _signature(operands: Sequence[Any], keys: int = 0) -> tuple[Any, ...] | None:
    """Their layouts and kinds of device, if all are floats or ordinary tensors."""
    found: tuple[Any, ...] = ()
    for x in operands:
        if isinstance(x, Tensor):
            if (keys | (own := _keys_of(x).raw_repr())) & _OTHER_KEYS:
                return None
            found += x.shape, x.stride(), x.dtype, own, x.get_device()
        elif isinstance(x, float) and not keys & _OTHER_KEYS:
            found += (None,)
        else:
            return None
    return found


def _plain_signature(operands: Sequence[Any]) -> tuple[Any, ...] | None:
    """None unless nothing would notice that a call has skipped the dispatcher, which is slow."""
    if torch.compiler.is_dynamo_compiling() or torch.overrides.has_torch_function(operands):
        return None
    return _signature(operands, _keys_at_work().raw_repr())
