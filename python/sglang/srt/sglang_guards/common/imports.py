"""Runs a callback right after a module is imported, without importing it."""

from __future__ import annotations

import sys
from _thread import get_ident
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Callback = Callable[[ModuleType], object]

_waiting: dict[str, list[Callback]] = {}


def after_import(module_name: str, callback: Callback) -> None:
    """Calls `callback(module)` once: now if the module is imported, else as soon as it is.

    Callbacks run in the order given, before the importer gets the module. An error in one fails the import.
    """
    module = sys.modules.get(module_name)
    if module is not None and module_name not in _waiting:
        callback(module)
        return
    _waiting.setdefault(module_name, []).append(callback)
    # Stay in front: a finder ahead of ours, such as an editable install's, would answer without asking us.
    if sys.meta_path[:1] != [_FINDER]:
        sys.meta_path[:] = [_FINDER, *(finder for finder in sys.meta_path if finder is not _FINDER)]


class _Finder:
    """Lets the other finders find a module, then wraps its loader."""

    def __init__(self) -> None:
        self._asking: set[tuple[int, str]] = set()

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another finder that delegates as we do will ask us back.
        question = (get_ident(), fullname)
        if fullname not in _waiting or question in self._asking:
            return None
        self._asking.add(question)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(fullname, path, target) for finder in finders)), None)
        finally:
            self._asking.discard(question)
        if spec is not None:
            spec.loader = _Loader(spec.name, spec.loader or _NamespaceLoader())  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, name: str, loader: Any) -> None:
        self._name = name
        self._loader = loader

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._loader, attribute)

    def exec_module(self, module: ModuleType) -> None:
        # The module keeps its true loader, which inspect and importlib.resources rely on.
        spec: Any = module.__spec__
        if spec is not None and spec.loader is self:
            spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        # Callbacks stay listed until all have run, so that a second try at a failed import gets them too.
        for callback in _waiting.get(self._name, ()):
            callback(sys.modules.get(self._name, module))
        _waiting.pop(self._name, None)


class _NamespaceLoader:
    """A namespace package has no loader and no code."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        return None


_FINDER = _Finder()
