"""The kernels that may take over from the stand-in, and what each must pass before it is trusted."""

from __future__ import annotations

import collections
import enum
import functools
import threading
from collections.abc import Hashable
from concurrent.futures import Future

from torch import Tensor

from . import flash3, kernels, log, machine
from .kernels import Inputs, Kernel
from .observer import Observer
from .plans import builder, layout
from .plans.layout import Spec
from .plans.plan import Plan, PlannedCall

FLASH3 = "FlashAttention 3"
SHARED_PLAN = "a shared cuDNN plan"
OWN_PLAN = "a cuDNN plan for one shape"
TORCHS_PLAN = "torch's cuDNN plan"
MOST_OF_A_SORT = 32  # None is ever freed: that makes CUDA wait, and a captured graph may still use it.


class Stage(enum.Enum):
    BUILDING = enum.auto()
    UNCHECKED = enum.auto()
    CHECKING = enum.auto()
    TRUSTED = enum.auto()
    DROPPED = enum.auto()


class Rival:
    def __init__(self, name: str, stage: Stage, building: Future[bytes] | None = None) -> None:
        self.name, self.stage = name, stage
        self._building = building
        self._plan: Plan | None = None

    @property
    def can_advance(self) -> bool:
        return self.stage is Stage.UNCHECKED or (self._building is not None and self._building.done())

    def advance(self, x: Inputs, expected: Tensor, observer: Observer) -> None:
        """Loads its plan, or else tries it on this call. Each takes milliseconds, so a call does only one."""
        try:
            if building := self._building:
                self._building = None
                self._plan, self.stage = Plan(building.result(), x.query.get_device()), Stage.UNCHECKED
            else:
                observer.compare(self.prepare(x)(x), expected, self._judge)
                self.stage = Stage.CHECKING
        except Exception as error:
            self.drop(error)

    def prepare(self, like: Inputs) -> Kernel:
        """For calls with these sizes and strides."""
        if self._plan and (fit := _fit(self.name, like)):
            return PlannedCall(self._plan, fit, like)
        return flash3.prepare(like) if self.name == FLASH3 else kernels.torchs_choice

    def drop(self, why: object) -> None:
        self.stage = Stage.DROPPED
        log.does_without(self.name, str(why))

    def _judge(self, agrees: bool | None) -> None:
        if agrees is None:
            self.stage = Stage.UNCHECKED
        elif agrees:
            self.stage = Stage.TRUSTED
        else:
            self.drop("its result differs from that of the kernel that it would replace")


_NEVER, _NOT_YET = Rival("", Stage.DROPPED), Rival("", Stage.BUILDING)


class Card:
    """The rivals on one GPU, for every thread."""

    def __init__(self, index: int) -> None:
        self.lock, self.observer = threading.Lock(), Observer(index)
        self.sorts: dict[str, dict[Hashable, Rival]] = collections.defaultdict(dict)
        self._index = index

    def find(self, name: str, x: Inputs, begin: bool) -> Rival:
        """The rival of this sort for the call. One that cannot serve it counts as dropped."""
        sort, key = self.sorts[name], _key(name, x)
        if key is None:
            return _NEVER
        if begin and key not in sort and len(sort) < MOST_OF_A_SORT:
            if not isinstance(key, Spec):
                sort[key] = Rival(name, Stage.UNCHECKED)
            elif building := builder.start(key, self._index):
                sort[key] = Rival(name, Stage.BUILDING, building)
        return sort.get(key, _NOT_YET)


card = functools.cache(Card)


def _key(name: str, x: Inputs) -> Hashable:
    """What tells the rivals of one sort apart."""
    if name == FLASH3:
        variant = x.query.dtype, x.query.shape[3], x.causal, x.query.shape[1] == x.key.shape[1]
        return variant if flash3.serves(x) else None
    if name == TORCHS_PLAN:
        return x.query.dtype, x.causal, x.layouts
    fit = _fit(name, x)
    return fit and fit.spec


def _fit(name: str, x: Inputs) -> layout.Fit | None:
    if builder.frontend() is None:
        return None
    if name == OWN_PLAN:
        return layout.for_this_shape(x)
    # Only on Hopper have such plans been run. On SM 12.0, their empty sequences can crash cuDNN.
    return layout.for_any_length(x) if machine.device(x.query.get_device()).capability == (9, 0) else None
