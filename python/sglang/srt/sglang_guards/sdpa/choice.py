"""The rules for an attention call that torch would give to cuDNN. They hold for a whole series."""

from __future__ import annotations

import enum
from typing import NamedTuple

from .cudnn_faults import Device, fault


class BrokenCudnnError(RuntimeError):
    """cuDNN attention was asked for where it is known to crash or to give wrong results."""


class Route(enum.Enum):
    CUDNN = enum.auto()
    STAND_IN = enum.auto()
    IF_ROOM = enum.auto()  # The stand-in, unless it would need more memory than cuDNN.
    BY_SIZE = enum.auto()  # The same, until a call's size or its recurrence pays for a faster kernel.


class CudnnPreference(enum.Enum):
    """What the caller has said about cuDNN."""

    NOTHING = enum.auto()
    NEVER = enum.auto()
    FIRST = enum.auto()  # Named among other backends, which may stand in for it.
    ONLY = enum.auto()


class Mode(enum.Enum):
    EAGER = enum.auto()
    DETERMINISTIC = enum.auto()
    UNUSUAL = enum.auto()  # Autograd or a tracer looks on, dropout draws numbers, or the layout is odd.
    COMPILED = enum.auto()
    COMPILED_DYNAMIC = enum.auto()


class SdpaCall(NamedTuple):
    one_query: bool
    is_small: bool
    stand_in: str = "flash"
    """What torch would run with cuDNN off: `flash`, `efficient` or `math`."""
    preference: CudnnPreference = CudnnPreference.NOTHING
    mode: Mode = Mode.EAGER


class Decision(NamedTuple):
    route: Route
    reason: str
    warn: bool = False


_GROWING_CACHE = Decision(Route.STAND_IN, "there is one query, so the key length is taken to grow")
_REQUESTED = Decision(Route.CUDNN, "it was asked for")
_REFUSED = Decision(Route.STAND_IN, "cuDNN is switched off")
_SMALL = Decision(Route.STAND_IN, "the call is too small to gain from another kernel")
_BY_MODE = {
    Mode.EAGER: Decision(Route.BY_SIZE, "the call's shape has not paid for a cuDNN plan"),
    Mode.DETERMINISTIC: Decision(Route.CUDNN, "deterministic inference keeps torch's own choice"),
    Mode.UNUSUAL: Decision(Route.IF_ROOM, "gradients, dropout, a tracer or an odd layout keep to one kernel"),
    Mode.COMPILED: Decision(Route.CUDNN, "a compiled graph's fixed shape needs only one plan"),
    Mode.COMPILED_DYNAMIC: Decision(
        Route.IF_ROOM, "the compiled graph has dynamic sizes, and each would need a cuDNN plan"
    ),
}


def choose(device: Device, call: SdpaCall) -> Decision:
    """Raises BrokenCudnnError if only cuDNN will do and it is broken."""
    if call.preference is CudnnPreference.NEVER:
        return _REFUSED
    if why := fault(device, call.one_query):
        if call.preference is CudnnPreference.ONLY:
            raise BrokenCudnnError(f"cuDNN attention was asked for, but {why}. Allow another backend.")
        return Decision(Route.STAND_IN, why, warn=True)
    if call.preference is not CudnnPreference.NOTHING:
        return _REQUESTED
    if call.mode is Mode.DETERMINISTIC:
        # Only the efficient kernel, and no rule that looks at the batch, keeps a sample's bits.
        return _GROWING_CACHE if call.one_query and call.stand_in == "efficient" else _BY_MODE[call.mode]
    if call.stand_in == "flash" and (call.one_query or call.is_small):
        return _GROWING_CACHE if call.one_query else _SMALL
    return _BY_MODE[call.mode]
