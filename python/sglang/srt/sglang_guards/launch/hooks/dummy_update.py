"""Lets a simulated server update its weights from disk, where there are none.

SGLang's update takes no dummy loader. So here it reads nothing, and then processes the weights as after any
load. That is where an update can leave a graph with the address of a tensor that is gone.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ...inventory import hooked
from ...trace import hooking

_UNSIMULATED = "the simulation cannot process this model's weights a second time without a checkpoint"
_updating: list[object] = []


def install() -> None:
    hooking.wrap(hooked.UPDATE_FROM_DISK, _update)
    hooking.wrap(hooked.READ_WEIGHTS, _read)
    hooking.replace(hooked.LOAD_WEIGHTS, lambda load: staticmethod(_loading_nothing(load)))


def _read(read: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return iter(()) if _updating else read(*args, **kwargs)


def _loading_nothing(load: Callable[..., Any]) -> Callable[..., Any]:
    def load_nothing(model: Any, *args: Any, **kwargs: Any) -> None:
        if not _updating:
            load(model, *args, **kwargs)
        elif hasattr(model, "post_load_weights"):
            model.post_load_weights()  # A model's own load ends with it.

    return load_nothing


def _update(update: Callable[..., Any], weight_updater: Any, *args: Any, **kwargs: Any) -> Any:
    """Loading a real checkpoint may be what undoes the first processing, so a failure is not SGLang's."""
    model = weight_updater.get_model()
    before, restore = _forms(model), _snapshot(model)
    try:
        with _update_under_way():
            is_done, message = update(weight_updater, *args, **kwargs)
    except Exception as error:
        is_done, message = False, f"{_UNSIMULATED}: {error}"
    if is_done and _forms(model) != before:
        is_done, message = False, _UNSIMULATED
    if not is_done:
        restore()
    return is_done, message


@contextmanager
def _update_under_way() -> Iterator[None]:
    _updating.append(None)
    try:
        yield
    finally:
        _updating.pop()


def _forms(model: torch.nn.Module) -> dict[str, object]:
    return {name: (each.shape, each.stride(), each.dtype) for name, each in model.named_parameters()}


def _snapshot(model: torch.nn.Module) -> Callable[[], None]:
    """Returns what puts each module's attributes and tensors back."""
    tables: list[dict[str, Any]] = [
        table for part in model.modules() for table in (vars(part), part._parameters, part._buffers)
    ]
    copies, data = [dict(table) for table in tables], [(each, each.data) for each in model.parameters()]

    def restore() -> None:
        for table, copy in zip(tables, copies, strict=True):
            table.clear()
            table.update(copy)
        for parameter, tensor in data:
            parameter.data = tensor

    return restore
