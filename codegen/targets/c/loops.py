"""A kernel's loop over arrays, laid out as `gen_ops_kernel` in the run time's kernel.h asks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gen_ops.symbolic.naming import Wrt

from ...program import Argument, Constant, Dtype, Kernel, Operand, Program, Step
from ...spec import OpSpec
from .functions import argument_names, function_name
from .hoisting import cost, deciding, hoistable, needed
from .spelling import REAL, SUFFIX, Printer

_HEADS = 2
# These primitives have a form that vectorises, and holds unless this test of the arguments does.
_FAR = dict.fromkeys(("sin", "cos", "tan"), "is_far")
_FAR |= {op: f"is_far_for_{op}" for op in ("mod", "gamma", "lgamma", "digamma", "polygamma")}
_NEAR = {op: f"{op}_near" for op in _FAR}
_CHEAP_EXPONENTS = 12  # multiplications, which a loop pays twice to learn whether they are whole


class Loop:
    """The lines of each C function behind one kernel and dtype. An unneeded one has none.

    `scalars` are the kernels whose scalar functions give its partials, if it has no such function.
    With the `rows` of a `Product`, the vector's entries come before the op's variables.
    """

    def __init__(
        self,
        spec: OpSpec,
        kernel: Kernel,
        dtype: Dtype,
        scalars: Sequence[Kernel] = (),
        rows: Sequence[Sequence[Wrt]] = (),
    ) -> None:
        self.real, self.suffix = REAL[dtype], SUFFIX[dtype]
        self.name = f"{kernel.name}_{self.suffix}"
        self._partials = len(kernel.partials)
        self._rows = [[*map(kernel.partials.index, row)] for row in rows]
        self._factors = [f"h{k}" for k in range(_HEADS)]
        self._factors += [f"along{k}" for k in range(len(rows[0]) if rows else 0)]
        # A gradient rule has a head gradient for each order, and a product's vector stands for one.
        self.heads = min(_HEADS, min(map(len, kernel.partials)) - bool(rows))
        self.results = len(rows) or self._partials
        self.variables = len(self._factors) - _HEADS + len(spec.variables)
        program, switch = kernel.usual[dtype] or kernel.full[dtype], None
        if kernel.special:
            switch, *results = kernel.special[dtype].results
            program = Program(kernel.special[dtype].steps, tuple(results))
        self._program = program
        self._printer = Printer(program, dtype, argument_names(spec))
        self._variables = [Argument(k) for k in range(len(spec.variables))]
        self.hoisted = hoistable(program, first_param=len(spec.inputs + spec.data))
        self._given: list[Operand] = [*self._variables, *self.hoisted]
        self.arrays = [
            *(f"all_{factor}" for factor in self._factors),
            *(f"all_{self._printer.operand(operand)}" for operand in self._given),
            *(f"out{k}" for k in range(self.results)),
        ]
        self._inner = needed(program, program.results, self._given)
        general = program if switch is None else deciding(program, switch, holds=False)
        self.cost = cost(general, needed(general, general.results, self._given))

        self.hoist = self._hoist()
        functions = {function_name(spec, k, dtype): len(k.partials) for k in scalars or [kernel]}
        self.rare = self._rare(functions) if self._escapes() else []
        self.bodies = {"loop": self._body(general, _NEAR)}
        # `x**gamma` with gamma = 2 is a multiplication, but only the call says what gamma is.
        if switch is not None:
            self.check_exponents = self._check(switch)
            self.bodies["loop_whole"] = self._body(deciding(program, switch, holds=True), _NEAR)
            self.bodies["loop_mixed"] = self._body(program, _NEAR)
        else:
            self.check_exponents = self._check_exponents()
            if self.check_exponents:
                self.bodies["loop_whole"] = self._body(program, _NEAR | {"pow": "pow_small_whole"})

    def _steps(self, *ops: str) -> list[Step]:
        steps = (self._program.steps[position] for position in self._inner)
        return [step for step in steps if step.op in ops]

    def _escapes(self) -> list[str]:
        """The conditions under which an element is computed again, by the scalar function."""
        text = self._printer.operand
        far = (self._printer.call(_FAR[s.op], *map(text, s.operands)) for s in self._steps(*_FAR))
        return [*map(text, self._program.results[self._partials :]), *dict.fromkeys(far)]

    def _compute(
        self,
        roots: Sequence[Operand],
        sources: Mapping[Operand, str],
        forms: Mapping[str, str],
        variant: Program | None = None,
    ) -> list[str]:
        """Load element `i` of the `sources` that `roots` need, and compute them."""
        program = variant or self._program
        positions = needed(program, roots, sources)
        used = {*roots, *(o for p in positions for o in program.steps[p].operands)}
        loads = [self._printer.load(o, f"{array}[i]") for o, array in sources.items() if o in used]
        return [*loads, *self._printer.of(program).statements(positions, forms)]

    def _body(self, variant: Program, forms: Mapping[str, str]) -> list[str]:
        sources = dict(zip(self._given, self.arrays[len(self._factors) :], strict=False))
        tested = [operand for step in self._steps(*_FAR) for operand in step.operands]
        lines = self._compute([*variant.results, *tested], sources, forms, variant)
        partials = [*map(self._printer.operand, self._program.results[: self._partials])]
        lines += self._stores(partials, self.arrays)
        return [*lines, f"flags[i] = {' | '.join(self._escapes()) or 0};"]

    def _stores(self, partials: Sequence[str], arrays: Sequence[str]) -> Iterator[str]:
        """Multiply by the heads, and by the vector if there is one."""
        factors = [f"{array}[i]" for array in arrays[: len(self._factors)]]
        heads, vector = factors[: self.heads], factors[_HEADS:]
        for k, array in enumerate(arrays[-self.results :]):
            pairs = zip(vector, self._rows[k], strict=True) if vector else ()
            terms = [self._times([*heads, entry], partials[i]) for entry, i in pairs]
            yield f"{array}[i] = {' + '.join(terms) or self._times(heads, partials[k])};"

    def _times(self, heads: Sequence[str], partial: str) -> str:
        ones = [self._printer.operand(Constant(1))] * (_HEADS - len(heads))
        return self._printer.call("times_heads", *heads, *ones, partial) if heads else partial

    def _check(self, switch: Operand) -> list[str]:
        test = self._printer.operand(switch)
        lines = self._compute([switch], self._indexed(self._given), {})
        return [*lines, f"others |= !{test};", f"whole |= {test};"]

    def _check_exponents(self) -> list[str]:
        exponents = list(dict.fromkeys(step.operands[1] for step in self._steps("pow")))
        if (
            not exponents
            or any(isinstance(exponent, Constant) for exponent in exponents)
            or cost(self._program, needed(self._program, exponents, self._given)) > _CHEAP_EXPONENTS
        ):
            return []
        tests = (self._printer.call("is_small_whole", self._printer.operand(e)) for e in exponents)
        lines = self._compute(exponents, self._indexed(self._given), {})
        return [*lines, *(f"others |= !{test};" for test in tests)]

    def _hoist(self) -> list[str]:
        arrays = self._indexed(self._given)
        stores = (f"{arrays[v]}[i] = {self._printer.operand(v)};" for v in self.hoisted)
        return [*self._compute(self.hoisted, self._indexed(self._variables), {}), *stores]

    def _rare(self, functions: Mapping[str, int]) -> list[str]:
        """`functions` has the number of partials that each scalar function gives."""
        arguments = ", ".join(f"{array}[i]" for array in self._indexed(self._variables).values())
        lines, first = [f"{self.real} out[{self._partials}];"], 0
        for function, count in functions.items():
            several = f"{function}({arguments}, out + {first});"
            lines.append(several if count > 1 else f"out[{first}] = {function}({arguments});")
            first += count
        arrays = [f"a[{k}]" for k in range(len(self.arrays))]
        return [*lines, *self._stores([f"out[{k}]" for k in range(first)], arrays)]

    def _indexed(self, operands: Sequence[Operand]) -> dict[Operand, str]:
        return {operand: f"a[{k}]" for k, operand in enumerate(operands, len(self._factors))}
