"""Lets many ranks run on a few cores: less importing, shared memory pages and no spinning."""

import contextlib
import functools
import gc
import importlib
import inspect
import linecache
import multiprocessing
import pkgutil
import re
import sys
import time
from collections import UserDict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ...common.imports import after_import
from ...inventory import hooked
from ...trace import hooking

_NAP_SECONDS = 0.004
_MODELS = "sglang.srt.models."
_PROCESSORS = "sglang.srt.multimodal.processors."


def import_only(architectures: list[str]) -> None:
    """SGLang imports hundreds of model and processor files to find one. Hides those of other models."""
    iter_modules = pkgutil.iter_modules

    def relevant_modules(path: Any = None, prefix: str = "") -> Iterator[pkgutil.ModuleInfo]:
        modules = list(iter_modules(path, prefix))
        if prefix in (_MODELS, _PROCESSORS) and (stems := _files_naming(tuple(architectures), path[0])):
            # A draft model's file is named after its target's, or after its family.
            stems += tuple(f"{stem.partition('_')[0]}_nextn" for stem in stems)
            modules = [module for module in modules if module.name.removeprefix(prefix).startswith(stems)]
        return iter(modules)

    def find_the_rest_on_demand(model_registry: Any) -> Any:
        model_registry.models = _ModelClasses(model_registry.models)
        return model_registry

    pkgutil.iter_modules = relevant_modules
    hooking.replace(hooked.MODEL_REGISTRY, find_the_rest_on_demand)


class _ModelClasses(UserDict[str, Any]):
    """SGLang renames architectures, a draft's above all, so it may ask for one whose file was hidden."""

    def __contains__(self, name: object) -> bool:
        if name not in self.data:
            self.data = _classes_in_files_mentioning(str(name)) | self.data
        return name in self.data

    def __missing__(self, name: str) -> Any:
        if name in self:
            return self.data[name]
        raise KeyError(name)


@functools.cache
def _classes_in_files_mentioning(name: str) -> dict[str, Any]:
    folder = sys.modules[_MODELS.rstrip(".")].__path__[0]
    classes: dict[str, Any] = {}
    for stem in _files_naming((name,), folder) or _files_matching(rf"\b{re.escape(name)}\b", folder):
        # SGLang, too, passes over a file that cannot be imported.
        with contextlib.suppress(Exception):
            entry = importlib.import_module(_MODELS + stem).EntryClass
            classes |= {each.__name__: each for each in (entry if isinstance(entry, list) else [entry])}
    return classes


def _files_naming(architectures: tuple[str, ...], folder: str) -> tuple[str, ...]:
    names = "|".join(map(re.escape, architectures))
    pattern = rf"\b({names})\b" if folder.endswith("processors") else rf"\nclass ({names})\b"
    return _files_matching(pattern, folder)


@functools.cache
def _files_matching(pattern: str, folder: str) -> tuple[str, ...]:
    mention = re.compile(pattern)
    return tuple(path.stem for path in Path(folder).glob("*.py") if mention.search(path.read_text("utf-8")))


def share_imports() -> None:
    """Forks the server's processes from one that has done the importing, which real CUDA would not survive.

    That one starts afresh, so SGLang's modules still read the environment as the launcher has set it.
    """

    def start(process: Any) -> Any:
        method = "fork" if multiprocessing.parent_process() else "forkserver"
        context: Any = multiprocessing.get_context(method)
        return context.Process._Popen(process)

    multiprocessing.set_forkserver_preload([f"{__package__}.preload"])
    multiprocessing.Process._Popen = staticmethod(start)  # type: ignore[method-assign,assignment]


def share_tokenizers() -> None:
    """Each rank loads the same tokenizer up to six times, at a second apiece."""
    loaded = {}

    def load_once(load: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        key = str(path), bool(kwargs.get("trust_remote_code")), kwargs.get("tokenizer_mode", "auto")
        if key not in loaded:
            loaded[key] = load(path, *args, **kwargs)
        return loaded[key]

    hooking.wrap(hooked.GET_TOKENIZER, load_once)


def skip_reading_sources() -> None:
    """Triton tokenises every kernel's source as it is defined, and torch looks up each operator's line."""

    def source_lines(function: Any) -> tuple[list[str], int]:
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

    quick = SimpleNamespace(**vars(inspect) | {"getsourcelines": source_lines})
    after_import("triton.runtime.jit", lambda module: vars(module).update(inspect=quick))
    after_import("torch._library.utils", lambda module: vars(module).update(get_source=lambda depth: ""))


def skip_collections() -> None:
    """SGLang collects garbage around each graph and at its start, which takes seconds."""
    gc.collect = lambda generation=2: 0
    gc.get_objects = lambda generation=None: []  # It counts them for its log.


def nap_when_polling() -> None:
    """SGLang polls its sockets in a tight loop, which takes a whole core from ranks that share a few."""

    def slow_down(module: Any) -> None:
        receive = module.Socket.recv

        def receive_or_nap(socket: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return receive(socket, *args, **kwargs)
            except module.zmq.Again:
                time.sleep(_NAP_SECONDS)
                raise

        module.Socket.recv = receive_or_nap

    after_import("zmq.sugar.socket", slow_down)
