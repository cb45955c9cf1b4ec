"""Values nested in tuples, lists and dicts. None holds no value; anything else is a leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Tree: TypeAlias = Any


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item) for item in tree]
        return getattr(tree, "_make", list if isinstance(tree, list) else tuple)(items)
    return None if tree is None else function(tree)


def leaves(tree: Tree) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def rebuilt(tree: Tree, new_leaves: Iterable[Any]) -> Tree:
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), tree)


def matching_leaves(pattern: Tree, tree: Tree, what: str) -> list[Any]:
    """What `tree` holds at each leaf of `pattern`. A dict's keys may come in any order."""
    if isinstance(pattern, dict):
        if not isinstance(tree, dict) or tree.keys() != pattern.keys():
            raise ValueError(f"{what} should be a dict with the keys {list(pattern)}")
        pairs = [(item, tree[key]) for key, item in pattern.items()]
    elif isinstance(pattern, list | tuple):
        if not isinstance(tree, list | tuple) or len(tree) != len(pattern):
            raise ValueError(f"{what} should be a tuple or list of length {len(pattern)}")
        pairs = list(zip(pattern, tree, strict=True))
    else:
        return [] if pattern is None else [tree]
    return [leaf for a, b in pairs for leaf in matching_leaves(a, b, what)]
