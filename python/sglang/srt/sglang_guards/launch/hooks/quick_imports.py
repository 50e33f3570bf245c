"""Spares the libraries work that they do anew at every import."""

import dataclasses
import functools
import inspect
import linecache
import marshal
import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

from ...common import worked_out
from ...common.imports import after_import

# By its text, the marshalled code of each method that `dataclasses` has written.
_methods: dict[str, bytes] = {}
_new_methods: dict[str, bytes] = {}
_METHODS = (__file__, "dataclass methods")


def install() -> None:
    _methods.update(worked_out.read(_METHODS) or {})
    vars(dataclasses)["exec"] = _run_method_text
    quick = SimpleNamespace(**vars(inspect) | {"getsourcelines": _source_lines, "getmodule": _module_of})
    for name in ("triton.runtime.jit", "torch.library"):
        after_import(name, lambda module: vars(module).update(inspect=quick))
    after_import("torch._library.utils", lambda module: vars(module).update(get_source=lambda depth: ""))
    after_import("transformers.utils.import_utils", _keep_import_structure)


def keep_what_was_compiled() -> None:
    if _new_methods:
        worked_out.write(_METHODS, (worked_out.read(_METHODS) or {}) | _new_methods)
        _new_methods.clear()


def _run_method_text(text: str, *namespaces: Any) -> None:
    if text not in _methods:
        _methods[text] = _new_methods[text] = marshal.dumps(compile(text, "<string>", "exec"))
    code: CodeType = marshal.loads(_methods[text])
    exec(code, *namespaces)


def _source_lines(function: Any) -> tuple[list[str], int]:
    """Triton would tokenise every kernel's source as it is defined."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename)
    last = max(line or 0 for _, _, line in code.co_lines())
    if not 0 < code.co_firstlineno < last <= len(lines):
        return inspect.getsourcelines(function)
    indent = len(lines[code.co_firstlineno - 1]) - len(lines[code.co_firstlineno - 1].lstrip())
    # The last statement may go on below its last instruction.
    while last < len(lines) and lines[last][: indent + 1].isspace():
        last += 1
    return lines[code.co_firstlineno - 1 : last], code.co_firstlineno


def _module_of(value: Any) -> Any:
    """Torch would resolve the path of every module there is, to learn which one defines an operator."""
    if isinstance(value, FrameType):
        return sys.modules.get(value.f_globals.get("__name__", ""))
    return inspect.getmodule(value)


def _keep_import_structure(module: Any) -> None:
    """Transformers would read thousands of its own files, to learn which names they export."""
    scan: Callable[[Any], Any] = module.create_import_structure_from_path

    @functools.cache
    def scan_once(path: Any) -> Any:
        if os.path.basename(os.fspath(path).removesuffix("/__init__.py")) != "models":
            return scan(path)
        return worked_out.kept((__file__, _stamps(path), _stamp(module.__file__)), lambda: scan(path))

    module.create_import_structure_from_path = scan_once


def _stamps(path: Any) -> list[tuple[str, int, int]]:
    folders = os.walk(os.fspath(path).removesuffix("/__init__.py"))
    return [
        _stamp(f"{folder}/{name}") for folder, _, names in folders for name in names if name.endswith(".py")
    ]


def _stamp(file: str) -> tuple[str, int, int]:
    facts = os.stat(file)
    return file, facts.st_size, facts.st_mtime_ns
