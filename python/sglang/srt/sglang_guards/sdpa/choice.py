"""The rules for an attention call that torch would give to cuDNN. They look at no earlier call."""

from __future__ import annotations

import enum
from typing import NamedTuple

from . import sizes
from .cudnn_faults import Device, fault
from .sizes import Shape


class BrokenCudnnError(RuntimeError):
    """cuDNN attention was asked for where it is known to crash or to give wrong results."""


class Route(enum.Enum):
    CUDNN = enum.auto()
    STAND_IN = enum.auto()
    FASTEST = enum.auto()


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


class Call(NamedTuple):
    shape: Shape
    stand_in: str = "flash"
    """What torch would run with cuDNN off: `flash`, `efficient` or `math`."""
    preference: CudnnPreference = CudnnPreference.NOTHING
    mode: Mode = Mode.EAGER


class Decision(NamedTuple):
    route: Route
    reason: str
    warn: bool = False


_DECODE = Decision(Route.STAND_IN, "one query and no mask, so the key length is taken to grow")
_REQUESTED = Decision(Route.CUDNN, "it was asked for")
_REFUSED = Decision(Route.STAND_IN, "cuDNN is switched off")
_NO_ROOM = Decision(Route.CUDNN, "only the math kernel could stand in, and it might run out of memory")
_SMALL = Decision(Route.STAND_IN, "the call is too small to gain from another kernel")
_BY_MODE = {
    Mode.EAGER: Decision(Route.FASTEST, "no other kernel has been timed faster on such calls"),
    Mode.DETERMINISTIC: Decision(
        Route.STAND_IN, "under deterministic inference earlier calls must not change the choice"
    ),
    Mode.UNUSUAL: Decision(
        Route.STAND_IN, "gradients, dropout, a tracer or an odd layout keep a call to one kernel"
    ),
    Mode.COMPILED: Decision(Route.CUDNN, "a compiled graph's fixed shape needs only one plan"),
    Mode.COMPILED_DYNAMIC: Decision(
        Route.STAND_IN, "the compiled graph has dynamic sizes, and each would need a cuDNN plan"
    ),
}


def for_short_call(device: Device, one_query: bool) -> Decision:
    """For an unmasked decode step, or a call that is too small to gain, when flash can take it."""
    if why := fault(device, one_query):
        return Decision(Route.STAND_IN, why, warn=True)
    return _DECODE if one_query else _SMALL


def choose(device: Device, call: Call) -> Decision:
    """Raises BrokenCudnnError if only cuDNN will do and it is broken."""
    if call.preference is CudnnPreference.NEVER:
        return _REFUSED
    # A compiler's symbolic length is never 1, and comparing it would add a guard.
    one_query = isinstance(call.shape.queries, int) and call.shape.queries == 1
    if why := fault(device, one_query):
        if call.preference is CudnnPreference.ONLY:
            raise BrokenCudnnError(f"cuDNN attention was asked for, but {why}. Allow another backend.")
        return Decision(Route.STAND_IN, why, warn=True)
    if call.preference is not CudnnPreference.NOTHING:
        return _REQUESTED
    has_sizes = all(isinstance(size, int) for size in call.shape)
    if call.stand_in == "math" and not (has_sizes and sizes.math_fits(call.shape)):
        return _NO_ROOM
    if call.stand_in == "flash" and has_sizes and (one_query or sizes.is_small(call.shape)):
        return for_short_call(device, one_query)
    return _BY_MODE[call.mode]
