"""Where a command of a deployment runs, and what is known of how it got there."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..common.errors import BadInput
from . import unknowns
from .files import Files

_MOST_SECONDS = 60
# What a container or a login has before a deployment sets anything.
_USUAL = {"PATH": os.defpath, "HOME": "/root", "USER": "root", "LD_LIBRARY_PATH": "/usr/local/lib"}


@dataclass(frozen=True)
class Place:
    source: str  # For messages: the file, then the line or the resource.
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    # The variables that the deployment did not set: they are inherited, or Slurm or Kubernetes gives them.
    given: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    inherits: bool = True  # Whether it gets the check's own environment.
    files: Files = field(default_factory=Files)
    image: str | None = None
    nodes: int = 1  # If whatever starts the server adds --nnodes by itself.
    functions: str = ""  # Exported shell functions.
    corrections: tuple[str, ...] = ()
    depth: int = 0  # How many shells are around it.
    deadline: float = field(default_factory=lambda: time.monotonic() + _MOST_SECONDS)  # For its whole file.
    # All places of one file share these two: what could not be followed, and `docker run`'s named containers.
    remarks: list[str] = field(default_factory=list)
    containers: dict[str, "Place"] = field(default_factory=dict)

    def setting(self, variables: Mapping[str, str]) -> "Place":
        given = {name: value for name, value in self.given.items() if name not in variables}
        return replace(self, environment={**self.environment, **variables}, given=given)

    def supplying(self, variables: Mapping[str, str]) -> "Place":
        return replace(self, environment={**self.environment, **variables}, given={**self.given, **variables})

    def afresh(self) -> "Place":
        """As after `ssh`, `sudo` or `env -i`."""
        return replace(self, environment=_USUAL, given=_USUAL, inherits=False, functions="")

    def in_container(self, image: str | None, mounts: Mapping[str, Path], folder: str | None) -> "Place":
        inside = replace(self.afresh(), image=image, files=Files(folder or "/", mounts=mounts))
        return inside.supplying({"HOSTNAME": unknowns.marker("$HOSTNAME")})

    def require_time_left(self) -> None:
        if time.monotonic() > self.deadline:
            raise BadInput(f"{self.source} takes more than {_MOST_SECONDS} s to read")

    def remark(self, text: str) -> None:
        if (full := f"{self.source}: {unknowns.revealed(text)}.") not in self.remarks:
            self.remarks.append(full)
