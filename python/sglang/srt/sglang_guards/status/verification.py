"""`status --verify`: what running a patch's probe says of its state, whatever the source looks like."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..common.errors import CouldNotTell
from ..common.text import printable
from ..patches import PATCHES
from ..patching.assessment import assess
from ..patching.patch import PatchState

if TYPE_CHECKING:
    from ..probing.runner import Result


class Verdict(NamedTuple):
    state: PatchState | None
    """None if the simulation could not run the probe."""
    evidence: str


def settle(root: Path) -> dict[str, Verdict]:
    """For each patch that has a target in this SGLang."""
    from ..probing import runner, tasks

    # A probe says nothing of a function that is missing, so such a patch stays drifted.
    probes = [
        (each.patch, target)
        for each in assess(root, PATCHES)
        if all(judged.target or judged.state is not PatchState.DRIFTED for judged in each.edits)
        for target in dict.fromkeys(each.targets)
    ]
    once = [tasks.probe(*each) for each in probes]
    (results,) = runner.run(root, [runner.Job([*once, tasks.LOAD_PLUGIN, *once])])
    stock, loading, patched = results[: len(once)], results[len(once)], results[len(once) + 1 :]
    if loading.outcome != "passes":
        raise CouldNotTell(f"the probes could not be run: {printable(loading.error)}")
    found: dict[str, tuple[list[Result], list[Result]]] = {}
    for (patch, _), without, with_it in zip(probes, stock, patched, strict=True):
        before, after = found.setdefault(patch.name, ([], []))
        before.append(without)
        after.append(with_it)
    return {name: judge(*pair) for name, pair in found.items()}


def judge(stock: Sequence[Result], patched: Sequence[Result]) -> Verdict:
    """From how the probe of each edited function ended, without the patches and with them."""
    for result in (*stock, *patched):
        if result.outcome not in ("passes", "fails"):
            return Verdict(None, f"its probe could not be simulated: {printable(result.error)}")
    if failure := next((each for each in patched if each.outcome == "fails"), None):
        return Verdict(PatchState.DRIFTED, f"in simulation its probe fails, with {printable(failure.error)}")
    if any(each.outcome == "fails" for each in stock):
        return Verdict(PatchState.APPLIED, "in simulation its probe fails without it, and passes with it")
    return Verdict(PatchState.FIXED_UPSTREAM, "in simulation its probe passes without it")
