"""One loop for all the kernels of a pass, compiled for the dtypes of its arrays.

It reads and writes them where they lie, and its kernels share their steps. It calls the same
functions of an element as the op's own loops do, so the results have the same bits.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .compiler import Compiler, Sources, Unavailable
from .runtime import SOURCES

FEWEST_ELEMENTS = 1 << 17  # of a call that repays a tenth of a second of compiling
STREAMED_BYTES = 1 << 25  # as in `src/stream.h`
# By the codes of `src/storage.h`.
ITEM_SIZES = 4, 8, 2, 2, 8, 1
_TYPES = "float", "double", "uint16_t", "uint16_t", "int64_t", "uint8_t"
BFLOAT16, FLOAT16 = 2, 3
_FORMATS = {BFLOAT16: "bfloat16", FLOAT16: "float16"}
_HEADS, _CACHE_LINE = 2, 64
# A row is taken in runs, of which the last may overlap the one before it. The flags of a run fill
# one vector: see `src/kernel.h`.
_TEXT = """#include "gen-ops-kernel.h"
#undef GEN_OPS_KERNEL
#define GEN_OPS_KERNEL(name) static const gen_ops_kernel unused_##name[]
#include "{file}"
{headers}
GEN_INLINE bool element(char *const *row, ptrdiff_t i, {real} (*own)[{run}], ptrdiff_t lane) {{
    typedef {real} real;
    real one = 1;
    bool rare = false;
    {element}
    return rare;
}}

bool gen_ops_fused(char *const *at, const ptrdiff_t *down, char *const *next, ptrdiff_t rows,
                   ptrdiff_t n) {{
    enum {{ RUN = {run} }};
    union {{ uint{flag}_t each[RUN]; uint64_t words[8]; }} flags = {{0}};
    volatile uint{flag}_t hidden = 1; /* or flags that are never set would be left out */
    const uint{flag}_t one = hidden;
    for (ptrdiff_t k = 0; k < rows; k++) {{
        char *const row[] = {{{row}}};
        const uintptr_t ahead[] = {{{ahead}}};
        for (ptrdiff_t done = 0; done < n; done += RUN) {{
            const ptrdiff_t start = done < n - RUN ? done : n - RUN;
            _Alignas(64) {real} own[{kept}][RUN];
            {prefetches}
            GEN_OPS_VECTORIZE
            for (ptrdiff_t i = 0; i < RUN; i++)
                flags.each[i] = (flags.each[i] | element(row, start + i, own, i)) & one;
            {stores}
        }}
    }}
    uint64_t any = 0;
    for (int i = 0; i < 8; i++) any |= flags.words[i];
    return !any;
}}
"""


class Call(NamedTuple):
    """Of one kernel. The numbers in its lists are positions among the loop's arrays."""

    name: str
    heads: Sequence[int]
    own_heads: int  # how many of them its loop can multiply by
    given: Sequence[int]  # its variables and hoisted values
    outputs: Sequence[int | None]  # for each result, the output that it is a term of


class Loop(NamedTuple):
    size: int  # of the numbers that it computes in
    calls: Sequence[Call]
    stored: Sequence[int]  # the code of each array
    prefetched: Sequence[int]
    streamed: Sequence[int]  # outputs that go past the cache, a run at a time
    run: int


@functools.cache
def header(name: str) -> str:
    return (SOURCES / name).read_text(encoding="utf-8")


class Fuser:
    """Compiles texts that include one generated C file, and that define `gen_ops_fused`."""

    def __init__(self, sources: Sources) -> None:
        self._sources, self.file = sources, sources.name
        self.code = sources.texts[sources.paths[0]].decode()
        self.build = functools.cache(self._build)

    def _build(self, text: str) -> int:
        """The function's address, or 0."""
        path = self._sources.paths[0].with_name("gen-ops-fused.c")
        sources = Sources([path], {path: text.encode(), **self._sources.texts})
        try:
            shared = Compiler.find().load(sources)
        except Unavailable:  # as with a cache that is read-only; the op's own kernels serve
            return 0
        return ctypes.addressof(ctypes.c_char.in_dll(shared, "gen_ops_fused"))


def build_loop(fuser: Fuser, loop: Loop) -> int:
    """The address of a `fused_loop` of `src/grid.c`, or 0 if there is none."""
    for name, *_ in loop.calls:
        # The other loops are too long to gain by it, or are chosen by the params.
        if f"GEN_OPS_LOOP(loop_{name}," not in fuser.code or f"(choose_{name})" in fuser.code:
            return 0
    return fuser.build(_text(fuser.file, loop))


def _text(file: str, loop: Loop) -> str:
    arrays, sizes = range(len(loop.stored)), [ITEM_SIZES[code] for code in loop.stored]
    stores = _stores(loop)
    return _TEXT.format(
        file=file,
        headers=header("formats.h") + header("stream.h") * bool(loop.streamed),
        kept=len(stores) or 1,
        stores=" ".join(store.format(f"own[{k}]") for k, store in enumerate(stores.values())),
        real=_TYPES[loop.size == 8],
        element="\n    ".join(_element(loop, [*stores])),
        run=loop.run,
        flag=8 * _CACHE_LINE // loop.run,
        row=", ".join(f"at[{a}] + k * down[{a}]" for a in arrays),
        ahead=", ".join(f"(uintptr_t)next[{a}] + k * down[{a}]" for a in arrays),
        prefetches=" ".join(
            f"__builtin_prefetch((void *)(ahead[{a}] + start * {sizes[a]} + {offset}));"
            for a in loop.prefetched
            for offset in range(0, loop.run * sizes[a], _CACHE_LINE)
        ),
    )


def _stores(loop: Loop) -> dict[int, str]:
    """For each output that is gathered a run at a time, the statement that then stores that run.
    Rounding to bfloat16 inside the loop would lengthen the chain that each vector waits on."""
    outputs = (a for call in loop.calls for a in call.outputs if a is not None)
    return {
        a: f"stream(row[{a}] + start * {loop.size}, (char *){{}}, sizeof *own);"
        if a in loop.streamed
        else f"run_to_bfloat16((uint16_t *)row[{a}] + start, {{}}, RUN);"
        for a in outputs
        if a in loop.streamed or loop.stored[a] == BFLOAT16
    }


def _element(loop: Loop, gathered: Sequence[int]) -> Iterator[str]:
    stored, suffix = loop.stored, f"f{8 * loop.size}"

    def place(a: int) -> str:
        return f"(({_TYPES[stored[a]]} *)row[{a}])[i]"

    def converted(way: str, a: int, value: str) -> str:
        return f"{way}_{_FORMATS[stored[a]]}({value})" if stored[a] in _FORMATS else value

    for a in sorted({a for call in loop.calls for a in (*call.heads, *call.given)}):
        yield f"real x{a} = {converted('from', a, place(a))};"
    sums: dict[int, list[str]] = {}
    for k, call in enumerate(loop.calls):
        heads = [*(f"x{a}" for a in call.heads), "one", "one"][:_HEADS]
        is_apart = len(call.heads) > call.own_heads
        results = [f"y{k}_{i}" for i in range(len(call.outputs))]
        names = [*(["one"] * _HEADS if is_apart else heads), *(f"x{a}" for a in call.given)]
        yield f"real {', '.join(results)}, *const a{k}[] = {{&{', &'.join(names + results)}}};"
        yield f"rare |= loop_{call.name}_flag_{suffix}(0, a{k});"
        for output, y in zip(call.outputs, results, strict=True):
            if output is not None:
                term = f"gen_times_heads_{suffix}({', '.join(heads)}, {y})" if is_apart else y
                sums.setdefault(output, []).append(term)
    for a, terms in sums.items():
        total = " + ".join(terms)
        if a in gathered:
            yield f"own[{gathered.index(a)}][lane] = {total};"
        else:
            yield f"{place(a)} = {converted('to', a, total)};"
