"""What the check tells the processes it starts."""

import json
import os
from dataclasses import asdict, dataclass

_VARIABLE = "_SGLANG_GUARDS_CHECK"


@dataclass(frozen=True)
class Setup:
    sglang_root: str
    trace_dir: str
    simulated_gpu: str | None
    gpu_count: int
    regress: str | None
    tokenizer: str
    plain_chat: bool
    architectures: list[str]

    def to_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls) -> "Setup":
        return cls(**json.loads(os.environ[_VARIABLE]))
