"""`sglang-guards branch`, from options to exit status."""

import contextlib
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..common.errors import BadInput
from ..common.text import printable
from ..patches import PATCHES
from ..patching.assessment import Assessment
from ..patching.patch import PatchState
from . import description, evidence, out_folder, series, trials
from .checkout import Checkout
from .git import Change

DESCRIPTION = "pull-request.md"


class _Branch(NamedTuple):
    name: str
    folder: str
    """For its series and description, within `--out`."""
    assessments: Sequence[Assessment]
    runs: Sequence[evidence.Run]


def run(
    folder: Path,
    *,
    name: str | None = None,
    out: Path | None = None,
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    reports: Sequence[Path] = (),
    split: bool = False,
    verify: bool = False,
) -> int:
    chosen = _named("--only", only or ["all"]) - _named("--skip", skip)
    if not chosen:
        raise BadInput("--skip leaves no patch to write")
    if reports and out is None:
        raise BadInput("--report fills in the pull-request description, which needs --out")
    with tempfile.TemporaryDirectory(prefix="sglang-guards-") as scratch:
        checkout = Checkout(folder, Path(scratch, "base"))
        assessments = checkout.assess([patch for patch in PATCHES if patch.name in chosen])
        runs = [evidence.read(file, checkout) for file in reports]
        if drifted := [each for each in assessments if each.state is PatchState.DRIFTED]:
            _print_states(checkout, assessments, {})
            raise BadInput(
                f"no branch was made, as {drifted[0].patch.name} has drifted: {drifted[0].detail}; "
                f"to write the others, pass --skip {','.join(each.patch.name for each in drifted)}"
            )
        if not any(each.state is PatchState.APPLIED for each in assessments):
            _print_states(checkout, assessments, {})
            print("Nothing is left to apply, so no branch was made.")
            return 0
        name = f"sglang-guards-{checkout.version or checkout.base[:10]}" if name is None else name
        branches = (
            _one_for_each_patch(name, assessments, runs) if split else [_Branch(name, "", assessments, runs)]
        )
        made, tried = _write(checkout, branches, out, Path(scratch, "out"), verify)

    _print_states(checkout, assessments, made)
    if checkout.repository.is_dirty():
        print("Your uncommitted changes are as they were, and are not on the branch.")
    for file, result in zip(reports, runs, strict=True):
        if not any(result in branch.runs for branch in branches):
            print(printable(f"The check in {file} shows no fault of these patches, so it is not quoted."))
        elif result.verdict != "pass" and result.patches != []:
            print(printable(f"The check in {file} did not pass, and the description says so."))
    if failed := [patch for patch, trial in tried.items() if not trial.shows_the_fix]:
        print(f"These patches' tests did not fail before and pass after: {', '.join(failed)}")
    elif tried:
        print("Without a real GPU, each commit's test fails before it and passes after it.")
    if switches := [
        each.patch.switch for each in assessments if each.patch.name in made and each.patch.switch
    ]:
        print(f"The features are off by default. To turn them on, set each to 1: {' '.join(switches)}")
    if split:
        if out:
            print(printable(f"Wrote each change and its {DESCRIPTION} to a folder in {out}."))
        print(
            "Made a branch from the base for each change:",
            *(f"    {each.name}" for each in branches),
            sep="\n",
        )
        return 0
    if out:
        print(printable(f"Wrote the series and {DESCRIPTION} to {out}."))
    print(f"Made branch {name} with {len(made)} commit{'s' * (len(made) > 1)}. To use it:")
    print(f"    {shlex.join(['git', '-C', str(folder), 'switch', name])}")
    return 0


def _one_for_each_patch(
    name: str, assessments: Sequence[Assessment], runs: Sequence[evidence.Run]
) -> list[_Branch]:
    """A group's hardening goes together, as none of it has a fault of its own to show."""
    together: dict[tuple[str, bool], list[Assessment]] = {}
    for each in (each for each in assessments if each.state is PatchState.APPLIED):
        patch = each.patch
        together.setdefault((patch.group if patch.hardens else patch.name, patch.hardens), []).append(each)
    branches = []
    for parts in together.values():
        folder = series.united([each.patch for each in parts]).name
        bearing = [run for each in parts for run in evidence.bearing_on(each.patch.name, runs)]
        bearing = [run for place, run in enumerate(bearing) if run not in bearing[:place]]
        branches.append(_Branch(f"{name}-{folder}", folder, parts, bearing))
    return branches


def _write(
    checkout: Checkout, branches: Sequence[_Branch], out: Path | None, staging: Path, verify: bool
) -> tuple[dict[str, str], dict[str, trials.Trial]]:
    """Returns commits and trials by patch. The branches come last, so that a failure leaves none."""
    repository = checkout.repository
    for branch in branches:
        repository.require_free(branch.name)
    repository.require_identity()
    if out:
        out_folder.require_empty(out)
    made: dict[str, str] = {}
    tips = {}
    chains = [
        series.build(
            checkout,
            [each for each in branch.assessments if each.state is PatchState.APPLIED],
            unite=bool(branch.folder),
        )
        for branch in branches
    ]
    tried = trials.of(checkout, chains) if verify else {}
    for (name, folder, assessments, runs), commits in zip(branches, chains, strict=True):
        ids = list(repository.commit(checkout.base, [Change(each.message, each.files) for each in commits]))
        made |= {
            part.name: made_as for each, made_as in zip(commits, ids, strict=True) for part in each.parts
        }
        tips[name] = ids[-1]
        if out:
            repository.format_patches(checkout.base, ids[-1], staging / folder)
            text = description.write(checkout, commits, assessments, runs, tried)
            (staging / folder / DESCRIPTION).write_text(text, "utf-8")
    with out_folder.filled(out, staging) if out else contextlib.nullcontext():
        repository.create_branches(tips)
    return made, tried


def _named(option: str, values: Sequence[str]) -> set[str]:
    """The patches that these comma-separated names and groups stand for."""
    names: set[str] = set()
    for word in (word.strip().lower() for value in values for word in value.split(",")):
        found = {patch.name for patch in PATCHES if word in ("all", patch.group, patch.name)}
        if not found:
            known = dict.fromkeys([*(patch.group for patch in PATCHES), *(patch.name for patch in PATCHES)])
            raise BadInput(f"{option} names {word!r}, which is no patch or group; use {', '.join(known)}")
        names |= found
    return names


def _print_states(checkout: Checkout, assessments: Sequence[Assessment], made: dict[str, str]) -> None:
    states = {patch.name: "not chosen" for patch in PATCHES}
    for each in assessments:
        name = each.patch.name
        if each.state is PatchState.APPLIED:
            states[name] = f"applied in {made[name][:10]}" if made else "would apply"
        else:
            states[name] = f"{each.state}: {each.detail}"
    width = max(map(len, states))
    print(
        checkout,
        "",
        *(f"{name:{width}}  {state}" for name, state in states.items()),
        "",
        sep="\n",
        flush=True,
    )
