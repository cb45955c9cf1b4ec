"""`Tensor`: an array that remembers where it came from.

The array inside is never written to. An in-place update gives the Tensor a new array, so the graph
can save arrays and `numpy()` can hand them out with no copy.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeAlias, cast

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
_Operator: TypeAlias = "Callable[[Tensor, Operand], Tensor]"
_new = object.__new__


class _Reduction(Protocol):
    def __call__(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor: ...


class _Backward(Protocol):
    def __call__(
        self,
        head_grad: Operand | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
    ) -> None: ...


def _in_place(operation: _Operator) -> _Operator:
    return lambda self, other: self._become(operation(self, other))


def _comparison(test: np.ufunc) -> Callable[[Tensor, Operand], Any]:
    return lambda self, other: quietly().run(test, self._data, values(other))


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

    # These are ops, which `methods.py` puts here.
    __add__: ClassVar[_Operator]
    __radd__: ClassVar[_Operator]
    __sub__: ClassVar[_Operator]
    __rsub__: ClassVar[_Operator]
    __mul__: ClassVar[_Operator]
    __rmul__: ClassVar[_Operator]
    __truediv__: ClassVar[_Operator]
    __rtruediv__: ClassVar[_Operator]
    __pow__: ClassVar[_Operator]
    __rpow__: ClassVar[_Operator]
    __mod__: ClassVar[_Operator]
    __rmod__: ClassVar[_Operator]
    __matmul__: ClassVar[_Operator]
    __rmatmul__: ClassVar[_Operator]
    __neg__: ClassVar[Callable[[Tensor], Tensor]]
    __abs__: ClassVar[Callable[[Tensor], Tensor]]
    __getitem__: ClassVar[Callable[[Tensor, Any], Tensor]]
    __setitem__: ClassVar[Callable[[Tensor, Any, Operand], object]]
    astype: Callable[[DTypeLike], Tensor]
    reshape: Callable[..., Tensor]
    transpose: Callable[..., Tensor]
    sum: _Reduction
    mean: _Reduction
    prod: _Reduction
    max: _Reduction
    min: _Reduction
    backward: _Backward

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
            self._grad = wrap(filled(0, self.shape, self.dtype))
        return self._grad

    @grad.setter
    def grad(self, value: Operand | None) -> None:
        if not self._attachment:
            raise RuntimeError("this Tensor has no gradient to set: call attach_grad() first")
        if value is not None:
            given: Any = (value if isinstance(value, Tensor) else Tensor(value)).astype(self.dtype)
            value = np.broadcast_to(given, self.shape)
        self._grad = cast("Tensor | None", value)

    def zero_grad(self) -> None:
        self.grad = None

    def detach(self) -> Tensor:
        """The same values as a constant."""
        return wrap(self._data)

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

    def __pos__(self) -> Tensor:
        return self.copy()

    # In-place updates

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ipow__ = _in_place(operator.pow)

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

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def copy(self) -> Tensor:
        """A Tensor that can be updated apart from this one. Gradients flow through it."""
        return self.astype(self.dtype)

    def ravel(self) -> Tensor:
        return self.reshape(-1)

    flatten = ravel

    def squeeze(self, axis: int | Shape | None = None) -> Tensor:
        return self.reshape(np.squeeze(self._data, axis).shape)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    # Comparisons give arrays of booleans, for masks and `np.where`.

    __lt__, __le__ = _comparison(np.less), _comparison(np.less_equal)
    __gt__, __ge__ = _comparison(np.greater), _comparison(np.greater_equal)

    def __eq__(self, other: object) -> Any:
        return self._data == values(other)

    def __ne__(self, other: object) -> Any:
        return self._data != values(other)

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
        if is_differentiated(self):
            raise TypeError(
                f"turning this Tensor into {target} would drop its gradient: use an op from "
                f"gen_ops.ops or NumPy on it, or take its values with .detach() or {remedy}"
            )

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
    tensor = wrap(data)
    if grad_req:
        tensor.attach_grad(grad_req)
    return tensor


def wrap(data: Any, node: Node | None = None, history: History = "given") -> Tensor:
    """A Tensor around an array that nobody will write to."""
    tensor = _new(Tensor)
    tensor._data = data
    tensor._node = node
    tensor._history = history
    return tensor


def values(operand: object) -> Any:
    return operand._data if isinstance(operand, Tensor) else operand


def is_differentiated(operand: object) -> bool:
    return isinstance(operand, Tensor) and operand._node is not None and recording.get()
