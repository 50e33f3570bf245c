"""Hooks into SGLang that the verdict rests on. One whose target is gone says so, and no pass can follow."""

import functools
import importlib.util
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..common.imports import after_import
from . import events


def hook(module_name: str, change: Callable[[Any], object], *names: str) -> None:
    """Calls `change(module)` once it is imported. `names` are what that replaces, as `Class.method`."""

    def change_if_whole(module: Any) -> None:
        gone = [name for name in names if not _has(module, name)]
        for name in gone:
            events.emit(events.HookLost(f"{module_name}.{name}"))
        if not gone:
            change(module)

    if _is_gone(module_name):
        events.emit(events.HookLost(module_name))
    after_import(module_name, change_if_whole)


def wrap(module_name: str, name: str, call: Callable[..., Any]) -> None:
    """Sends each call of a function or `Class.method` to `call(original, *args, **kwargs)`."""

    def replace(module: Any) -> None:
        path, _, bare = name.rpartition(".")
        owner = operator.attrgetter(path)(module) if path else module
        original = getattr(owner, bare)
        setattr(
            owner, bare, functools.wraps(original)(lambda *args, **kwargs: call(original, *args, **kwargs))
        )

    hook(module_name, replace, name)


def _has(module: Any, name: str) -> bool:
    try:
        operator.attrgetter(name)(module)
    except AttributeError:
        return False
    return True


def _is_gone(module_name: str) -> bool:
    """Without importing anything. The simulation also runs with no SGLang at all."""
    package, *parts = module_name.split(".")
    spec = importlib.util.find_spec(package)
    paths = [Path(folder, *parts) for folder in (spec and spec.submodule_search_locations) or ()]
    return bool(paths) and not any(path.is_dir() or path.with_suffix(".py").is_file() for path in paths)
