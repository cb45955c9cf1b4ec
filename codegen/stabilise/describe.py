"""The branches of a chosen form in words, for comments and for `gen-ops explain`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from gen_ops.symbolic.expr import Expr, all_of, any_of, call, fold, rebuild
from gen_ops.symbolic.text import to_text

from ..graph.machine import unmarked
from ..program import Outline, Piece
from .choose.assemble import Leaf, leaves
from .choose.losses import FAILS, NEEDS_WORK
from .poles import Beside
from .search import Search

_AT_A_POLE = "the plain form gives NaN or loses digits"
_OPPOSITES = {"lt": "le", "le": "lt"}


def describe(search: Search, besides: Sequence[Beside]) -> tuple[Piece, ...]:
    found = list(leaves(search.tree, search.evidence))
    if len(found) == 1 and not (found[0].position or besides):
        return ()
    near = (
        Piece(to_text(typed, one_line=True), _text(outline), _AT_A_POLE, typed)
        for _, _, typed, outline in besides
    )
    elsewhere = [call("not", beside.typed) for beside in besides]
    return (*near, *(_piece(search, replace(x, path=(*elsewhere, *x.path))) for x in found))


def outline_of(search: Search, besides: Sequence[Beside]) -> Outline | None:
    """With the atoms of every branch."""
    outlines = [*filter(None, [search.outline]), *(beside.outline for beside in besides)]
    atoms = tuple(dict.fromkeys(atom for outline in outlines for atom in outline.atoms))
    return replace(outlines[0], atoms=atoms) if outlines else None


def _text(outline: Outline) -> str:
    names = [f"{name} = {text}" for name, text in outline.cuts]
    names += [f"the atom {atom.name.partition('(')[0]}" for atom in outline.atoms]
    return outline.text + ", with " * bool(names) + ", ".join(names)


def _piece(search: Search, leaf: Leaf) -> Piece:
    tests = (fold(unmarked(test), _positive) for test in leaf.path)
    condition = all_of({_bounded(test): test for test in tests}.values())
    where, reason = to_text(condition, one_line=True) if leaf.path else "", _reason(search, leaf)
    if search.outline and leaf.position == search.base:
        return Piece(where, _text(search.outline), reason, condition)
    form = unmarked(search.candidates[leaf.position].form)
    return Piece(where, to_text(form, one_line=True), reason, condition, form)


def _bounded(test: Expr) -> object:
    """The quantity and the side that a threshold limits. A later one on a path is tighter."""
    sides = [arg if arg.variables else None for arg in test.args]
    return tuple(sides) if test.op in _OPPOSITES and None in sides else test


def _positive(node: Expr, args: list[Expr]) -> Expr:
    inner = args[0] if node.op == "not" else node
    if node.op == "not" and inner.op == "and":
        return any_of(fold(call("not", each), _positive) for each in inner.args)
    if node.op == "not" and inner.op in _OPPOSITES:
        return call(_OPPOSITES[inner.op], *inner.args[::-1])
    return call("ne", *inner.args) if node.op == "not" and inner.op == "eq" else rebuild(node, args)


def _reason(search: Search, leaf: Leaf) -> str:
    plain = search.candidates[0]
    losses = search.losses(plain)[leaf.reached]
    if not leaf.position or not (losses >= NEEDS_WORK).any():
        return ""
    wrong = search.evidence.value(plain.form)[leaf.reached][losses >= FAILS]
    faults = {
        "gives NaN": np.isnan(wrong).any(),
        "overflows": np.isinf(wrong).any(),
        "collapses to 0": (wrong == 0).any(),
        "loses digits": not wrong.size or (np.isfinite(wrong) & (wrong != 0)).any(),
    }
    return "the plain form " + " or ".join(fault for fault, seen in faults.items() if seen)
