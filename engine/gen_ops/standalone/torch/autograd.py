"""The one rule of every op and order, in both modes: the derivative of a pass is another pass."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..rule import _Function
from .compute import _Call, _compute
from .signature import _plain_signature, _signature


class _Node(torch.autograd.function._SingleLevelFunction):
    """It saves only its operands. Like a built-in op's rule, it serves one level of `torch.func`
    at a time, which an `autograd.Function` would not."""

    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)

    @staticmethod
    def forward(ctx: Any, run: _Function, call: _Call, *operands: Any) -> tuple[Tensor, ...]:
        tensors, numbers = [*operands], {}
        for i, x in enumerate(operands):  # here and below, a comprehension would cost a call
            if isinstance(x, float):
                tensors[i], numbers[i] = None, x
        ctx.call, ctx.numbers = call, numbers
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)  # a zero for a missing gradient would be wasted work
        return tuple(run(call, operands))

    @staticmethod
    def backward(ctx: Any, *y_grads: Any) -> tuple[Tensor | None, ...]:
        operands, given, needed = _saved(ctx), [], ctx.needs_input_grad
        for i, y_grad in enumerate(y_grads):
            if y_grad is not None:
                operands.append(y_grad)
                given.append(i)
        grads: list[Tensor | None] = [None] * len(needed)
        if given and (wanted := _wanted(needed)):
            for i, grad in enumerate(_derived(ctx.call, tuple(given), wanted, operands)):
                grads[2 + wanted[i]] = grad
        return tuple(grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        given = tuple(i for i, tangent in enumerate(tangents[2:]) if tangent is not None)
        _refuse_data(ctx.call, given)
        # PyTorch turns forward mode off in here, which would make jacfwd(jacfwd(f)) a silent 0.
        with forward_ad._set_fwd_grad_enabled(True):
            # The level is spelt out because a compiled graph does not keep the default up to date.
            primals = [
                x if isinstance(x, float) else forward_ad.unpack_dual(x, level=0).primal
                for x in _saved(ctx)
            ]
            operands = [*primals, *(tangents[2 + i] for i in given)]
            return tuple(_derived(ctx.call, given, (), operands))


def _saved(ctx: Any) -> list[Any]:
    operands = [*ctx.saved_tensors]
    for i, number in ctx.numbers.items():
        operands[i] = number
    return operands


@functools.cache
def _wanted(needs_input_grad: tuple[bool, ...]) -> tuple[int, ...]:
    return tuple(i for i, needed in enumerate(needs_input_grad[2:]) if needed)


def _derived(call: _Call, given: Any, wanted: Any, operands: Sequence[Any]) -> Sequence[Tensor]:
    op, step, axes, dtype, backend, notes, _ = call
    signature = _plain_signature(operands)
    call = _Call(op, step.after(given, wanted), axes, dtype, backend, notes, signature)
    return _recorded(_compute, call, operands) if signature else op.dispatch(call, operands)


def _refuse_data(call: _Call, moving: Sequence[int]) -> None:
    for position in moving:
        if position in call.step.fixed:
            raise call.step.rule.no_gradient(position)


@functools.cache
def _node_for(name: str) -> _Function:
    """Named after the op."""
    node: Any = type(name, (_Node,), {})
    node._backward_cls.apply = _Node.backward  # PyTorch's own looks this up on every call
    apply: _Function = node.apply
    return apply


def _recorded(run: _Function, call: _Call, operands: Sequence[Any]) -> Sequence[Tensor]:
    step = call.step
    rule = step.rule
    if torch.is_grad_enabled():
        for i in step.fixed:
            if getattr(operands[i], "requires_grad", False):
                raise rule.no_gradient(i)
    elif run is _compute and forward_ad._current_level < 0:  # neither mode is recording
        return _compute(call, operands)
    results: Sequence[Tensor] = _node_for(rule.name)(run, call, *operands)
    return results


def _has_tangent(x: Tensor) -> bool:
    return forward_ad.unpack_dual(x, level=0).tangent is not None


def _at_autograd(call: _Call, operands: Sequence[Tensor], keys: Any) -> Sequence[Tensor]:
    """The operator's kernel for the dispatcher's autograd keys."""
    backward, forward = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
    # A compiled graph calls with nothing to record, and need not pay for a node.
    signature = not backward and _signature(operands, keys.raw_repr())
    if signature and not (forward and any(map(_has_tangent, operands))):
        return _compute(call._replace(signature=signature), operands)

    def below(call: _Call, operands: Sequence[Tensor]) -> Any:
        # A Function runs with both modes off, but an outer level of `torch.func` needs them.
        with (
            torch.set_grad_enabled(backward),
            forward_ad._set_fwd_grad_enabled(forward),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return call.op.dispatch(call, operands, keys & torch._C._after_autograd_keyset)

    with torch._functorch.utils.enable_single_level_autograd_function():
        return _recorded(below, call, operands)
