"""What the check tells the processes it starts."""

import json
import os
from dataclasses import asdict, dataclass

# In place of each of SGLang's own time limits.
DAY_SECONDS = 86400
_VARIABLE = "_SGLANG_GUARDS_CHECK"


@dataclass(frozen=True)
class Setup:
    sglang_root: str
    trace_dir: str
    simulated_gpu: str | None
    simulated_cards: int
    shared_cards: int  # 0 if each rank has a real card of its own.
    random_weights: bool
    on_loopback: bool
    regress: str | None
    tokenizer: str
    plain_chat: bool
    architectures: list[str]
    fewer_graphs: bool = False
    counts_memory: bool = False
    ranks_a_stage: int = 1
    role: str | None = None  # Of a server that has a peer.
    pair_key: str = ""  # If the check carries the pair's transfers.
    trace_every_launch: bool = True
    engram_tokens: tuple[int, int] | None = None  # How many there are, and how many of them are distinct.
    # SGLang would kill every rank at the first failure, before the slower ones had shown theirs.
    hold_failed_ranks: bool = True

    def to_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls) -> "Setup":
        return cls(**json.loads(os.environ[_VARIABLE]))
