"""A kernel's loop over arrays, laid out as `gen_ops_kernel` in the run time's kernel.h asks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...program import Argument, Constant, Dtype, Kernel, Operand
from ...spec import OpSpec
from .functions import argument_names, function_name
from .hoisting import cost, hoistable, needed
from .spelling import REAL, SUFFIX, Printer

_HEADS = 2
# These forms vectorise, and hold unless `gen_is_far` of the argument.
_NEAR = {"sin": "sin_near", "cos": "cos_near", "tan": "tan_near"}
_CHEAP_EXPONENTS = 12  # multiplications, which a loop pays twice to learn whether they are whole


class Loop:
    """The lines of each C function behind one kernel and dtype. An unneeded one has none."""

    def __init__(self, spec: OpSpec, kernel: Kernel, dtype: Dtype) -> None:
        self.real, self.suffix = REAL[dtype], SUFFIX[dtype]
        self.name = f"{kernel.name}_{self.suffix}"
        self.results = len(kernel.partials)
        self._program = program = kernel.usual[dtype] or kernel.full[dtype]
        self._printer = Printer(program, dtype, argument_names(spec))
        self._variables = [Argument(k) for k in range(len(spec.variables))]
        self.hoisted = hoistable(program, first_param=len(spec.inputs + spec.data))
        self._given: list[Operand] = [*self._variables, *self.hoisted]
        self.arrays = [
            *(f"head{k}" for k in range(_HEADS)),
            *(f"all_{self._printer.operand(operand)}" for operand in self._given),
            *(f"out{k}" for k in range(self.results)),
        ]
        self._inner = needed(program, program.results, self._given)
        self.cost = cost(program, self._inner)

        self.hoist = self._hoist()
        self.rare = self._rare(function_name(spec, kernel, dtype)) if self._escapes() else []
        self.bodies = {"loop": self._body(_NEAR)}
        # `x**gamma` with gamma = 2 is a multiplication, but only the call says what gamma is.
        self.check_exponents = self._check_exponents()
        if self.check_exponents:
            self.bodies["loop_whole"] = self._body(_NEAR | {"pow": "pow_small_whole"})

    def _operands(self, *ops: str, index: int) -> list[Operand]:
        steps = (self._program.steps[position] for position in self._inner)
        return list(dict.fromkeys(step.operands[index] for step in steps if step.op in ops))

    def _escapes(self) -> list[str]:
        """The conditions under which an element is computed again, by the scalar function."""
        text = self._printer.operand
        far = [self._printer.call("is_far", text(x)) for x in self._operands(*_NEAR, index=0)]
        return [*map(text, self._program.results[self.results :]), *far]

    def _compute(
        self, roots: Sequence[Operand], sources: Mapping[Operand, str], forms: Mapping[str, str]
    ) -> list[str]:
        """Load element `i` of the `sources` that `roots` need, and compute them."""
        positions = needed(self._program, roots, sources)
        used = {*roots, *(o for p in positions for o in self._program.steps[p].operands)}
        loads = [
            f"const {self.real} {self._printer.operand(operand)} = {array}[i];"
            for operand, array in sources.items()
            if operand in used
        ]
        return [*loads, *self._printer.statements(positions, forms)]

    def _body(self, forms: Mapping[str, str]) -> list[str]:
        sources = dict(zip(self._given, self.arrays[_HEADS:], strict=False))
        lines = self._compute(self._program.results, sources, forms)
        lines.append(f"const {self.real} h0 = head0[i], h1 = head1[i];")
        for k, result in enumerate(self._program.results[: self.results]):
            product = self._printer.call("times_heads", "h0", "h1", self._printer.operand(result))
            lines.append(f"out{k}[i] = {product};")
        return [*lines, f"flags[i] = {' | '.join(self._escapes()) or 0};"]

    def _check_exponents(self) -> list[str]:
        exponents = self._operands("pow", index=1)
        if (
            not exponents
            or any(isinstance(exponent, Constant) for exponent in exponents)
            or cost(self._program, needed(self._program, exponents, self._given)) > _CHEAP_EXPONENTS
        ):
            return []
        tests = (self._printer.call("is_small_whole", self._printer.operand(e)) for e in exponents)
        lines = self._compute(exponents, _indexed(self._given), {})
        return [*lines, *(f"others |= !{test};" for test in tests)]

    def _hoist(self) -> list[str]:
        arrays = _indexed(self._given)
        stores = (f"{arrays[v]}[i] = {self._printer.operand(v)};" for v in self.hoisted)
        return [*self._compute(self.hoisted, _indexed(self._variables), {}), *stores]

    def _rare(self, function: str) -> list[str]:
        arguments = ", ".join(f"{array}[i]" for array in _indexed(self._variables).values())
        if self.results == 1:
            lines = [f"const {self.real} out[1] = {{{function}({arguments})}};"]
        else:
            lines = [f"{self.real} out[{self.results}];", f"{function}({arguments}, out);"]
        for k in range(self.results):
            product = self._printer.call("times_heads", "a[0][i]", "a[1][i]", f"out[{k}]")
            lines.append(f"a[{_HEADS + len(self._given) + k}][i] = {product};")
        return lines


def _indexed(operands: Sequence[Operand]) -> dict[Operand, str]:
    return {operand: f"a[{_HEADS + k}]" for k, operand in enumerate(operands)}
