"""A syntax tree's nodes by their type. Every process of a server waits for this walk, so it is made once."""

from __future__ import annotations

import ast
import collections
import functools
from typing import Any, TypeVar

_Node = TypeVar("_Node", bound=ast.AST)
# One object stands for each of the first three wherever it is used, and the others hold no node.
_NOT_NODES = {"ctx", "op", "ops", "id", "attr", "arg", "type_comment"}


@functools.cache
def _child_fields(kind: type) -> tuple[str, ...]:
    fields: tuple[str, ...] = () if kind is ast.Constant else getattr(kind, "_fields", ())
    return tuple(name for name in fields if name not in _NOT_NODES)


class Index:
    def __init__(self, root: ast.AST) -> None:
        self._parents: dict[ast.AST, ast.AST] = {}
        self._by_type: dict[type, list[Any]] = collections.defaultdict(list)
        queue = [root]
        for node in queue:
            kind: type = type(node)
            self._by_type[kind].append(node)
            for field in _child_fields(kind):
                value = getattr(node, field, None)
                for child in value if type(value) is list else (value,):
                    if isinstance(child, ast.AST):
                        self._parents[child] = node
                        queue.append(child)

    def all(self, kind: type[_Node]) -> list[_Node]:
        """The outer ones first."""
        return self._by_type[kind]

    def way_to(self, node: ast.AST) -> tuple[ast.AST, ...]:
        """From below the root, down to the node."""
        parent = self._parents.get(node)
        return (*self.way_to(parent), node) if parent else ()


@functools.lru_cache(maxsize=16)
def index(root: ast.AST) -> Index:
    """Of a tree that will not be changed."""
    return Index(root)
