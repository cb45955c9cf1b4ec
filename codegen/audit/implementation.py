"""The function under audit: loading it, and running its backward graph."""

from __future__ import annotations

import inspect
import pkgutil
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.runtime.op import BaseOp
from gen_ops.symbolic.rows import is_rowwise

from ..errors import BadInput, Problem
from ..spec import OpSpec
from ..stamp import is_stamped
from .frameworks import Framework, Function


class Raised(Exception):
    """The user's code raised."""


@dataclass(frozen=True)
class Call:
    """The arguments of one call, and which of its results is looked at."""

    inputs: Sequence[Array]
    data: Sequence[Array]
    params: Mapping[str, float]
    result: int


class Implementation:
    def __init__(self, function: Function, framework: Framework, spec: OpSpec) -> None:
        self._function, self._framework, self._spec = function, framework, spec
        self.params = [param.name for param in spec.params if _takes(function, param.name)]
        self._axis = {"dim": -1} if is_rowwise(spec.results) and _takes(function, "dim") else {}

    @property
    def is_generated(self) -> bool:
        if isinstance(self._function, BaseOp):
            return True
        with suppress(TypeError, OSError):
            return is_stamped(Path(inspect.getfile(inspect.unwrap(self._function))).read_bytes())
        return False

    def value(self, call: Call) -> Array:
        with self._running():
            function, inputs = self._bound(call)
            return self._framework.numpy(function(*inputs))

    def first(self, call: Call, y_grad: Array) -> list[Array]:
        """The gradient of each input."""
        framework = self._framework
        with self._running():
            function, inputs = self._bound(call)
            gradients = framework.backward(function, inputs, framework.array(y_grad, False))
            return list(map(framework.numpy, gradients))

    def second(self, call: Call, y_grad: Array, position: int, head: Array) -> list[Array]:
        """Backward through one input's gradient: the gradient of each input, then of `y_grad`."""
        framework = self._framework
        with self._running():
            function, inputs = self._bound(call)

            def x_grad(*arguments: Any) -> Any:
                return framework.backward(function, arguments[:-1], arguments[-1])[position]

            arguments = [*inputs, framework.array(y_grad, True)]
            gradients = framework.backward(x_grad, arguments, framework.array(head, False))
            return list(map(framework.numpy, gradients))

    def _bound(self, call: Call) -> tuple[Function, list[Any]]:
        data = [self._framework.array(values, False) for values in call.data]
        params = {name: call.params[name] for name in self.params}

        def function(*inputs: Any) -> Any:
            output = self._function(*inputs, *data, **params, **self._axis)
            if not self._spec.returns_tuple:
                return output
            if not isinstance(output, Sequence) or len(output) != len(self._spec.results):
                raise TypeError(f"it should return a tuple of {len(self._spec.results)} results")
            return output[call.result]

        return function, [self._framework.array(values, True) for values in call.inputs]

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            quiet = warnings.catch_warnings(action="ignore", category=RuntimeWarning)
            with self._framework.session(), np.errstate(all="ignore"), quiet:
                yield
        except Exception as error:
            raise Raised(_summary(error)) from error


def load(target: str, folders: Sequence[Path]) -> Function:
    """The function that `MODULE:FUNCTION` or `FILE.py:FUNCTION` names."""
    module, _, name = target.rpartition(":")
    if not (module and name):
        raise BadInput(Problem(f"{target!r} should be MODULE:FUNCTION, as in torch:tanh"))
    is_file = module.endswith(".py")
    sys.path[:0] = [str(f.resolve()) for f in [*[Path(module).parent] * is_file, *folders]]
    try:
        function: Function = pkgutil.resolve_name(
            f"{Path(module).stem if is_file else module}:{name}"
        )
    except (Exception, SystemExit) as error:
        raise BadInput(Problem(f"cannot load {target}: {_summary(error)}")) from None
    if not callable(function):
        raise BadInput(Problem(f"{target} is a {type(function).__name__}, not a function"))
    return _instance(function, target) if isinstance(function, type) else function


def _instance(kind: Any, target: str) -> Function:
    """What to call for an autograd `Function`, or for a layer such as `torch.nn.Mish`."""
    try:
        function: Function = kind.apply if inspect.ismethod(getattr(kind, "apply", 0)) else kind()
    except Exception as error:
        raise BadInput(Problem(f"cannot make a {target}: {_summary(error)}")) from None
    return function


def _takes(function: Function, keyword: str) -> bool:
    """A builtin has no signature to look at, so it is taken to accept every keyword."""
    try:
        return keyword in inspect.signature(function).parameters
    except ValueError:
        return True


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
