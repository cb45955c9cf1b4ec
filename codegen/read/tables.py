"""The keys and types of an `[ops.NAME]` table."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from gen_ops.symbolic.domain import REALS

from ..errors import did_you_mean
from ..spec import OpSpec, Variable
from .document import Document, Keys
from .domains import read_domain
from .limits import MAX_INPUT_ENTRIES, MAX_INPUTS, MAX_ORDER, MAX_OTHER_ENTRIES, MAX_VARIABLES
from .names import check_op_name, check_variable_name, normal
from .shapes import check_shape, size_of
from .syntax import Formula, Refusal, Source, parse

T = TypeVar("T")

# Each key of an op, with an example for messages.
_OP_KEYS = {
    "expr": '"log(1 + exp(x))"',
    "inputs": '["x", "y"]',
    "data": '["target"]',
    "params": "{ beta = 1.0 }",
    "shape": "{ w = [3], F = [3, 3] }",
    "domain": '{ x = "(0, inf)" }',
    "grad": '{ x = "1" }',
    "order": "2",
    "autocast": '"float32"',
    "doc": '"What the op is for."',
}
_KINDS: Mapping[type, str] = {str: "text", list: "a list", dict: "a table", int: "a whole number"}


@dataclass(frozen=True)
class Table:
    """A TOML table whose faults are reported as it is read, so that one run finds them all."""

    document: Document
    keys: Keys
    values: Mapping[str, Any]
    examples: Mapping[str, str]  # of every key that it may have

    def report(self, key: str, cause: str) -> None:
        self.document.report((*self.keys, key), cause)

    @contextmanager
    def reading(self, *keys: str, subject: str = "") -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.document.report((*self.keys, *keys), f"{subject}{refusal}")

    def check_keys(self) -> None:
        listing = f"the keys here are {', '.join(self.examples)}"
        for key in self.values:
            if key not in self.examples:
                self.report(key, f"unknown key {key!r}{did_you_mean(key, self.examples, listing)}")

    def get(self, key: str, default: T) -> T:
        value: T = self.values.get(key, default)
        if type(value) is type(default):
            return value
        kind = _KINDS[type(default)]
        self.report(key, f"`{key}` must be {kind}, as in {key} = {self.examples[key]}")
        return default

    def strings(self, key: str, default: Sequence[str]) -> list[str]:
        values = self.get(key, list(default))
        if all(isinstance(value, str) for value in values):
            return values
        self.report(key, f"`{key}` must list names in quotes, as in {key} = {self.examples[key]}")
        return list(default)

    def order(self, default: int) -> int:
        order = self.get("order", default)
        if 1 <= order <= MAX_ORDER:
            return order
        self.report("order", f"`order` must be from 1 to {MAX_ORDER}; higher orders still work")
        return default


@dataclass(frozen=True)
class Draft:
    """An op before its formulas are translated, which has to wait for the ops that they call."""

    spec: OpSpec  # with no results yet
    value: Formula | None  # None where the text could not be parsed
    slopes: Mapping[str, Formula | None]
    sound: bool = True  # if not, its formulas are still checked, but no other op can call it


def read_op(document: Document, key: str, values: Mapping[str, Any], order: int) -> Draft:
    table = Table(document, ("ops", key), values, _OP_KEYS)
    table.check_keys()
    with table.reading():
        check_op_name(normal(key))
    problems_before = len(document.problems)
    inputs, data, params = _variables(table)
    sound = len(document.problems) == problems_before
    text = table.get("expr", "")
    value = None
    if "expr" not in values:
        document.report(table.keys, f"no formula; add one, as in expr = {_OP_KEYS['expr']}")
    elif isinstance(values["expr"], str):
        value = parse(Source(text, document, (*table.keys, "expr")))
    sources = _slope_sources(table, [v.name for v in inputs])
    spec = OpSpec(
        normal(key),
        inputs,
        results=(),
        data=data,
        params=params,
        order=table.order(order),
        doc=table.get("doc", ""),
        formula=text,
        autocast=_autocast(table),
        overrides=tuple((name, source.text) for name, source in sources.items()),
    )
    return Draft(spec, value, {name: parse(source) for name, source in sources.items()}, sound)


def _autocast(table: Table) -> str:
    choice = table.get("autocast", "")
    if table.values.get("autocast") == choice and choice not in ("float32", "inputs"):
        table.report("autocast", f'`autocast` is "float32" or "inputs", not {choice!r}')
    return choice


def _variables(table: Table) -> list[tuple[Variable, ...]]:
    """The inputs, the data and the params."""
    params = table.get("params", dict[str, object]())
    groups = {
        "inputs": [normal(name) for name in table.strings("inputs", ["x"])],
        "data": [normal(name) for name in table.strings("data", [])],
        "params": [normal(name) for name in params],
    }
    if not 1 <= len(groups["inputs"]) <= MAX_INPUTS:
        count = len(groups["inputs"])
        table.report("inputs", f"an op has from 1 to {MAX_INPUTS} inputs, and this has {count}")
    elif sum(map(len, groups.values())) > MAX_VARIABLES:
        table.report("params", f"an op has at most {MAX_VARIABLES} inputs, data and params in all")
    seen: dict[str, str] = {}
    for group, names in groups.items():
        for name in names:
            with table.reading(group, name):
                if name in seen:
                    raise Refusal(f"{name!r} is declared twice: it is already in `{seen[name]}`")
                seen[name] = group
                check_variable_name(name)

    domains = {}
    for key, entry in table.get("domain", dict[str, object]()).items():
        with table.reading("domain", key, subject=f"domain of {key!r}: "):
            if normal(key) not in seen:
                raise Refusal(f"the op has no such variable{did_you_mean(key, seen)}")
            domains[normal(key)] = read_domain(entry)
    defaults = {}
    for key, entry in params.items():
        with table.reading("params", key, subject=f"the default of {key!r} "):
            default = defaults[normal(key)] = _default(entry)
            if default not in domains.get(normal(key), [default]):
                raise Refusal(f"is {entry}, outside its domain {domains[normal(key)]}")
    shapes = _shapes(table, groups["inputs"], groups["data"])
    return [
        tuple(Variable(n, domains.get(n, REALS), defaults.get(n), shapes.get(n, ())) for n in names)
        for names in groups.values()
    ]


def _shapes(table: Table, inputs: list[str], data: list[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for key, entry in table.get("shape", dict[str, object]()).items():
        with table.reading("shape", key, subject=f"shape of {key!r}: "):
            if normal(key) not in inputs + data:
                raise Refusal(f"only inputs and data have one{did_you_mean(key, inputs + data)}")
            if not isinstance(entry, list) or any(type(size) is not int for size in entry):
                raise Refusal("must be a list of sizes, as in [3] or [3, 3]")
            check_shape(entry)
            shapes[normal(key)] = tuple(entry)
    limits = ("inputs", inputs, MAX_INPUT_ENTRIES), ("data", data, MAX_OTHER_ENTRIES)
    for kind, names, limit in limits if shapes else ():
        if (size := size_of([shapes.get(name, ()) for name in names])) > limit:
            table.report("shape", f"the {kind} have {size} components, and the limit is {limit}")
    return shapes


def _default(entry: object) -> float:
    if isinstance(entry, float) and not math.isnan(entry):
        return entry
    if type(entry) is int and abs(entry) <= sys.float_info.max:
        return float(entry)
    raise Refusal("must be a number, without quotes")


def _slope_sources(table: Table, inputs: Sequence[str]) -> dict[str, Source]:
    sources = {}
    for key, entry in table.get("grad", dict[str, object]()).items():
        with table.reading("grad", key, subject=f"grad of {key!r}: "):
            if normal(key) not in inputs:
                listing = f"the inputs are {', '.join(inputs)}"
                raise Refusal(f"only an input has a gradient{did_you_mean(key, inputs, listing)}")
            if type(entry) not in (str, int, float):
                raise Refusal("must be a formula in quotes")
            sources[normal(key)] = Source(str(entry), table.document, (*table.keys, "grad", key))
    return sources
