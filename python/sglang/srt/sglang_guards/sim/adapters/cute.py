"""The CuTe DSL, in which SGLang has kernels of its own for Blackwell. Nothing is traced or compiled."""

from collections.abc import Callable
from typing import Any

import torch

from ...gpus import Gpu
from ...trace import launches
from .. import memory
from ..standins import provide

_DESCRIBERS = "from_dlpack make_ptr make_fake_tensor make_fake_compact_tensor make_fake_stream sym_int"


class _Argument:
    """A description of a kernel's argument, which only the compiler would read."""

    def __init__(self, value: Any = None, *args: Any, **options: Any) -> None:
        self.value = value

    def mark_layout_dynamic(self, *args: Any, **options: Any) -> "_Argument":
        return self

    mark_compact_shape_dynamic = mark_layout_dynamic


def _compile(program: Any, *args: Any, **options: Any) -> Callable[..., None]:
    name = f"cute.{getattr(program, '__name__', type(program).__name__)}"

    def launch(*args: Any, **options: Any) -> None:
        values = [getattr(each, "value", None) if not torch.is_tensor(each) else each for each in args]
        launches.report("library", name, values)
        memory.left_uncomputed(values)

    return launch


def install(gpu: Gpu) -> None:
    provide(" ".join(f"cutlass.{name}" for name in _DESCRIBERS.split()) + " cuda.CUstream", _Argument)
    for name in ("Int32", "Int64", "Float32"):
        provide(f"cutlass.{name}", type(name, (_Argument,), {"width": int(name[-2:])}))
    provide("cutlass.ceil_div", lambda size, step: -(-size // step))
    provide("cutlass.compile", _compile)
