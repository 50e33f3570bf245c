"""How the check has its own server run the next steps. It is changed only while every rank is at rest."""

import enum
from pathlib import Path


class StepOverride(enum.Flag):
    NONE = 0
    # No graph is replayed, as when a batch is larger than the largest graph.
    EAGER = enum.auto()
    # A request's decode steps pose as ever longer ones, and their kernels are listed.
    STRETCH = enum.auto()

    def write(self, trace_dir: str) -> None:
        draft = Path(trace_dir, "override.new")
        draft.write_text(str(self.value))
        draft.replace(draft.with_suffix(""))

    @classmethod
    def read(cls, trace_dir: str) -> "StepOverride":
        try:
            return cls(int(Path(trace_dir, "override").read_text()))
        except FileNotFoundError:
            return cls.NONE
