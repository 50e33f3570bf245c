"""What the user asked of the check."""

from dataclasses import dataclass, field
from pathlib import Path

from ..common.errors import BadInput
from ..deployment.server import Server

NO_REFERENCE = "none"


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
    reference: str | None = None  # The URL of a server to compare a live one with, or NO_REFERENCE.
    tolerance: float | None = None
    timeout: float = 600
    logs: Path | None = None
    serve_args: list[str] = field(default_factory=list)
    sources: list[Path] = field(default_factory=list)  # The files of --from.
    # Of the servers that those two give, the one to check. It may be left out if there is just one.
    server: Server | None = None
    peer: Server | None = None  # The deployment's server of the other role.
    all_graphs: bool = False
    exact: bool = False
    skip_fit: bool = False
    # What the check puts after the user's command when it tries again.
    added_args: tuple[str, ...] = ()
    is_follow_up: bool = False
    only_patches: frozenset[str] | None = None
    left_out: frozenset[str] = frozenset()  # Scenarios.
    all_faults: bool = False
    known: Path | None = None  # A report, whose faults fail no check.
    compared: tuple[str, ...] = ()  # Each --sglang, if there are several.
    seed: int = 0
    thorough: float = 0  # Seconds of random traffic.
    replay: Path | None = None
    confirm: bool = False
    no_shrink: bool = False

    @property
    def traffic_words(self) -> list[str]:
        """The options that repeat this run's requests, and judge them alike."""
        given = {
            "--tolerance": self.tolerance,
            "--seed": self.seed,
            "--thorough": self.thorough,
            "--replay": self.replay,
        }
        return [
            word for flag, value in given.items() if value for word in (flag, str(value).removesuffix(".0"))
        ]

    @property
    def goes_on(self) -> bool:
        """After a fault. A known one would hide the new ones behind it."""
        return self.all_faults or self.known is not None

    @property
    def has_command(self) -> bool:
        return bool(self.serve_args or self.sources)

    @property
    def mode(self) -> str:
        return self.on if self.on in ("sim", "gpu") else "url"

    def __post_init__(self) -> None:
        if self.replay and (self.seed or self.thorough):
            raise BadInput(
                "--replay sends only the report's requests, so --seed and --thorough do not go with it"
            )
        names_one = self.reference not in (None, NO_REFERENCE)
        if self.on == "gpu" and names_one:
            raise BadInput(f"--on gpu starts its own reference, so --reference takes only {NO_REFERENCE}")
        if self.replay and names_one:
            raise BadInput("--replay compares no values, so --reference does not go with it")
        if self.node is not None and (self.goes_on or self.compared):
            raise BadInput("--node starts one server, so it goes with no option that starts several")
        if self.mode != "url":
            misplaced = ["api_key", "gpu" if self.on == "gpu" else "reference"]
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
                "skip_fit",
                "confirm",
                "all_faults",
                "known",
                "node",
                "logs",
                "serve_args",
                "sources",
            ]
        for name in misplaced:
            if getattr(self, name) != getattr(Options, name, []):
                named = {"serve_args": "a serve command", "sources": "--from"}
                option = named.get(name, f"--{name.replace('_', '-')}")
                raise BadInput(f"{option} does not go with --on {self.mode}")
