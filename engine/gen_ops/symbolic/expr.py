"""An immutable expression graph in which equal subexpressions are one object.

Besides the primitives, a node is one of:

    variable, number, pi, inf, nan      leaves
    lt, le, eq, ne, and, or, not        conditions, which are never used as numbers
    select(condition, a, b)
    stop_grad(a)                        `a`, frozen at every order
    declared(a, x0, slope0, x1, ...)    `a`, whose differential is the sum of slope * dx

Every walk is iterative, because a long sum is a deep graph.
"""

from __future__ import annotations

import math
import operator
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import TypeAlias, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
Operand: TypeAlias = "Expr | Fraction | int"

COMPARISONS: Mapping[str, Callable[..., bool]] = {
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
}
CONDITIONS = frozenset({*COMPARISONS, "and", "or", "not"})
_LARGEST_FOLDED_BITS = 14_000  # Python refuses to print a longer integer


class Expr:
    """One node. Build it with the operators and with `call`, `number`, `variable` and `select`."""

    __slots__ = ("__weakref__", "args", "digest", "name", "op", "size", "value", "variables")
    op: str
    args: tuple[Expr, ...]
    name: str
    value: Fraction
    variables: frozenset[str]
    size: int  # nodes when written out as a tree
    digest: int  # a sort key that is the same in every process

    def __add__(self, other: Operand) -> Expr:
        return call("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return call("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return call("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return call("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return call("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return call("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return call("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return call("div", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return call("pow", self, other)

    def __neg__(self) -> Expr:
        return call("neg", self)

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __reduce__(self) -> tuple[Callable[[str], Expr], tuple[str]]:
        return loads, (dumps(self),)

    def __repr__(self) -> str:
        return f"loads({dumps(self)!r})"


_interned: WeakValueDictionary[tuple[object, ...], Expr] = WeakValueDictionary()
_NO_VALUE = Fraction(0)


def _node(
    op: str, args: tuple[Expr, ...] = (), name: str = "", value: Fraction = _NO_VALUE
) -> Expr:
    above, below = (0, 1) if args else value.as_integer_ratio()
    key = (op, args, name, above, below)
    node = _interned.get(key)
    if node is None:
        node = Expr()
        node.op, node.args, node.name, node.value = op, args, name, value
        names, size, digests = frozenset([name] if name else ()), 1, []
        for arg in args:
            names = arg.variables if names <= arg.variables else names | arg.variables
            size += arg.size
            digests.append(arg.digest)
        node.variables, node.size = names, size
        label = f"{op} {name} {above:x} {below:x} {digests}"
        node.digest = zlib.crc32(label.encode())
        node = _interned.setdefault(key, node)
    return node


def variable(name: str) -> Expr:
    return _node("variable", name=name)


def number(value: Fraction | float) -> Expr:
    """The exact value of `value`, which may be an infinity or NaN."""
    if value != value:
        return NAN
    if not isinstance(value, Fraction | int) and math.isinf(value):
        return INF if value > 0 else -INF
    return _node("number", value=Fraction(value))


PI, INF, NAN = _node("pi"), _node("inf"), _node("nan")
ZERO, ONE = number(0), number(1)
TRUE, FALSE = _node("eq", (ZERO, ZERO)), _node("ne", (ZERO, ZERO))


def call(op: str, *operands: Operand) -> Expr:
    """Apply `op`. Only exact identities are folded, so a careful form keeps its roundings."""
    args = tuple([a if isinstance(a, Expr) else number(a) for a in operands])
    if args and args[0].op == args[-1].op == "number" and all(a.op == "number" for a in args):
        folded = _fold_numbers(op, [a.value for a in args])
        if folded is not None:
            return folded
    return _fold_identity(op, args) or _node(op, args)


def select(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    return call("select", condition, chosen, otherwise)


def all_of(conditions: Iterable[Expr]) -> Expr:
    result = TRUE
    for condition in dict.fromkeys(conditions):
        result = call("and", result, condition)
    return result


def any_of(conditions: Iterable[Expr]) -> Expr:
    result = FALSE
    for condition in dict.fromkeys(conditions):
        result = call("or", result, condition)
    return result


def _fold_numbers(op: str, values: Sequence[Fraction]) -> Expr | None:
    a, b = values[0], values[-1]
    if op in COMPARISONS:
        return TRUE if COMPARISONS[op](a, b) else FALSE
    if op in ("add", "sub", "mul", "neg", "abs"):
        return number(getattr(operator, op)(*values))
    if op == "div" and b:
        return number(a / b)
    if op == "pow" and b.denominator == 1 and (a or b >= 0):
        bits = max(a.numerator.bit_length(), a.denominator.bit_length())
        if bits * abs(b) <= _LARGEST_FOLDED_BITS:
            return number(a**b.numerator)
    return None


def _fold_identity(op: str, args: tuple[Expr, ...]) -> Expr | None:
    match op, args:
        case "add" | "sub", (a, b) if b is ZERO:
            return a
        case "add" | "sub", (a, b) if a is ZERO:
            return b if op == "add" else -b
        case "mul" | "div" | "pow", (a, b) if b is ONE:
            return a
        case "mul", (a, b) if a is ONE:
            return b
        case "pow", (_, b) if b is ZERO:
            return ONE
        case "neg" | "not", (a,) if a.op == op:
            return a.args[0]
        case "not", (a,) if a in (TRUE, FALSE):
            return FALSE if a is TRUE else TRUE
        case "and" | "or", (a, b) if a in (TRUE, FALSE) or b in (TRUE, FALSE):
            neutral, absorbing = (TRUE, FALSE) if op == "and" else (FALSE, TRUE)
            return b if a is neutral else a if b is neutral else absorbing
        case "select", (condition, a, b) if a is b or condition in (TRUE, FALSE):
            return a if condition is TRUE else b
        case "stop_grad", (a,) if not a.variables or a.op == op:
            return a
    return None


def postorder(
    roots: Iterable[T], children: Callable[[T], Iterable[T]] = operator.attrgetter("args")
) -> list[T]:
    """Every node under `roots` once, each after its `children`."""
    order: list[T] = []
    seen: set[T] = set()
    path, waiting = [], [iter(roots)]
    while waiting:
        for node in waiting[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                waiting.append(iter(children(node)))
                break
        else:
            waiting.pop()
            if path:
                order.append(path.pop())
    return order


def spine(roots: Iterable[Expr], *through: str) -> list[Expr]:
    """`postorder`, but only into the steps named: a product's factors, say, and its own nodes."""
    return postorder(roots, lambda node: node.args if node.op in through else ())


def fold(root: Expr, visit: Callable[[Expr, list[T]], T], known: dict[Expr, T] | None = None) -> T:
    """Compute `visit(node, results of its args)` bottom up. `known` is read and extended."""
    known = {} if known is None else known
    stack = [] if root in known else [root]
    while stack:
        node, args = stack[-1], []
        for arg in node.args:
            if arg not in known:
                stack.append(arg)
                break
            args.append(known[arg])
        else:
            known[stack.pop()] = visit(node, args)
    return known[root]


def rebuild(node: Expr, args: Sequence[Expr]) -> Expr:
    return node if tuple(args) == node.args else call(node.op, *args)


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return fold(root, rebuild, dict(replacements))


def value_only(root: Expr) -> Expr:
    """`root` without `stop_grad` and `declared`, which do not change its value."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        return args[0] if node.op in _TRANSPARENT else rebuild(node, args)

    return fold(root, visit)


def is_exact(root: Expr) -> bool:
    """Whether the derivatives of `root` are those of its value, so that mixed partials commute."""
    return not any(node.op in _TRANSPARENT for node in postorder([root]))


_TRANSPARENT = ("stop_grad", "declared")


def dumps(root: Expr) -> str:
    """The form that generated packages store: `$x`, `#1/2` or `op:i,j` for each node in turn."""
    index = {node: str(i) for i, node in enumerate(postorder([root]))}
    leaves = {"variable": "${0.name}", "number": "#{0.value}"}
    return " ".join(
        leaves[n.op].format(n)
        if n.op in leaves
        else f"{n.op}:{','.join(map(index.__getitem__, n.args))}"
        for n in index
    )


def loads(text: str) -> Expr:
    nodes: list[Expr] = []
    for word in text.split():
        if word[0] == "$":
            nodes.append(variable(word[1:]))
        elif word[0] == "#":
            nodes.append(number(Fraction(word[1:])))
        else:
            op, _, args = word.partition(":")
            nodes.append(_node(op, tuple(nodes[int(i)] for i in args.split(",") if i)))
    return nodes[-1]
