"""What a server process can be seen to do, and who gets told."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from .ledger import Entry


@dataclass
class Event:
    pass


@dataclass
class Launch(Event):
    """A kernel launch. Only Triton and TileLang show their grid."""

    source: str  # triton, tilelang, jit or library
    name: str
    grid: list[int] | None
    shapes: list[list[int]]
    where: str


@dataclass
class Collective(Event):
    """One rank's call of a collective on device tensors."""

    group: str
    members: list[int]
    operation: str
    elements: list[int]
    dtype: str
    where: str
    library: str = "torch"  # Each has communicators of its own, which never meet the other's.
    layer: int | None = None
    callers: int = 0
    in_draft: bool = False
    in_tower: str = ""  # The model's line that led here, if one of its towers is running.


@dataclass
class HostCalls(Event):
    """How many collectives a scheduler has entered on the host before this batch."""

    made: list[tuple[list[int], str, int]]  # The group's members, the place and the number.
    batch: int
    begins: bool  # Otherwise the rank has stalled, and may make more.


@dataclass
class Drawn(Event):
    """What a batch's tokens still owe to chance, in a batch that drew any."""

    is_lengths: bool  # In place of the tokens, how many of the draft's were accepted.
    states: list[list[int]]  # The seed and the number of each draw that went into them.
    kernel: str  # One that went into them, and gives other bits at each call.
    where: str


@dataclass
class Kernel(Event):
    """A launch or an operator of torch's, while kernels are being listed."""

    name: str
    where: str
    in_model: bool


@dataclass
class Capture(Event):
    """Up to `CaptureEnd`, launches and collectives go into this graph and do not run."""

    graph: int


@dataclass
class CaptureEnd(Event):
    pass


@dataclass
class Replay(Event):
    graph: int


@dataclass
class GraphRefused(Event):
    """This line decided that a batch runs eagerly."""

    where: str


@dataclass
class Stretched(Event):
    """The step's requests pose as this long."""

    length: int


@dataclass
class BatchEnd(Event):
    """The scheduler has launched all of a batch, which takes several passes under speculation."""


@dataclass
class Resting(Event):
    """The scheduler has found nothing to do since its last batch."""


@dataclass
class Step(Event):
    """The start of a forward pass. The launches and collectives that follow belong to it."""

    mode: str
    rows: int
    peer_rows: list[int]
    anyone_prefills: bool
    is_draft: bool = False
    is_kept_eager: bool = False  # By the check.
    is_recast: bool = False  # Its requests decode, in the guise of a prefill.


@dataclass
class Padded(Event):
    """What the step's batch became, once SGLang had evened it out with its peers'."""

    mode: str
    rows: int
    halves: list[int] = field(default_factory=list)  # Their rows, under two-batch overlap.


@dataclass
class StepEnd(Event):
    pass


@dataclass
class Rank(Event):
    """This process is a scheduler."""

    tp: int
    pp: int
    dp: int


@dataclass
class Activity(Event):
    """What a rank that is starting has turned to."""

    text: str


@dataclass
class RandomWeights(Event):
    """The whole shape of each matrix that was drawn for a model. It is empty where only a share was."""

    shapes: dict[str, list[int]]


@dataclass
class Sized(Event):
    """A rank's memory in bytes, and the limits that SGLang chose, when it is ready or as far as it got."""

    total: int
    before: int = 0  # In use before the model was loaded.
    weights: int = 0
    divided: int = 0  # Of the weights, what more ranks would share out.
    cache: int = 0
    graphs: int = 0
    ready: int = 0  # In use then. 0 if it never was.
    kv_tokens: int = 0
    longest_prompt: int = 0
    most_requests: int = 0
    chunk: int = 0
    fraction: float = 0
    no_room_at: str = ""  # The line at which SGLang found no memory left for its cache.


@dataclass
class Peak(Event):
    """The most bytes that the rank needed in its start or in a batch, and one request on the way there."""

    need: int
    where: str
    asked: int
    room: int


@dataclass
class Patches(Event):
    """The patches that this process carries, once SGLang has loaded its plugins."""

    names: list[str]


@dataclass
class Failure(Event):
    """An exception that ends the process. `frames` holds SGLang's (file, line, function), innermost first."""

    message: str
    frames: list[tuple[str, int, str]]
    kind: str  # exception, peer (it lost one), gap (not SGLang's doing) or refusal (of the input)


@dataclass
class RequestError(Event):
    """The HTTP server answered 500. It may live on."""

    message: str
    where: str


@dataclass
class Gap(Event):
    """Something the simulation could not run, even if SGLang went on to swallow the error."""

    operation: str
    where: str


@dataclass
class Held(Event):
    """This request has reached the rank, which waits to be told when to take it."""

    request: str


@dataclass
class Handover(Event):
    """A step of a request's way from a prefill server to a decode server."""

    room: int  # SGLang's number for the request on both servers.
    stage: Literal["offered", "awaited", "delayed", "taken"]
    dp_rank: int = 0  # The prefill server's, from which it is awaited.
    where: str = ""


@dataclass
class Feature(Event):
    """A part of the server has run that no other event shows."""

    name: str


@dataclass
class Stalled(Event):
    """The rank has not moved for a second."""

    where: str
    operation: str | None  # If it waits for other ranks.
    group: str


@dataclass
class Resumed(Event):
    pass


@dataclass
class Suspicion(Event):
    """Something that raises no error, here or on a GPU, and yet can make an answer wrong."""

    kind: str
    message: str
    where: str
    is_fault: bool = False


@dataclass
class PrefillGraphRefused(Event):
    """The rank has voted that its next batch does not suit a prefill graph."""


@dataclass
class Ledger(Event):
    """A batch's account of its rows. One that repeats an earlier batch's has only that one's number."""

    number: int
    entries: list[Entry]


@dataclass
class PadRowsMarked(Event):
    """A step had both real rows and pad rows, and the pad rows were followed."""


@dataclass
class MarkLost(Event):
    """Pad rows went into this kernel or operator, and it is not known where they came out."""

    name: str


@dataclass
class AddressesUnchecked(Event):
    """A launch of this Triton kernel was not run to its end, so it could leave its tensors unseen."""

    kernel: str


@dataclass
class HookLost(Event):
    """This SGLang lacks a module or function through which the check watches or drives it."""

    target: str


@dataclass
class Probe(Event):
    """SGLang looked for a library feature, and the simulation said that it is missing."""

    name: str


listeners: list[Callable[[Event], None]] = []


def emit(event: Event) -> None:
    for listener in listeners:
        listener(event)


_emitted: set[tuple[type, str]] = set()


def emit_once(event: Event, key: str | None = None) -> None:
    """Once for each key, which by default is the event's kind and place."""
    identity = type(event), f"{vars(event).get('kind')} {vars(event).get('where')}" if key is None else key
    if identity not in _emitted:
        _emitted.add(identity)
        emit(event)


@contextmanager
def recording() -> Iterator[list[Launch]]:
    """Collects the launches made inside the block."""
    launches: list[Launch] = []

    def keep(event: Event) -> None:
        if isinstance(event, Launch):
            launches.append(event)

    listeners.append(keep)
    try:
        yield launches
    finally:
        listeners.remove(keep)
