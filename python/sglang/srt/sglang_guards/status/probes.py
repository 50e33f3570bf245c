"""`python -m` this with ROOT and OUT: runs every probe on a simulated GPU, without the plugin and with it."""

from __future__ import annotations

import importlib
import json
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from .. import plugin, sim
from ..launch.hooks import failures
from ..patches import PATCHES
from ..patching.assessment import Assessment, assess
from ..patching.patch import State

# The one on which the most wrappers also run with tokens.
GPU = "b200"


class Failure(TypedDict):
    error: str
    traceback: str
    is_gap: bool
    """Whether the simulation failed, and not SGLang."""


def run(assessments: Sequence[Assessment]) -> dict[str, dict[str, Failure | None]]:
    """By patch, then by edited function."""
    return {each.patch.name: {target: _try(each, target) for target in each.targets} for each in assessments}


def _try(each: Assessment, target: str) -> Failure | None:
    try:
        importlib.import_module(f"..patches.{each.patch.folder}.probe", __package__).probe(target)
    except Exception as error:
        told = failures.describe(error, simulated=True)
        return Failure(error=told.message, traceback=traceback.format_exc(), is_gap=told.kind == "gap")
    return None


def main(root: Path, out: Path) -> None:
    sys.path.insert(0, str(root))
    sim.install(GPU)
    # A probe says nothing of a function that is missing, so such a patch stays drifted.
    assessments = [
        each
        for each in assess(root, PATCHES)
        if all(judged.target or judged.state is not State.DRIFTED for judged in each.edits)
    ]
    stock = run(assessments)
    plugin.load()
    out.write_text(json.dumps([stock, run(assessments)]), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
