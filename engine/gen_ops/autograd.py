"""Record a computation on Tensors, then take its gradients."""

from __future__ import annotations

from contextlib import AbstractContextManager

from .core.function import Function
from .core.gradients import backward, grad
from .core.graph import recording, set_recording

__all__ = ["Function", "backward", "grad", "is_recording", "pause", "record"]


def record() -> AbstractContextManager[None]:
    """Record, in this thread, every op on an attached Tensor or on a recorded result."""
    return set_recording(True)


def pause() -> AbstractContextManager[None]:
    """Stop recording inside a `record()` block."""
    return set_recording(False)


def is_recording() -> bool:
    return recording.get()
