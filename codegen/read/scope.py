"""What a name means: a variable, then an op of the file, a primitive, and last a standard op."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from inspect import Parameter, Signature

from gen_ops.runtime.op import BaseOp
from gen_ops.symbolic.expr import Expr, fold, number, postorder, rebuild, variable
from gen_ops.symbolic.rows import LENGTH, REDUCTIONS, is_rowwise, labels_of
from gen_ops.symbolic.shapes import entries, shape_of

from ..errors import did_you_mean
from ..spec import OpSpec
from .constants import bounded, literal
from .functions import CONSTANTS, FUNCTIONS, PREFIXES, Function, Value, accepts
from .limits import MAX_INLINED_STEPS
from .reductions import AS_IN_TORCH, along_a_vector
from .rows import LAST, check_axes, check_label, depends_on
from .shapes import by_entry, is_shaped
from .standard import spec_of, standard_ops
from .syntax import Refusal

_IN_ORDER = {"argmax", "argmin", "argsort", "cumprod", "cumsum", "diff", "logcumsumexp", "median"}
_IN_ORDER |= {"quantile", "sort", "topk"}


class AlreadyReported(Exception):
    """A part of the formula rests on something whose fault has its own message."""


@dataclass
class Scope:
    op: str = ""
    inputs: tuple[str, ...] = ()
    names: dict[str, Value | None] = field(default_factory=dict)  # None where reading failed
    ops: Mapping[str, OpSpec | None] = field(default_factory=dict)  # likewise
    data: tuple[str, ...] = ()
    inlined_steps: int = 0
    sees_standard_ops: bool = False

    def value(self, node: ast.Name | ast.Attribute) -> Value:
        name, bare = _name_of(node), isinstance(node, ast.Name)
        if bare and name in self.names:
            if (value := self.names[name]) is None:
                raise AlreadyReported
            return value
        if name in CONSTANTS and not (bare and self._is_other_op(name)):
            return CONSTANTS[name]
        declare = "declare a variable under `inputs`, `data` or `params`"
        if name in FUNCTIONS or (bare and (self._is_other_op(name) or name in self._standard)):
            raise Refusal(f"{name!r} is a function; call it as {name}(...), or {declare}")
        known = [*self.names, *CONSTANTS] if bare else CONSTANTS
        otherwise = f"{declare} (known here: {', '.join(self.names)})" if self.names else ""
        raise Refusal(f"unknown name {name!r}{did_you_mean(name, known, otherwise)}")

    def function(self, node: ast.expr, call: ast.Call | None = None) -> tuple[str, Function]:
        """The function that `node` names. The arguments of `call` may choose between two."""
        call = call or ast.Call(node, [], [])
        if not isinstance(node, ast.Name | ast.Attribute):
            raise Refusal("this is not a function; a product needs its `*`")
        name, bare = _name_of(node), isinstance(node, ast.Name)
        if bare and name in self.names:
            hint = f"the function is math.{name}" if name in FUNCTIONS else "a product needs `*`"
            raise Refusal(f"{name!r} is a variable here, so it cannot be called; {hint}")
        if bare and self._is_other_op(name):
            if (spec := self.ops[name]) is None:
                raise AlreadyReported
            return name, _Inliner(spec, self)
        if name in AS_IN_TORCH and ast.unparse(node).startswith("torch."):
            return name, AS_IN_TORCH[name]
        keywords = {keyword.arg or "": None for keyword in call.keywords}
        if name in FUNCTIONS and accepts(FUNCTIONS[name], call.args, keywords):
            return name, FUNCTIONS[name]
        if bare and name in self._standard:
            inliner = _Inliner(spec_of(self._standard[name]), self, is_standard=True)
            # It may take more than the primitive of its name does, as `softplus` takes `beta`.
            if name not in FUNCTIONS or accepts(inliner, call.args, keywords):
                return name, inliner
        if name in FUNCTIONS:
            return name, FUNCTIONS[name]
        if bare and name == self.op:
            raise Refusal(f"ops cannot call each other in a circle, and {name} calls itself")
        if name in self._standard:
            # `jax.nn.gelu` is the tanh form, and SciPy's `huber` takes other arguments.
            raise Refusal(
                f"that library's {name} may differ from the standard op; to call the standard "
                f"op, write {name}(...) with no prefix"
            )
        if name in _IN_ORDER:  # the function with the nearest name would be another one
            raise Refusal(
                f"a formula has no {name}, since it does not go by the order of a row; compute "
                "that before the call, and pass it in"
            )
        ops = [*filter(self._is_other_op, self.ops), *self._standard] if bare else []
        raise Refusal(f"unknown function {name!r}{did_you_mean(name, [*FUNCTIONS, *ops])}")

    @cached_property
    def _standard(self) -> Mapping[str, BaseOp[...]]:
        return standard_ops() if self.sees_standard_ops else {}

    def _is_other_op(self, name: str) -> bool:
        return name in self.ops and name != self.op


def _name_of(node: ast.Name | ast.Attribute) -> str:
    if isinstance(node, ast.Name):
        return node.id
    prefix = node.value
    while isinstance(prefix, ast.Attribute) and prefix.attr in PREFIXES:
        prefix = prefix.value
    if isinstance(prefix, ast.Name) and prefix.id in PREFIXES:
        return node.attr
    hint = f"write {node.attr}(...)" if node.attr in FUNCTIONS else "only prefixes such as `np.`"
    raise Refusal(f"a formula has no attributes or methods; {hint}")


class _Inliner:
    """Another op, as a function that gives its formula with the arguments put in."""

    takes_shapes = True

    def __init__(self, spec: OpSpec, caller: Scope, is_standard: bool = False) -> None:
        self._spec, self._caller = spec, caller
        self._remedy = "write its formula out" if is_standard else "declare it under `inputs`"
        required = [Parameter(v.name, Parameter.POSITIONAL_OR_KEYWORD) for v in spec.inputs]
        required += [Parameter(v.name, Parameter.POSITIONAL_OR_KEYWORD) for v in spec.data]
        optional = [
            Parameter(v.name, Parameter.KEYWORD_ONLY, default=literal(v.default, repr(v.default)))
            for v in spec.params
            if v.default is not None
        ]
        own = {v.name for v in spec.variables}
        self._axes = [
            name for name in ("axis", "dim") if is_rowwise(spec.results) and name not in own
        ]
        optional += [Parameter(name, Parameter.KEYWORD_ONLY, default=LAST) for name in self._axes]
        self.__signature__ = Signature(required + optional)

    def __call__(self, /, *args: Expr, **keywords: Expr) -> Value:
        spec, caller = self._spec, self._caller
        bound = self.__signature__.bind(*args, **keywords)
        bound.apply_defaults()
        check_axes(*map(bound.arguments.pop, self._axes))
        known, length = self._arguments(bound.arguments)
        for label in sorted(labels_of(spec.results)) if not length else ():
            check_label(bound.arguments[label], caller.data)
        for frozen in spec.data + spec.params:
            for name in caller.inputs:
                if any(depends_on(x, name) for x in entries(bound.arguments[frozen.name])):
                    raise Refusal(
                        f"{spec.name} gives no gradient for {frozen.name!r}, which here depends on "
                        f"the input {name!r}; {self._remedy}, or detach it (stop_grad)"
                    )
        if caller.inlined_steps > MAX_INLINED_STEPS:
            raise AlreadyReported
        caller.inlined_steps += len(postorder(spec.results)) * max(
            map(len, map(entries, known.values()))
        )
        if caller.inlined_steps > MAX_INLINED_STEPS:
            limit = f"over {MAX_INLINED_STEPS:,} steps"
            raise Refusal(f"with the ops it calls written out, the formula is too large: {limit}")

        def visit(node: Expr, args: list[Expr]) -> Expr:
            if length and node.op in REDUCTIONS:
                return along_a_vector(node, args, length)
            if is_shaped(node):
                return rebuild(node, args)
            step: Expr = by_entry(lambda *parts: bounded(rebuild(node, parts)), *args)
            return step

        results = tuple(fold(result, visit, known) for result in spec.results)
        return results if spec.returns_tuple else results[0]

    def _arguments(self, given: Mapping[str, Expr]) -> tuple[dict[Expr, Expr], int]:
        """What each variable stands for, and the length of the vectors that a row-wise op has."""
        spec, shapes = self._spec, {shape_of(value) for value in given.values()} - {()}
        known = {variable(name): value for name, value in given.items()}
        for own in spec.variables if spec.is_shaped else ():
            if (shape := shape_of(given[own.name])) != own.shape:
                wanted = f"{own.name!r} of shape {list(own.shape)}"
                raise Refusal(f"{spec.name} takes {wanted}, and here it has {list(shape)}")
            known |= zip(map(variable, own.entries), entries(given[own.name]), strict=True)
        if not (shapes and is_rowwise(spec.results)):
            return known, 0
        if len(shapes) > 1 or len(shape := shapes.pop()) > 1:
            raise Refusal(f"{spec.name} is row-wise, so it takes vectors of one length")
        return known | {LENGTH: number(shape[0])}, shape[0]
