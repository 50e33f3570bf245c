"""All that is needed to start a server."""

from dataclasses import dataclass, field
from pathlib import Path

from ..hooks.setup import Setup
from ..model.model import Model
from . import corrections, fitting
from .cards import Card
from .layout import Layout
from .serve_args import ServeArgs


@dataclass
class Plan:
    root: Path
    gpu: str
    model: Model
    layout: Layout
    nodes: list[int]  # Those to start here.
    args: ServeArgs
    setup: Setup
    environment: dict[str, str]
    corrected: corrections.Corrected
    draft: Model | None = None
    cards: list[Card] = field(default_factory=list)  # The real ones.
    features: list[str] = field(default_factory=list)  # Of the command's, those that may not get to run.
    cut: list[str] = field(default_factory=list)  # What is left of the model.
    substitutes: list[str] = field(default_factory=list)  # The libraries that are not at their pins.
    role: str | None = None  # The command's. `setup` has it only if the server runs in it.

    @property
    def folder(self) -> Path:
        """It has the trace, the log and the model as it is served."""
        return Path(self.setup.trace_dir).parent

    @property
    def admin_key(self) -> str | None:
        return self.args.get("--admin-api-key") or self.environment.get(fitting.ADMIN_KEY)

    @property
    def log(self) -> Path:
        return self.folder / "server.log"

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.args.get('--port')}"
