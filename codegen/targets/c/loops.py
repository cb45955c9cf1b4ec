"""A kernel's loop over arrays, laid out as `gen_ops_kernel` in the run time's kernel.h asks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gen_ops.symbolic.expr import postorder
from gen_ops.symbolic.naming import Wrt

from ...program import (
    WORTH_WRITING_OUT,
    Argument,
    Constant,
    Dtype,
    Kernel,
    Operand,
    Program,
    Step,
    Temporary,
)
from ...spec import OpSpec
from ..environment import render_template
from ..printer import CALL
from ..programs import arguments, extract, needed
from ..sharing import Function, Library
from .functions import RARE, argument_names, block, by_dtype, calls, is_made_of
from .spelling import SUFFIX, CPrinter
from .vector import VectorForm

_LONG = 600  # multiplications: enough work to keep a processor busy with one vector
_ROLES = ("hoist", "rare", "loop", "loop_whole", "loop_mixed", "choose")  # callees first
_HEADS, _FEW = 2, 2


class Fields(NamedTuple):
    """The arguments of `GEN_OPS_FIELDS`."""

    variables: int
    params: int
    hoisted: int
    results: int
    cost: int
    loop: str
    rare: str
    hoist: str
    heads: int


def functions_of(loops: Mapping[Dtype, Loop]) -> list[str]:
    roles = ({d: x.functions[r] for d, x in loops.items() if r in x.functions} for r in _ROLES)
    return list(map(by_dtype, filter(None, roles)))


def both_fields(loops: Mapping[Dtype, Loop], trusts_float64: bool) -> Sequence[Fields]:
    """The float64 kernel may compute float32's rare elements."""
    double = loops["float64"].fields
    if "float32" not in loops:
        return double._replace(hoisted=0, loop="none", rare="NULL", hoist="none"), double
    single = loops["float32"].fields
    if trusts_float64 and "NULL" not in (single.rare, double.rare):
        single = single._replace(rare=double.rare)
    return single, double._replace(cost=single.cost)  # which is only a guide for sharing out work


class Loop:
    """The C functions behind one kernel and dtype, by their roles.

    `parts` are the kernels of its single partials, whose steps go into `library`. With the `rows`
    of a `Product`, the vector's entries come before the op's variables. A `tag` tells the functions
    of a kernel's second loop in one dtype from those of its first.
    """

    def __init__(
        self,
        spec: OpSpec,
        kernel: Kernel,
        dtype: Dtype,
        library: Library,
        parts: Sequence[Kernel],
        rows: Sequence[Sequence[Wrt]] = (),
        tag: str = "",
    ) -> None:
        self._name = name = kernel.name + tag
        self._dtype, self._library, self._tag = dtype, library, tag
        self._form = form = VectorForm(spec, kernel, dtype)
        self._parts = {p.name: form if p == kernel else VectorForm(spec, p, dtype) for p in parts}
        self._rows = [[*map(kernel.partials.index, row)] for row in rows]
        self._along = len(rows[0]) if rows else 0
        self._variables = argument_names(spec)
        self._given = self._names(form)
        # A gradient rule has a head gradient for each order, and a product's vector stands for one.
        self._heads = min(_HEADS, min(map(len, kernel.partials)) - bool(rows))
        inputs, results = self._along + len(self._given), len(rows) or len(parts)

        self.functions: dict[str, str] = {}
        for variant in form.variants:
            role, body = f"loop_{variant}".rstrip("_"), self._stores(self._element(variant))
            macro = "GEN_OPS_LONG_LOOP" if form.cost > _LONG else "GEN_OPS_LOOP"
            head = f"{macro}({role}_{name}, {inputs}, {results})"
            self.functions[role] = block(head, body)
        if len(form.variant("").results) > len(parts):
            head = f"GEN_OPS_ELEMENT(rare_{name}, {inputs})"
            self.functions["rare"] = block(head, self._stores(calls(spec, parts), is_hot=False))
        if form.hoisted:
            first = inputs - len(form.hoisted)
            lines = [f"out[{k}][i] = {{}};" for k in range(len(form.hoisted))]
            body = self._lines(extract(form.program, form.hoisted, form.variables), lines)
            self.functions["hoist"] = block(f"GEN_OPS_ELEMENT(hoist_{name}, {first})", body)
        if form.variants[1:]:
            self.functions["choose"] = self._choose()

        self.fields = Fields(
            self._along + len(spec.variables),
            len(spec.params),
            len(form.hoisted),
            results,
            form.cost,
            loop=f"{'choose' if form.variants[1:] else 'loop'}_{name}",
            rare=f"rare_{name}_{SUFFIX[dtype]}" if "rare" in self.functions else "NULL",
            hoist=f"hoist_{name}" if form.hoisted else "none",
            heads=self._heads,
        )

    def _names(self, form: VectorForm) -> list[str]:
        return [*self._variables, *(f"hoisted{k}" for k in range(len(form.hoisted)))]

    def _element(self, variant: str) -> Program:
        """The partials of one element: by calls, unless the kernel shares more than they could."""
        form, joint = self._form, self._form.variant(variant)
        alone = [part.variant(variant) for part in self._parts.values()]
        hoisted = form.hoisted_steps()
        has_hoisted = all(h in hoisted for p in self._parts.values() for h in p.hoisted_steps())
        is_shorter = self._size(joint) + WORTH_WRITING_OUT < self._size(*alone)
        if is_shorter or not (has_hoisted and is_made_of(joint, alone, len(form.variables))):
            return extract(joint, joint.results, form.given)
        steps = []
        for (name, part), program in zip(self._parts.items(), alone, strict=True):
            passed = [
                Argument(len(form.variables) + hoisted.index(h)) for h in part.hoisted_steps()
            ]
            passed += [Argument(len(form.given))] * len(program.results[1:])
            names = self._names(part) + [RARE] * len(program.results[1:])
            function = Function(names, extract(program, program.results, part.given))
            callee = self._library.find(self._dtype, function)
            callee = callee or self._library.define(
                f"{variant or 'usual'}_{name}{self._tag}", self._dtype, function
            )
            steps.append(Step(CALL + callee, (*form.variables, *passed)))
        return Program(tuple(steps), tuple(map(Temporary, range(len(steps)))))

    def _size(self, *programs: Program) -> int:
        return len(postorder(x for program in programs for x in program.graphs(self._variables)))

    def _stores(self, partials: Program, is_hot: bool = True) -> list[str]:
        """Multiply by the heads, and by the vector if there is one."""
        steps, count = list(partials.steps), len(self._parts)
        factors = arguments(len(self._given) + 1 + _HEADS + self._along)[len(self._given) + 1 :]
        heads, vector = factors[: self._heads], factors[_HEADS:]

        def add(op: str, *read: Operand) -> Operand:
            steps.append(Step(op, read))
            return Temporary(len(steps) - 1)

        def times(k: int, *by: Operand) -> Operand:
            ones = [Constant(1)] * (_HEADS - len(by))
            return (
                add("times_heads", *by, *ones, partials.results[k]) if by else partials.results[k]
            )

        results = [] if self._rows else [times(k, *heads) for k in range(count)]
        for row in self._rows:
            total, *terms = (times(k, *heads, entry) for k, entry in zip(row, vector, strict=True))
            for term in terms:
                total = add("add", total, term)
            results.append(total)
        lines = [f"out[{k}][i] = {{}};" for k in range(len(results))]
        program = Program(tuple(steps), (*results, *partials.results[count:]))
        # A compiler loads an operand again after a store, and then shares no step between results.
        return self._lines(program, [*lines, f"*{RARE} = {{}};"], shares=is_hot and len(lines) > 1)

    def _lines(
        self, program: Program, uses: Sequence[str], depth: int = 1, shares: bool = False
    ) -> list[str]:
        """Load what `program` reads of element `i`, and put its results into the lines `uses`."""
        steps = [program.steps[position] for position in needed(program, program.results)]
        used = {*program.results, *(operand for step in steps for operand in step.operands)}
        places = [f"in[{self._along + k}][i]" for k in range(len(self._given))]
        # A few that are only handed to a function need no names.
        is_short = len(places) <= _FEW and any(step.op.startswith(CALL) for step in steps)
        is_short &= not shares
        pairs = enumerate(zip(self._given, places, strict=True) if not is_short else ())
        loads = [f"{name} = {place}" for k, (name, place) in pairs if Argument(k) in used]
        names = [*(places if is_short else self._given), RARE]
        names += (f"head[{k}][i]" for k in range(_HEADS))
        names += (f"in[{k}][i]" for k in range(self._along))
        printer = CPrinter(program, names)
        body = printer.statements(
            list(zip(uses, printer.program.results, strict=False)), depth=depth
        )
        return [f"const gen_real {', '.join(loads)};", *body] if loads else body

    def _choose(self) -> str:
        form, tested = self._form, self._form.exponents
        uses = ["others |= !gen_is_small_whole({});"] * len(tested)
        if form.switch is not None:
            tested, uses = [form.switch] * 2, ["others |= !{};", "whole |= {};"]
        tests = extract(form.program, tested, form.given)
        lines, mixed = self._lines(tests, uses, depth=2), "mixed" in form.variants
        return render_template("c/choose.c.j2", name=self._name, lines=lines, mixed=mixed).rstrip()
