"""What the user asked of the check."""

from dataclasses import dataclass, field
from pathlib import Path

from ..common.errors import BadInput

# In nats. Batch size alone moves logprobs, and our own random weights are made so that it moves them little.
TOLERANCE, TOLERANCE_OF_RANDOM_WEIGHTS = 1.0, 0.25


@dataclass(frozen=True)
class Options:
    sglang: str | None = None
    on: str = "sim"
    gpu: str | None = None
    stock: bool = False
    regress: str | None = None
    preset: str | None = None
    all_layers: bool = False
    node: int | None = None
    api_key: str | None = None
    tolerance: float | None = None
    timeout: float = 600
    logs: Path | None = None
    serve_args: list[str] = field(default_factory=list)
    all_graphs: bool = False
    exact: bool = False
    # What the check puts after the user's command when it tries again.
    added_args: tuple[str, ...] = ()

    @property
    def mode(self) -> str:
        return self.on if self.on in ("sim", "gpu") else "url"

    def __post_init__(self) -> None:
        if self.mode != "url":
            misplaced = ["api_key"] if self.on == "sim" else ["api_key", "gpu"]
        else:
            misplaced = [
                "sglang",
                "gpu",
                "stock",
                "regress",
                "preset",
                "all_layers",
                "all_graphs",
                "exact",
                "node",
                "logs",
                "serve_args",
            ]
        for name in misplaced:
            if getattr(self, name) != getattr(Options, name, []):
                option = "a serve command" if name == "serve_args" else f"--{name.replace('_', '-')}"
                raise BadInput(f"{option} does not go with --on {self.mode}")
