"""The functions of one generated file, with each program written once."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from ..program import DTYPES, Argument, Dtype, Operand, Program, Step, Temporary
from .names import Names
from .printer import CALL
from .programs import arguments, extract, inputs, is_condition, paired

_NUMBER = re.compile(r"-?\d[\d.]*(e[-+]\d+)?")
_REMEMBERED = 4096  # programs, which each Python target asks about again
_FEWEST_STEPS = 6  # anything shorter is easier to read in place than behind a call


@dataclass(frozen=True)
class Function:
    parameters: Sequence[str]
    program: Program
    notes: Sequence[str] = ()


Variants: TypeAlias = Mapping[Dtype, Function]


class _Part(NamedTuple):
    """Steps of a function that could be a function of their own."""

    suffix: str  # after the name of the first function that has it; empty for all of its steps
    position: int  # of the last one
    operands: list[Operand]
    body: Program


class Library:
    """Functions by name and dtype. A name has the same parameters in either dtype."""

    def __init__(self, names: Names) -> None:
        self.called: set[str] = set()  # the functions that stand in for another's steps
        self._names = names
        self._functions: dict[str, dict[Dtype, Function]] = defaultdict(dict)
        self._granted: dict[str, list[str]] = defaultdict(list)
        self._by_content: dict[object, str] = {}

    def define(self, wish: str, dtype: Dtype, function: Function) -> str:
        def fits(name: str) -> bool:
            others = self._functions[name].items()
            return all(d != dtype and f.parameters == function.parameters for d, f in others)

        name = next(filter(fits, self._granted[wish]), None) or self._names.fresh(wish)
        self._granted[wish].append(name)
        self._functions[name][dtype] = function
        self._by_content.setdefault(_content(dtype, function), name)
        return name

    def find(self, dtype: Dtype, function: Function) -> str | None:
        """The first function that has the same program and as many parameters."""
        if name := self._by_content.get(_content(dtype, function)):
            self.called.add(name)
        return name

    def define_both(self, wish: str, variants: Variants) -> str:
        """The name of one function for both dtypes: an earlier one, if that has these programs."""
        found = {self.find(dtype, variants[dtype]) for dtype in DTYPES}
        if len(found) > 1 or None in found:
            found = {self.define(wish, dtype, variants[dtype]) for dtype in DTYPES}
        [name] = filter(None, found)
        return name

    @property
    def last(self) -> str:
        return next(reversed(self._functions), "")

    def finish(self) -> dict[str, Variants]:
        """Every function after those that it calls, with a call wherever steps would repeat."""
        written = [(n, d, f) for n, each in self._functions.items() for d, f in each.items()]
        parts = {(name, d): _parts(f.program, len(f.parameters)) for name, d, f in written}
        uses = Counter((dtype, part.body) for (_, dtype), found in parts.items() for part in found)
        # For a body: its function, and which operand goes to each of that function's parameters.
        known: dict[tuple[Dtype, Program], tuple[str, Sequence[int | None]]] = {}
        order: dict[str, None] = {}
        for name, dtype, function in written:
            steps, count = list(function.program.steps), len(function.parameters)
            for part in (part for part in parts[name, dtype] if uses[dtype, part.body] > 1):
                if (dtype, part.body) not in known and not part.suffix:
                    place = {operand: k for k, operand in enumerate(part.operands)}
                    known[dtype, part.body] = name, [place.get(a) for a in arguments(count)]
                    continue
                if (dtype, part.body) not in known:
                    atom = Function([f"x{k}" for k in range(len(part.operands))], part.body)
                    made = self.define(name + part.suffix, dtype, atom)
                    known[dtype, part.body] = made, range(len(part.operands))
                callee, picks = known[dtype, part.body]
                # Python takes the dtype from a first parameter, even one that no step reads.
                passed = (Argument(0) if k is None else part.operands[k] for k in picks)
                steps[part.position] = Step(CALL + callee, tuple(passed))
                self.called.add(callee)
                order[callee] = None
                if not part.suffix:
                    break
            program = _in_order(Program(tuple(steps), function.program.results), count)
            self._functions[name][dtype] = replace(function, program=program)
            if dtype == list(self._functions[name])[-1]:
                order[name] = None
        return {name: self._functions[name] for name in order}


def merged(variants: Variants) -> Function | None:
    """One function for both dtypes, if their programs allow it."""
    if len(variants) < 2:
        return None
    single, double = variants["float32"], variants["float64"]
    program = paired(single.program, double.program)
    if program is None:
        return None
    return Function(double.parameters, program, _notes(single.notes, double.notes))


def _notes(single: Sequence[str], double: Sequence[str]) -> list[str]:
    """Numbers that differ, as the ends of a branch often do, become `float32's|float64's`."""
    first, second = ([note.split(" ") for note in notes] for notes in (single, double))
    if [_NUMBER.sub("", note) for note in single] != [_NUMBER.sub("", note) for note in double]:
        return [
            *(note if note in double else f"float32: {note}" for note in single),
            *(f"float64: {note}" for note in double if note not in single),
        ]
    lines = (zip(*pair, strict=True) for pair in zip(first, second, strict=True))
    return [" ".join("|".join(dict.fromkeys(words)) for words in line) for line in lines]


def _content(dtype: Dtype, function: Function) -> object:
    count = len(function.parameters)
    return dtype, count, _in_order(function.program, count)


@functools.lru_cache(_REMEMBERED)
def _in_order(program: Program, count: int) -> Program:
    """With no step that is not needed, and no calls."""
    return extract(replace(program, calls=()), program.results, arguments(count))


@functools.lru_cache(_REMEMBERED)
def _parts(program: Program, count: int) -> list[_Part]:
    """The whole function, then each atom. An atom's steps are taken from the function itself, so
    a call changes no rounding that was chosen for it here."""
    cuts = [("", program.results[0], arguments(count))]
    cuts = cuts if len(program.results) == 1 else []
    # Numbered, since a call's own name differs between the dtypes, which would part their hosts.
    for k, call in enumerate(program.calls, 1):
        given = [operand for operand in call.operands if not is_condition(program, operand)]
        cuts += [(f"_atom{k}", r, given) for r in call.results if not is_condition(program, r)]
    found: dict[tuple[Operand, Program], _Part] = {}
    program = replace(program, calls=())
    for suffix, result, given in cuts:
        operands = inputs(program, result, given)
        if isinstance(result, Temporary) and operands and set(operands) <= set(given):
            body = extract(program, [result], operands)
            if len(body.steps) >= _FEWEST_STEPS:
                found.setdefault((result, body), _Part(suffix, result.position, operands, body))
    return list(found.values())
