"""The recorded graph. Edges point back in time only, so it never holds a cycle."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any
from weakref import ref

# Each thread and each asyncio task has its own.
recording = ContextVar("gen_ops.recording", default=False)

serials = itertools.count()


class set_recording(ContextDecorator):
    """A class, since `contextmanager` costs as much as an op on a small array."""

    def __init__(self, state: bool) -> None:
        self._state = state

    def __enter__(self) -> None:
        self._token = recording.set(self._state)

    def __exit__(self, *_: object) -> None:
        recording.reset(self._token)

    def _recreate_cm(self) -> set_recording:
        """Each call of a decorated function needs its own token."""
        return set_recording(self._state)


class Node:
    """Where a value came from. It saves arrays, never Tensors, which can be updated later."""

    __slots__ = ("attachment", "dtype", "parents", "rule", "saved", "serial", "shape")

    def __init__(
        self,
        value: Any,
        parents: Sequence[Node | None] = (),
        rule: Callable[..., Sequence[Any]] | None = None,
        saved: Sequence[Any] = (),
    ) -> None:
        self.shape: tuple[int, ...] = value.shape
        self.dtype = value.dtype
        self.parents = parents  # None for an operand that is a constant
        self.rule = rule  # a `trace.Rule`; None for a leaf, and once freed
        self.saved = saved
        self.serial = next(serials)  # larger than any ancestor's
        self.attachment: Attachment | None = None


class Attachment:
    """What `attach_grad` asked for."""

    def __init__(self, tensor: Any, adds: bool, late: bool) -> None:
        self.tensor = ref(tensor)  # weak, since the tensor's gradient can lead back here
        self.adds = adds
        self.late = late  # an earlier recording took the tensor for a constant
