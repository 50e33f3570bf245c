"""What the check tells the ranks of its own server between rounds of requests.

It travels in one of SGLang's control requests, so every rank of every node acts on it in the same step.
"""

import enum
from typing import TypedDict

ORDERS = "orders:"  # Given to /abort_request, an id that starts so holds orders.
RETRACT_ALL = "retract-all"  # Given there, it does what /pause_generation does, which takes the admin key.
HELD = "held-"  # A rank holds back a request whose id starts so, until it is told when to take it.


class StepOverride(enum.Flag):
    NONE = 0
    # No graph is replayed, as when a batch is larger than the largest graph.
    EAGER = enum.auto()
    # A request's decode steps pose as ever longer ones, and their kernels are listed.
    STRETCH = enum.auto()
    # The cache seems full once, so that a request is retracted.
    RETRACT = enum.auto()
    # Where values are real: what pad rows hold after the embedding.
    NAN_PADDING = enum.auto()
    HUGE_PADDING = enum.auto()
    # Where values are real: each sum is off by a rounding error.
    OTHER_ROUNDING = enum.auto()
    # EPLB's count of passes runs out at the end of each.
    REBALANCE = enum.auto()


class Orders(TypedDict):
    override: int
    # By request id, in steps from now.
    arrivals: dict[str, int]
    aborts: dict[str, int]
    # What stretched steps pose as, in place of the usual three lengths.
    lengths: list[int]
