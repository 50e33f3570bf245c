"""How a rank came by the rows of its activations in one batch."""

from typing import Literal, NamedTuple

Operation = Literal[
    "tokens",  # The rank's own. `numbers`: how many rows are real.
    "unknown",
    "zeros",
    "unwritten",
    "rows",  # Of the inputs. `numbers`: for each, the first row here, the end, and the first row there.
    "add",  # `numbers`: a factor for each input.
    "blend",  # Each row is some function of that row of the inputs.
    "whole",  # The inputs must be whole. The result is the same on each rank that has those tokens.
    "product",  # As "whole", but it is linear and the same on every rank, so terms may go through it.
    "part",  # The inputs must be whole. The result may differ from rank to rank.
    "term",  # The input must be whole. `numbers`: which term the result is, and of how many.
    "own",  # The input must hold this rank's tokens.
    "handed on",  # To the next pipeline stage, which may yet sum it.
    # Collectives. `numbers`: how many such calls the group has made in this batch, and its members.
    "sum",
    "gather",
    "beside",  # Each member gives some columns of the same rows.
]
LM_HEAD = "the LM head"  # Its terms are set side by side, and not summed.
COLLECTIVES = ("sum", "gather", "beside")


class Entry(NamedTuple):
    """The rows of one tensor."""

    operation: Operation
    rows: int
    inputs: tuple[int, ...] = ()  # The places of earlier entries.
    numbers: tuple[float, ...] = ()
    name: str = ""  # Of the layer or the kernel.
    where: str = ""
