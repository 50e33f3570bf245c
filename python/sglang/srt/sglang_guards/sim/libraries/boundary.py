"""Cuts a fetched library off where it would load compiled code, in whichever of three ways it does that."""

import sys
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES, FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import tvm_ffi

from ...common.imports import after_import
from ...trace import events, frames
from .. import gaps
from ..fetch.libraries import Library
from .records import Kernel

# Each is called with every Python module of a library, once that has run.
on_import: list[Callable[[ModuleType], None]] = []
# By package, the names that only the pinned version has, for when an older one is run.
newer: dict[str, dict[str, Any]] = {}


class Compiled:
    """A compiled module. Without a list of its exports, it has whatever is asked for."""

    def __init__(self, name: str, exports: set[str] | None = None) -> None:
        self._name, self._exports = name, exports

    def __getattr__(self, export: str) -> Kernel:
        if export.startswith("__") or (self._exports is not None and export not in self._exports):
            raise AttributeError(f"{self._name} has no {export}", name=export, obj=self)
        kernel = vars(self)[export] = Kernel(f"{self._name}.{export}")
        return kernel

    __getitem__ = __getattr__


def install(libraries: list[Library]) -> None:
    folders = [str(library.folder) for library in libraries]
    gaps.library_folders = tuple(folders)
    sys.path[:0] = folders
    sys.path_hooks.insert(0, _finder)
    torch.ops.load_library = _unless_fetched(torch.ops.load_library, load_operators)  # type: ignore[method-assign]
    tvm_ffi.load_module = _unless_fetched(tvm_ffi.load_module, _load_ffi)
    _skip_fake_registrations()
    for library in libraries:
        if library.version != library.pinned:
            for package in library.folder.glob("*/__init__.py"):
                gaps.substitutes.add(package.parent.name)
                after_import(package.parent.name, _add_newer_names)


def _package_of(file: Path) -> str:
    folder = next(folder for folder in gaps.library_folders if file.is_relative_to(folder))
    return file.relative_to(folder).parts[0]


def load_operators(file: Path) -> None:
    """Fills the library's namespace in `torch.ops`."""
    namespace = _package_of(file) + "_legacy" * ("legacy" in file.name)
    earlier = getattr(vars(torch.ops).get(namespace), "__dict__", {}).get("_exports", ())
    setattr(torch.ops, namespace, Compiled(namespace, {*earlier, *file.read_text().split()}))


def _load_ffi(file: Path) -> Compiled:
    return Compiled(_package_of(file), set(file.read_text().split()))


def _unless_fetched(load: Callable[..., Any], instead: Callable[[Path], Any]) -> Any:
    return lambda path, *args, **kwargs: (
        instead(Path(path)) if str(path).startswith(gaps.library_folders) else load(path, *args, **kwargs)
    )


def _finder(folder: str) -> FileFinder:
    if not folder.startswith(gaps.library_folders):
        raise ImportError
    return FileFinder(folder, (_ExtensionLoader, EXTENSION_SUFFIXES), (_PythonLoader, [".py"]))  # type: ignore[arg-type]


class _PythonLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for change in on_import:
            change(module)


class _ExtensionLoader:
    def __init__(self, name: str, path: str) -> None:
        self._file = Path(path)

    def create_module(self, spec: ModuleSpec) -> None: ...

    def exec_module(self, module: Any) -> None:
        load_operators(self._file)
        module.__getattr__ = Compiled(_package_of(self._file)).__getattr__


def _skip_fake_registrations() -> None:
    """They serve `torch.compile`, which is off, and torch's dispatcher has not heard of these operators."""
    register_fake = torch.library.register_fake

    def unless_compiled(op: Any, func: Any = None, **options: Any) -> Any:
        if str(op).startswith(("sgl_kernel::", "torchvision::")):
            return func or (lambda function: function)
        return register_fake(op, func, **options)

    torch.library.register_fake = unless_compiled


def _add_newer_names(package: Any) -> None:
    def report_probe(name: str) -> Any:
        if not name.startswith("_") and frames.in_sglang(sys._getframe(1).f_code.co_filename):
            events.emit(events.Probe(f"{package.__name__}.{name}"))
        raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")

    vars(package).update(newer.get(package.__name__, {}))
    vars(package).setdefault("__getattr__", report_probe)
