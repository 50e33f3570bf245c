"""What the user asked of the check."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Options:
    sglang: str | None = None
    on: str = "sim"
    gpu: str | None = None
    stock: bool = False
    regress: str | None = None
    preset: str | None = None
    all_layers: bool = False
    timeout: float = 600
    logs: Path | None = None
    serve_args: list[str] = field(default_factory=list)
