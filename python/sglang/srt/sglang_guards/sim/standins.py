"""Stand-ins for the GPU-only libraries that SGLang imports.

Any name can be imported from one, as SGLang pins the versions that have those names. Calling it takes an
adapter. A feature probe (`hasattr`, `getattr` with a default) finds only what has an adapter.
"""

import dis
import functools
import inspect
import re
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, TypeVar

import torch

from ..trace import events, frames, launches
from . import gaps, libraries, memory
from .libraries import LIBRARIES

_Function = TypeVar("_Function", bound=Callable[..., Any])
# By (library, last part of the name), since releases reach one function through different modules.
_provided: dict[tuple[str, str], Any] = {}
# Private names, and what only a library's build for another device has.
_ELSEWHERE = re.compile(r"^_|_cpu$|^convert_weight_packed$")
_CALLS = {code for name, code in dis.opmap.items() if "CALL" in name}


class _Adapter:
    """Not a bare function, so that a call or an attribute that does not fit fails as the simulation's own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self.default = self  # As in torch.ops.library.name.default

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def provide(names: str, value: Any) -> None:
    """Gives the stand-ins a constant, a class or a host function: `names` is "library.name ..."."""
    for name in names.split():
        _provided[_key(name)] = _Adapter(value) if inspect.isroutine(value) else value


def kernel(names: str, **attributes: Any) -> Callable[[_Function], _Function]:
    """Makes a function the adapter of library kernels. It returns what they would, without computing."""

    def register(adapter: _Function) -> _Function:
        def run(*args: Any, **kwargs: Any) -> Any:
            result = adapter(*args, **kwargs)
            memory.left_uncomputed((*args, *kwargs.values()))
            return result

        for name in names.split():
            provide(name, launches.reported("library", name, run))
            vars(_provided[_key(name)]).update(attributes)
        return adapter

    return register


def in_place(names: str) -> None:
    """Declares library kernels that write into their arguments and return nothing."""
    kernel(names)(lambda *args, **kwargs: None)


def _key(name: str) -> tuple[str, str]:
    return name.partition(".")[0], name.rpartition(".")[2]


def _member(path: str, name: str, caller: FrameType) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    full_name = f"{path}.{name}"
    if _key(full_name) in _provided:
        return _provided[_key(full_name)]
    # A dot or an import statement gets here by its own instruction, a probe by a call.
    if caller.f_code.co_code[caller.f_lasti] in _CALLS and caller.f_code.co_name != "_handle_fromlist":
        if frames.in_sglang(caller.f_code.co_filename) and not _ELSEWHERE.search(name):
            events.emit(events.Probe(full_name))
        raise AttributeError(f"the simulation has no adapter for {full_name}")
    return _stand_in(full_name)


_stand_ins: dict[str, "_StandIn"] = {}


def _stand_in(path: str) -> "_StandIn":
    if path not in _stand_ins:
        _stand_ins[path] = _StandIn(path.rpartition(".")[2], (), {"_path": path})
    return _stand_ins[path]


class _StandIn(type):
    """A class, so that it can serve in an annotation, an `isinstance` or as a base."""

    _path: str

    def __getattr__(cls, name: str) -> Any:
        return _member(cls._path, name, sys._getframe(1))

    def __getitem__(cls, item: Any) -> "_StandIn":
        return cls

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if "_path" not in vars(cls):  # SGLang's own subclass of one.
            return super().__call__(*args, **kwargs)
        caller = sys._getframe(1)
        defining = caller.f_code.co_name == "<module>" or "__qualname__" in caller.f_locals
        if defining or (len(args) == 1 and callable(args[0])):  # A module's constants and decorators.
            return _stand_in(f"{cls._path}()")
        return gaps.skip(cls._path)


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "__version__" and (version := libraries.version_of(self.__name__)):
            return version
        return _member(self.__name__, name, sys._getframe(1))


class _Operators:
    """`torch.ops.sgl_kernel`, which the real library fills as it loads."""

    def __getattr__(self, name: str) -> Any:
        return _member("sgl_kernel", name, sys._getframe(1))


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        parent = sys.modules.get(name.rpartition(".")[0])
        if isinstance(parent, _Module) or (name in LIBRARIES and (name == "torchvision" or _sglang_asks())):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def find_distributions(self, context: Any) -> list[Any]:
        return libraries.distributions(context.name)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None: ...


def _sglang_asks() -> bool:
    """Other packages have their own fallbacks, and would probe a stand-in for much more."""
    frame = sys._getframe(2)
    while frame.f_back and "importlib" in frame.f_code.co_filename:
        frame = frame.f_back
    return frames.in_sglang(frame.f_code.co_filename) is not None or frame.f_globals["__name__"] == "__main__"


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    torch.ops.sgl_kernel = _Operators()  # type: ignore[attr-defined]
    register_fake = torch.library.register_fake

    def unless_stood_in(op: Any, func: Any = None, **options: Any) -> Any:
        if str(op).partition("::")[0] in LIBRARIES:
            return func or (lambda function: function)
        return register_fake(op, func, **options)

    torch.library.register_fake = unless_stood_in
