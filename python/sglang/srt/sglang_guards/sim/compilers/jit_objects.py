"""The C++ objects that SGLang's JIT kernels define: the communicators of its custom collectives."""

import inspect
from typing import Any

from ...inventory import hooked
from ...trace import hooking
from ..device import nvlink


def install() -> None:
    hooking.wrap(hooked.REGISTER_JIT_CLASS, lambda register, name, compile_it: _in_python)


def _in_python(declared: type) -> type:
    members = {name: value for name, value in vars(declared).items() if name[:2] != "__"}
    return type(declared.__name__, (JitObject,), members | {"_start": declared.__init__})  # type: ignore[misc]


class JitObject:
    """It knows what it was made of, and answers with that."""

    _start: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(self._start).bind(*args, **kwargs)
        given.apply_defaults()
        self._given = given.arguments
        self._start(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("set_") or name in ("__ffi_init__", "destroy"):
            return lambda *args: None
        if name.startswith("get_"):
            return lambda: self._part(name.removeprefix("get_"))
        return self._part(name)

    def _part(self, name: str) -> Any:
        given = vars(self).get("_given", {})
        if name in given:
            return given[name]
        if plane := given.get("push") or given.get("pull"):
            return getattr(plane, name)
        raise AttributeError(f"the simulated {type(self).__name__} has no {name}", name=name, obj=self)

    @property
    def group(self) -> Any:
        blocks = self._part("workspaces") or self._part("semaphores")
        return nvlink.group_sharing(blocks[0])

    @property
    def slot_bytes(self) -> int:
        return int(blocks[0].shape[-1]) if (blocks := self._part("workspaces")) else 0

    num_bytes = slot_bytes

    @property
    def num_blocks(self) -> int:
        return len(self._given["counter"] if "counter" in self._given else self._part("semaphores")[0])

    capacity = num_blocks

    def batch_get_handles(self, addresses: list[int]) -> list[tuple[list[int], int]]:
        return [([], 0)] * len(addresses)

    def batch_open_handles(self, handles: list[Any]) -> list[int]:
        return [nvlink.FIRST_ADDRESS] * len(handles)
