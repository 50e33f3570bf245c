"""As much of cuDNN's C graph API as one attention plan needs. The numbers are those of `cudnn_graph.h`."""

from __future__ import annotations

import ctypes
import enum
import functools
import os
from collections.abc import Sequence
from typing import Any

FLOAT, HALF, INT32, BFLOAT16 = 0, 2, 4, 9
_HEURISTIC_A = 3
_MOST_ENGINES = 4
_MOST_PACKS = 64


class CudnnError(RuntimeError):
    """A cuDNN call returned a status other than success."""


class _Kind(enum.IntEnum):
    ENGINE_CONFIG = 3
    HEURISTIC = 4
    PLAN = 5
    GRAPH = 15
    VARIANT_PACK = 16
    TENSOR = 17
    ATTENTION = 41


# The type of an attribute's values: its number, and its C type.
_Type = tuple[int, Any]
_HANDLE: _Type = (0, ctypes.c_void_p)
_DATA_TYPE: _Type = (1, ctypes.c_int)
_BOOL: _Type = (2, ctypes.c_bool)
_INT64: _Type = (3, ctypes.c_int64)
_POINTER: _Type = (6, ctypes.c_void_p)
_MODE: _Type = (8, ctypes.c_int)
_DESCRIPTOR: _Type = (15, ctypes.c_void_p)

_ATTRIBUTES: dict[str, tuple[int, _Type]] = {
    "heuristic_mode": (200, _MODE),
    "heuristic_graph": (201, _DESCRIPTOR),
    "heuristic_results": (202, _DESCRIPTOR),
    "plan_handle": (400, _HANDLE),
    "plan_engine": (401, _DESCRIPTOR),
    "plan_workspace": (402, _INT64),
    "graph_handle": (800, _HANDLE),
    "graph_operations": (801, _DESCRIPTOR),
    "alignment": (900, _INT64),
    "data_type": (901, _DATA_TYPE),
    "sizes": (902, _INT64),
    "strides": (903, _INT64),
    "uid": (906, _INT64),
    "on_host": (908, _BOOL),
    "ragged_offsets": (913, _DESCRIPTOR),
    "uids": (1000, _INT64),
    "pointers": (1001, _POINTER),
    "workspace": (1003, _POINTER),
    "query": (2800, _DESCRIPTOR),
    "key": (2801, _DESCRIPTOR),
    "value": (2802, _DESCRIPTOR),
    "output": (2803, _DESCRIPTOR),
    "scale": (2805, _DESCRIPTOR),
    "query_lengths": (2809, _DESCRIPTOR),
    "key_lengths": (2810, _DESCRIPTOR),
}


@functools.cache
def library() -> ctypes.CDLL | None:
    """The cuDNN 9 that torch has loaded, if it has. Another copy is never loaded."""
    try:
        return ctypes.CDLL("libcudnn.so.9", mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(library(), function)(*arguments):
        raise CudnnError(f"{function} returned status {status}")


class Descriptor:
    """Finalized, unless it has no attributes and is for cuDNN to fill in."""

    def __init__(self, kind: int, **attributes: Sequence[Any]) -> None:
        self.pointer = ctypes.c_void_p()
        self._parts = attributes  # cuDNN does not keep the descriptors that this one refers to alive.
        self._library: Any = library()  # At exit, this module's names may be gone before this object is.
        _call("cudnnBackendCreateDescriptor", kind, ctypes.byref(self.pointer))
        for name, values in attributes.items():
            number, (type_number, c_type) = _ATTRIBUTES[name]
            if isinstance(values[0], Descriptor):
                values = [each.pointer for each in values]
            array, count = (c_type * len(values))(*values), ctypes.c_int64(len(values))
            _call("cudnnBackendSetAttribute", self.pointer, number, type_number, count, array)
        if attributes:
            _call("cudnnBackendFinalize", self.pointer)

    def read(self, name: str, initial: Sequence[Any]) -> list[Any]:
        number, (type_number, c_type) = _ATTRIBUTES[name]
        array, room, count = (c_type * len(initial))(*initial), ctypes.c_int64(len(initial)), ctypes.c_int64()
        _call("cudnnBackendGetAttribute", self.pointer, number, type_number, room, ctypes.byref(count), array)
        return list(array[: count.value])

    def __del__(self) -> None:
        if self.pointer:
            self._library.cudnnBackendDestroyDescriptor(self.pointer)


def create_handle() -> ctypes.c_void_p:
    """For the current device and one thread. Like torch's, it lasts as long as the process."""
    handle = ctypes.c_void_p()
    _call("cudnnCreate", ctypes.byref(handle))
    return handle


def tensor(uid: int, data_type: int, sizes: Sequence[int], strides: Sequence[int], **more: Any) -> Descriptor:
    optional = {name: [value] for name, value in more.items()}
    return Descriptor(
        _Kind.TENSOR,
        uid=[uid],
        data_type=[data_type],
        sizes=sizes,
        strides=strides,
        alignment=[16],
        **optional,
    )


class AttentionPlan:
    def __init__(self, handle: ctypes.c_void_p, **operands: Descriptor) -> None:
        self._handle = handle
        # A pack holds only addresses, and torch's allocator hands out the same ones layer after layer.
        self._pack = functools.lru_cache(_MOST_PACKS)(_variant_pack)
        operation = Descriptor(_Kind.ATTENTION, **{name: [each] for name, each in operands.items()})
        graph = Descriptor(_Kind.GRAPH, graph_handle=[handle], graph_operations=[operation])
        self._heuristic = Descriptor(_Kind.HEURISTIC, heuristic_graph=[graph], heuristic_mode=[_HEURISTIC_A])
        engines = [Descriptor(_Kind.ENGINE_CONFIG) for _ in range(_MOST_ENGINES)]
        if not self._heuristic.read("heuristic_results", [engine.pointer for engine in engines]):
            raise CudnnError("no engine supports the graph")
        self._plan = Descriptor(_Kind.PLAN, plan_handle=[handle], plan_engine=engines[:1])
        self.workspace_bytes: int = self._plan.read("plan_workspace", [0])[0]

    def execute(self, stream: int, workspace: int, pointers: Sequence[int]) -> None:
        """`pointers` holds the address of each tensor, in the order of their uids, which count from 1."""
        _call("cudnnSetStream", self._handle, ctypes.c_void_p(stream))
        _call(
            "cudnnBackendExecute", self._handle, self._plan.pointer, self._pack(workspace, *pointers).pointer
        )


def _variant_pack(workspace: int, *pointers: int) -> Descriptor:
    uids = range(1, len(pointers) + 1)
    return Descriptor(_Kind.VARIANT_PACK, uids=uids, pointers=pointers, workspace=[workspace])
