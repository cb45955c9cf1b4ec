"""`Tensor`: an array that remembers where it came from.

The array inside is never written to. An in-place update gives the Tensor a new array, so the graph
can save arrays and `numpy()` can hand them out with no copy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from .arrays import Array, Shape, filled, float_dtype, quietly, real_array
from .graph import Attachment, Node, recording

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

Operand: TypeAlias = "Tensor | ArrayLike"
Axes: TypeAlias = int | Sequence[int] | None
# What is known of a Tensor that has no node. It tells a true zero gradient from a mistake.
#   given     made by the user, or detached
#   read      given, and since used as a constant by a recording
#   recorded  computed from constants while recording
#   cut       depends on an attached Tensor in a way that was not recorded
History: TypeAlias = Literal["given", "read", "recorded", "cut"]


class Tensor:
    """An array of float16, float32 or float64 that can be differentiated.

    Integers and Python numbers become float64. An array is copied, so that changing it later cannot
    spoil a gradient; `copy=False` is a promise not to change it.
    """

    __slots__ = ("__weakref__", "_data", "_grad", "_history", "_node")
    _data: Any  # an array, or the NumPy scalar that a ufunc gives for a 0-d one
    _node: Node | None
    _history: History
    _grad: Tensor | None  # set only once attached

    def __init__(self, data: Operand, dtype: DTypeLike | None = None, *, copy: bool = True) -> None:
        array = real_array(data)
        is_borrowed = not isinstance(data, Tensor | list | tuple)
        chosen = float_dtype(array.dtype if dtype is None else np.dtype(dtype))
        self._data = array.astype(chosen, copy=copy and is_borrowed)
        self._node = None
        self._history = "given"

    def attach_grad(self, grad_req: Literal["write", "add"] = "write") -> None:
        """Have `backward` write this Tensor's gradient to `grad`, or add it to what is there."""
        if grad_req not in ("write", "add"):
            raise ValueError(f'grad_req is "write" or "add", not {grad_req!r}')
        late = self._node is None and self._history == "read"
        self._node = self._node or Node(self._data)
        self._node.attachment = Attachment(self, adds=grad_req == "add", late=late)
        self._grad = None

    @property
    def grad(self) -> Tensor | None:
        """What `backward` left, zeros before that, or None if no gradient is attached."""
        if not self._attachment:
            return None
        if self._grad is None:
            self._grad = trace.wrap(filled(0, self.shape, self.dtype))
        return self._grad

    @grad.setter
    def grad(self, value: Operand | None) -> None:
        if not self._attachment:
            raise RuntimeError("this Tensor has no gradient to set: call attach_grad() first")
        self._grad = None if value is None else shapes.fit(value, self.shape, self.dtype)

    def zero_grad(self) -> None:
        self.grad = None

    def backward(
        self,
        head_grad: Operand | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
    ) -> None:
        """Fill `grad` of every attached Tensor that this one depends on."""
        gradients.backward([self], [head_grad], retain_graph, create_graph)

    def detach(self) -> Tensor:
        """The same values as a constant."""
        return trace.wrap(self._data)

    def numpy(self) -> Array:
        """The values, read-only and with no copy. Later updates to the Tensor do not show in it."""
        view = np.asarray(self._data).view()
        view.flags.writeable = False
        return view

    def item(self) -> float:
        return float(self._data.item())

    def tolist(self) -> Any:
        return self._data.tolist()

    @property
    def shape(self) -> Shape:
        shape: Shape = self._data.shape
        return shape

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._data.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(self._data.size)

    @property
    def _attachment(self) -> Attachment | None:
        attachment = self._node.attachment if self._node else None
        return attachment if attachment and attachment.tensor() is self else None

    # Arithmetic

    def __add__(self, other: Operand) -> Tensor:
        return arithmetic.add(self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return arithmetic.add(other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return arithmetic.subtract(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return arithmetic.subtract(other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return arithmetic.multiply(self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return arithmetic.multiply(self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return arithmetic.divide(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return arithmetic.divide(other, self)

    def __pow__(self, other: Operand) -> Tensor:
        return arithmetic.power(self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return arithmetic.power(other, self)

    def __mod__(self, other: Operand) -> Tensor:
        return arithmetic.standard("mod", self, other)

    def __rmod__(self, other: Operand) -> Tensor:
        return arithmetic.standard("mod", other, self)

    def __matmul__(self, other: Operand) -> Tensor:
        return linalg.matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return linalg.matmul(other, self)

    def __neg__(self) -> Tensor:
        return arithmetic.negative(self)

    def __pos__(self) -> Tensor:
        return self.copy()

    def __abs__(self) -> Tensor:
        return arithmetic.standard("abs", self)

    # In-place updates

    def __iadd__(self, other: Operand) -> Tensor:
        return self._become(self + other)

    def __isub__(self, other: Operand) -> Tensor:
        return self._become(self - other)

    def __imul__(self, other: Operand) -> Tensor:
        return self._become(self * other)

    def __itruediv__(self, other: Operand) -> Tensor:
        return self._become(self / other)

    def __ipow__(self, other: Operand) -> Tensor:
        return self._become(self**other)

    def __setitem__(self, key: Any, value: Operand) -> None:
        self._become(indexing.replace(self, key, value))

    def _become(self, new: Tensor) -> Tensor:
        if new.shape != self.shape:
            raise ValueError(f"an in-place update cannot change shape {self.shape} to {new.shape}")
        if new.dtype != self.dtype:
            new = new.astype(self.dtype)
        if not self._attachment:
            self._node, self._history = new._node, new._history
        elif recording.get():
            raise RuntimeError(
                "an attached Tensor cannot be updated in place while recording: update it after "
                "the record() block or under autograd.pause(), or work on its copy()"
            )
        elif self._node and self._node.parents:
            attachment, self._node.attachment = self._node.attachment, None
            self._node = Node(new._data)
            self._node.attachment = attachment
        self._data = new._data
        return self

    # Structure

    def __getitem__(self, key: Any) -> Tensor:
        return indexing.gather(self, key)

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def copy(self) -> Tensor:
        """A Tensor that can be updated apart from this one. Gradients flow through it."""
        return shapes.astype(self, self.dtype)

    def astype(self, dtype: DTypeLike) -> Tensor:
        return shapes.astype(self, dtype)

    def reshape(self, *shape: Any) -> Tensor:
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)

    def ravel(self) -> Tensor:
        return shapes.reshape(self, -1)

    flatten = ravel

    def squeeze(self, axis: int | Shape | None = None) -> Tensor:
        return shapes.reshape(self, np.squeeze(self._data, axis).shape)

    def transpose(self, *axes: Any) -> Tensor:
        return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Tensor:
        return shapes.transpose(self)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return reductions.total(self, axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return reductions.mean(self, axis, keepdims=keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return reductions.prod(self, axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return reductions.largest(self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return reductions.smallest(self, axis, keepdims=keepdims)

    # Comparisons give arrays of booleans, for masks and `np.where`.

    def _compare(self, test: np.ufunc, other: object) -> Any:
        return quietly().run(test, self._data, trace.values(other))

    def __lt__(self, other: Operand) -> Any:
        return self._compare(np.less, other)

    def __le__(self, other: Operand) -> Any:
        return self._compare(np.less_equal, other)

    def __gt__(self, other: Operand) -> Any:
        return self._compare(np.greater, other)

    def __ge__(self, other: Operand) -> Any:
        return self._compare(np.greater_equal, other)

    def __eq__(self, other: object) -> Any:
        return self._data == trace.values(other)

    def __ne__(self, other: object) -> Any:
        return self._data != trace.values(other)

    __hash__ = object.__hash__

    # Leaving the engine

    def __bool__(self) -> bool:
        return bool(self._data)

    def __float__(self) -> float:
        self._refuse_if_differentiated("a float", ".item()")
        return self.item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        self._refuse_if_differentiated("a NumPy array", ".numpy() (np.stack joins Tensors)")
        return np.array(self.numpy(), dtype, copy=copy)

    def _refuse_if_differentiated(self, target: str, remedy: str) -> None:
        if trace.is_differentiated(self):
            raise TypeError(
                f"turning this Tensor into {target} would drop its gradient: use an op from "
                f"gen_ops.ops or NumPy on it, or take its values with .detach() or {remedy}"
            )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return dispatch.call_ufunc(ufunc, method, args, kwargs)

    def __array_function__(
        self, func: Callable[..., Any], _: object, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        return dispatch.call_function(func, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a `copy.deepcopy` keeps the values and `attach_grad`, not the graph."""
        attachment = self._attachment
        return _restore, (self._data, attachment and ("add" if attachment.adds else "write"))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        text = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        return f"Tensor({text})" if self.dtype == np.float64 else f"Tensor({text}, {self.dtype})"


def _restore(data: Array, grad_req: Literal["write", "add"] | None) -> Tensor:
    tensor = trace.wrap(data)
    if grad_req:
        tensor.attach_grad(grad_req)
    return tensor


# These need `Tensor`, and its methods need them.
from . import (  # noqa: E402
    arithmetic,
    dispatch,
    gradients,
    indexing,
    linalg,
    reductions,
    shapes,
    trace,
)
