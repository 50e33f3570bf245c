"""`status --verify`: what running a patch's probe says of its state, whatever the source looks like."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..common import settings
from ..common.errors import CouldNotTell
from ..common.text import printable
from ..patching.patch import State

if TYPE_CHECKING:
    from .probes import Failure

_LONGEST_SECONDS = 900


class Verdict(NamedTuple):
    state: State | None
    """None if the simulation could not run the probe."""
    evidence: str


def settle(root: Path) -> dict[str, Verdict]:
    """For each patch that has a target in this SGLang."""
    stock, patched = _run_probes(root)
    return {name: judge(stock[name], patched[name]) for name in stock if stock[name]}


def judge(stock: Mapping[str, Failure | None], patched: Mapping[str, Failure | None]) -> Verdict:
    """From how the probe of each edited function ended, without the patches and with them."""
    for failure in (*stock.values(), *patched.values()):
        if failure and failure["is_gap"]:
            return Verdict(None, f"its probe could not be simulated: {printable(failure['error'])}")
    if failure := next(filter(None, patched.values()), None):
        return Verdict(State.DRIFTED, f"in simulation its probe fails, with {printable(failure['error'])}")
    if any(stock.values()):
        return Verdict(State.APPLIED, "in simulation its probe fails without it, and passes with it")
    return Verdict(State.FIXED_UPSTREAM, "in simulation its probe passes without it")


def _run_probes(root: Path) -> list[dict[str, dict[str, Failure | None]]]:
    from ..launch import planner

    planner.require_simulation(root)
    # The user's choice of patches and policies must not decide a probe.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name == settings.CACHE or not name.startswith("SGLANG_GUARDS_")
    }
    planner.keep_bytecode(environment)
    environment |= {"CUDA_VISIBLE_DEVICES": "", "SGLANG_HOST_IP": "127.0.0.1", "no_proxy": "127.0.0.1"}
    with tempfile.TemporaryDirectory(prefix="sglang-guards-") as folder:
        out = Path(folder, "probes.json")
        command = [sys.executable, "-m", f"{__package__}.probes", str(root.resolve()), str(out)]
        try:
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, timeout=_LONGEST_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise CouldNotTell(f"the probes did not end within {_LONGEST_SECONDS} s") from None
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise CouldNotTell(f"the probes could not be run: {printable(cause)}")
        results: list[dict[str, dict[str, Failure | None]]] = json.loads(out.read_bytes())
        return results
