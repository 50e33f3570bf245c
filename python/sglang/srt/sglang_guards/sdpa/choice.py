"""Decides whether an attention call that cuDNN could take goes to cuDNN."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from typing import NamedTuple, TypeVar

from . import costs as costs
from .costs import Shape
from .cudnn_faults import Device, fault

MOST_PLANS = 64  # Torch never frees one.
MOST_REMEMBERED = 4096
# More calls than one step of a deep model makes, so that a step's layers do not pass for a fixed buffer.
STEADY_CALLS = 1024
_FIXED_LENGTHS = 4  # A model may have a few buffers of one geometry, such as sliding and full attention.

_Value = TypeVar("_Value")


class BrokenCudnnError(RuntimeError):
    """cuDNN attention was asked for where it is known to crash or to give wrong results."""


class Route(enum.Enum):
    CUDNN = enum.auto()
    SHARED_PLAN = enum.auto()
    OTHER = enum.auto()


class CudnnPreference(enum.Enum):
    """What the caller has said about cuDNN."""

    NOTHING = enum.auto()
    NEVER = enum.auto()
    FIRST = enum.auto()  # Named among other backends, which may stand in for it.
    ONLY = enum.auto()


class Mode(enum.Enum):
    EAGER = enum.auto()
    DETERMINISTIC = enum.auto()
    CAPTURE = enum.auto()
    COMPILED = enum.auto()
    COMPILED_DYNAMIC = enum.auto()


class Call(NamedTuple):
    shape: Shape
    kind: Hashable = None
    """Whatever else a plan is built for and lengths do not change, such as the dtype."""
    layout: Hashable = None
    """Strides and the mask's shape, which a plan of its own is built for too."""
    rival: str = "flash"
    """What would run instead: `flash`, `efficient` or `math`."""
    copies_to_share: int | None = None
    """How many elements must be copied to run on a shared plan. None if it cannot."""
    preference: CudnnPreference = CudnnPreference.NOTHING
    mode: Mode = Mode.EAGER


class Decision(NamedTuple):
    route: Route
    reason: str
    warn: bool = False


_DECODE = Decision(Route.OTHER, "one query and no mask, so the key length is taken to grow")
_REQUESTED = Decision(Route.CUDNN, "it was asked for")
_REFUSED = Decision(Route.OTHER, "cuDNN is switched off")
_DETERMINISTIC = Decision(
    Route.OTHER, "under deterministic inference earlier calls must not change the choice"
)
_NO_ROOM = Decision(Route.CUDNN, "only the math kernel could stand in, and it might run out of memory")
_DYNAMIC = Decision(Route.OTHER, "the compiled graph has dynamic sizes, and each would need a cuDNN plan")
_SMALL = Decision(Route.OTHER, "the call is too small to gain from cuDNN")
_FIXED = Decision(Route.CUDNN, "a graph's fixed shape needs only one plan")
_COLD = Decision(Route.OTHER, "cuDNN has not run on this thread, and must not start during graph capture")
_GROWING = Decision(Route.OTHER, "the key length has not stayed fixed, and each would need a cuDNN plan")
_UNEARNED = Decision(Route.OTHER, "this shape has not yet recurred enough to pay for a cuDNN plan")
_FULL = Decision(Route.OTHER, f"this thread has its {MOST_PLANS} cuDNN plans")
_PLANNED = Decision(Route.CUDNN, "this shape has its plan")
_SHARED = Decision(Route.SHARED_PLAN, "calls of many lengths have paid for one plan together")


def for_short_call(device: Device, one_query: bool) -> Decision:
    """For an unmasked decode step, or a call that is too small to gain, when flash can take it."""
    if why := fault(device, one_query):
        return Decision(Route.OTHER, why, warn=True)
    return _DECODE if one_query else _SMALL


class Chooser:
    """The choices for one GPU on one thread, which is what torch keeps cuDNN plans for.

    A plan is built once the calls that went without it have lost as much time as it costs. So a shape that
    then never returns has wasted no more than that, and one that stays has waited no longer.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.plans: set[Hashable] = set()
        self._lost: dict[Hashable, float] = {}
        self._key_lengths: dict[Hashable, tuple[tuple[int, ...], int]] = {}
        self._has_run = False

    def choose(self, call: Call) -> Decision:
        """Raises BrokenCudnnError if only cuDNN will do and it is broken."""
        if call.preference is CudnnPreference.NEVER:
            return _REFUSED
        # A compiler's symbolic length is never 1, and comparing it would add a guard.
        if why := fault(self.device, isinstance(call.shape.queries, int) and call.shape.queries == 1):
            if call.preference is CudnnPreference.ONLY:
                raise BrokenCudnnError(f"cuDNN attention was asked for, but {why}. Allow another backend.")
            return Decision(Route.OTHER, why, warn=True)
        if call.preference is not CudnnPreference.NOTHING:
            return _REQUESTED
        if call.rival == "math" and (call.mode is Mode.COMPILED_DYNAMIC or not costs.math_fits(call.shape)):
            return _NO_ROOM
        if call.mode is Mode.DETERMINISTIC:
            return _DETERMINISTIC
        if call.mode is Mode.COMPILED_DYNAMIC:
            return _DYNAMIC
        saving = costs.saving(call.shape, call.rival)
        if saving <= 0:
            return _SMALL
        if call.mode is Mode.COMPILED:
            return _FIXED
        return self._by_history(call, saving)

    def _by_history(self, call: Call, saving: float) -> Decision:
        exact = (call.shape, call.kind, call.layout)
        if call.mode is Mode.CAPTURE:
            if not self._has_run:
                return _COLD
            return _FIXED if exact in self.plans or self._add_plan(exact) else _FULL
        if self._keys_change(call):
            return _GROWING
        if exact in self.plans:
            return _PLANNED

        shared, shared_saving = None, 0.0
        if call.copies_to_share is not None and call.shape.queries == call.shape.keys:
            shared_saving = saving - costs.sharing_overhead(call.shape, call.copies_to_share)
            if shared_saving > 0:
                shared = (call.shape.heads, call.shape.kv_heads, call.shape.width, call.kind)
        sharing = shared in self.plans

        if self._earns(exact, saving - shared_saving if sharing else saving, costs.EXACT_PLAN):
            self._has_run = True
            # That loss is spent, and must not buy the shared plan as well.
            if shared in self._lost:
                self._lost[shared] = max(0.0, self._lost[shared] - costs.EXACT_PLAN)
            return Decision(Route.CUDNN, f"{call.shape} has recurred enough to pay for a plan")
        if sharing:
            return _SHARED
        if shared and self._earns(shared, shared_saving, costs.SHARED_PLAN):
            return _SHARED
        return _FULL if len(self.plans) >= MOST_PLANS else _UNEARNED

    def _keys_change(self, call: Call) -> bool:
        """Whether queries meet a cache of keys that has not proved to be of fixed capacity."""
        shape = call.shape
        if shape.queries == shape.keys:
            return False
        series = (shape._replace(keys=0), call.kind)
        lengths, calls = self._key_lengths.get(series, ((), 0))
        if shape.keys not in lengths:
            lengths, calls = (*lengths, shape.keys)[-_FIXED_LENGTHS:], 0
        _remember(self._key_lengths, series, (lengths, calls + 1))
        return calls < STEADY_CALLS

    def _earns(self, plan: Hashable, loss: float, cost: float) -> bool:
        lost = self._lost.pop(plan, 0.0) + loss
        if lost >= cost and self._add_plan(plan):
            return True
        _remember(self._lost, plan, lost)
        return False

    def _add_plan(self, plan: Hashable) -> bool:
        if len(self.plans) >= MOST_PLANS:
            return False
        self.plans.add(plan)
        return True


def _remember(table: dict[Hashable, _Value], key: Hashable, value: _Value) -> None:
    """Forgets the entry that has gone longest without a call."""
    table.pop(key, None)
    table[key] = value
    if len(table) > MOST_REMEMBERED:
        del table[next(iter(table))]
