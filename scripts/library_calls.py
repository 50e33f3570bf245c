"""Records SGLang's calls into the kernel libraries, and makes them again.

A call is JSON: the function's name and its arguments. A tensor is its layout, with its values if they are
known integers. A library's object, such as a planned wrapper, is the calls that made it.
"""

import enum
import functools
import importlib
import inspect
import json
import os
import re
import sys

import torch
from sglang_guards.inventory import hooked
from sglang_guards.sim import gaps
from sglang_guards.sim.tensors import storage
from sglang_guards.trace import frames, hooking, ranks

_MOST_VALUES = 1 << 14
# These need other ranks.
_LEFT_OUT = ("deep_ep", "flashinfer.comm", "flashinfer.moe_ep", "torchvision")


class Unrecordable(Exception):
    pass


def record_into(folder):
    """In each rank, from its first forward pass on. Wrappers are made earlier, so loading is watched too."""

    def run_watched(run, *args, **kwargs):
        sys.setprofile(_Recorder(f"{folder}/{os.getpid()}.jsonl").see)
        return run(*args, **kwargs)

    hooking.wrap(hooked.RUN_SCHEDULER, run_watched)


class _Recorder:
    def __init__(self, path):
        self._path, self._open, self._written = path, None, set()
        self._made = {}  # By id: the object, to keep its id taken, and how it is made again.

    def see(self, frame, event, result):
        if event == "call" and not self._open and frame.f_code.co_filename.startswith(gaps.library_folders):
            self._enter(frame)
        elif event == "return" and self._open and frame is self._open[0]:
            self._leave(self._open[1], frame.f_locals.get("self"), result)
            self._open = None

    def _enter(self, frame):
        names, _, more, _ = inspect.getargvalues(frame)
        module, name = frame.f_globals["__name__"], frame.f_code.co_qualname
        is_public = names and not re.search("^_|<", name) and not module.startswith(_LEFT_OUT)
        if not is_public or not _is_called_by_sglang(frame):
            return
        given = {key: frame.f_locals[key] for key in names if not (key == "self" and "__init__" in name)}
        given |= frame.f_locals.get(more, {})
        try:
            call = {"function": f"{module}:{name}", "arguments": self._encode(given)["dict"]}
        except Unrecordable:
            call = None
        self._open = frame, call

    def _leave(self, call, owner, result):
        if call is None:
            return
        if call["function"].endswith(".__init__"):
            self._made[id(owner)] = owner, {"result_of": call | {"function": call["function"][:-9]}}
        elif owner is not None and result is None:  # It has planned.
            made = call["arguments"]["self"]
            plan = call | {"arguments": {k: v for k, v in call["arguments"].items() if k != "self"}}
            self._made[id(owner)] = owner, made | {"then": plan}
        elif "metadata" in call["function"]:
            for position, part in enumerate(result if isinstance(result, (tuple, list)) else [result]):
                self._made[id(part)] = part, {"result_of": call, "position": position}
        kind = call["function"], *(key for key, value in call["arguments"].items() if value is not None)
        if "pass" in ranks.under_way and kind not in self._written and (rows_of(call) or 0) > 1:
            self._written.add(kind)
            with open(self._path, "a") as file:
                print(json.dumps(call), file=file)

    def _encode(self, value):
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._made:
            return self._made[id(value)][1]
        if isinstance(value, torch.Tensor):
            return _encode_tensor(value)
        if isinstance(value, (list, tuple)):
            return {"list" if isinstance(value, list) else "tuple": [self._encode(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": {key: self._encode(item) for key, item in value.items()}}
        if isinstance(value, torch.dtype):
            return {"name": str(value).replace(".", ":")}
        if isinstance(value, torch.device):
            return {"device": value.type}
        if isinstance(value, enum.Enum):
            return {"name": f"{type(value).__module__}:{type(value).__name__}.{value.name}"}
        raise Unrecordable


def _is_called_by_sglang(frame):
    """Directly, or through decorators."""
    caller = frame.f_back
    while "<locals>" in caller.f_code.co_qualname and not frames.in_sglang(caller.f_code.co_filename):
        caller = caller.f_back
    return frames.in_sglang(caller.f_code.co_filename)


def _encode_tensor(tensor):
    layout = {"shape": [*tensor.shape], "strides": [*tensor.stride()], "dtype": str(tensor.dtype)[6:]}
    is_known = not tensor.is_floating_point() and storage.contents(tensor) is storage.Contents.REAL
    values = storage.host_view(tensor).tolist() if is_known and tensor.numel() <= _MOST_VALUES else None
    return layout | {"on": tensor.device.type, "values": values}


def _tensors(value):
    if isinstance(value, dict) and "shape" in value:
        yield value
    elif isinstance(value, dict):
        for item in value.get("list") or value.get("tuple") or ():
            yield from _tensors(item)


def tensors_of(call):
    return [tensor for value in call["arguments"].values() for tensor in _tensors(value) if tensor["shape"]]


def rows_of(call):
    return next((tensor["shape"][0] for tensor in tensors_of(call)), None)


def make(call, **more):
    arguments = {key: _decode(value) for key, value in call["arguments"].items()} | more
    owner = [arguments.pop("self")] if "self" in arguments else []
    function = _find(call["function"])
    # An older version may lack an option that was not used.
    taken = inspect.signature(function).parameters
    return function(
        *owner, **{key: value for key, value in arguments.items() if value is not None or key in taken}
    )


def _find(name):
    module, _, path = name.partition(":")
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


def _decode(value):
    match value:
        case {"shape": shape, "strides": strides, "dtype": dtype, "on": device, "values": values}:
            tensor = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=device)
            torch.empty(0, dtype=torch.uint8, device=device).set_(tensor.untyped_storage()).zero_()
            return tensor.copy_(torch.tensor(values, dtype=tensor.dtype)) if values else tensor
        case {"result_of": call}:
            made = make(call)
            if "then" in value:
                make(value["then"], self=made)
            return made[value["position"]] if isinstance(made, (tuple, list)) else made
        case {"list": items}:
            return [_decode(item) for item in items]
        case {"tuple": items}:
            return tuple(map(_decode, items))
        case {"dict": items}:
            return {key: _decode(item) for key, item in items.items()}
        case {"name": name}:
            return _find(name)
        case {"device": kind}:
            return torch.device(kind)
    return value
