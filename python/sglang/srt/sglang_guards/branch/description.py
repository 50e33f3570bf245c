"""The pull request's text, in the sections of SGLang's template. It claims only what a report shows."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from ..common.text import markdown_code, markdown_text
from ..patching.assessment import Assessment
from ..patching.patch import State
from .checkout import Checkout
from .evidence import Finding, Request, Run
from .series import Commit

_CHECKLIST = """\
- [ ] Format your code with pre-commit. (isort and ruff have been run on the new code; the other hooks not.)
- [x] Add unit tests.
- [ ] Update documentation.
- [ ] Provide accuracy and speed benchmark results.
- [ ] Follow the SGLang code style guidance."""


def write(
    checkout: Checkout, commits: Sequence[Commit], assessments: Sequence[Assessment], runs: Sequence[Run]
) -> str:
    title = commits[0].subject if len(commits) == 1 else _title(commits)
    sections = {
        "Motivation": "\n\n".join(["\n".join(map(_motive, commits)), *_symptom(commits, runs)]),
        "Modifications": _modifications(checkout, commits, assessments),
        "Accuracy Tests": _results(commits, runs),
        "Speed Tests and Profiling": "Not run.",
        "Checklist": _CHECKLIST,
    }
    return "\n\n".join([f"# {title}", *(f"## {name}\n\n{text}" for name, text in sections.items())]) + "\n"


def _title(commits: Sequence[Commit]) -> str:
    groups = dict.fromkeys(commit.patch.group for commit in commits)
    return f"Guard against serving faults ({', '.join(groups)})"


def _motive(commit: Commit) -> str:
    return f"- {commit.patch.reason}" + (f" See {commit.patch.report}." if commit.patch.report else "")


def _symptom(commits: Sequence[Commit], runs: Sequence[Run]) -> Iterator[str]:
    """For a pull request of one fix: how its fault showed in a run."""
    shown = ((run, fault) for run in runs for fault in run.faults if fault.patch == commits[0].patch.name)
    for run, fault in itertools.islice(shown, int(len(commits) == 1)):
        yield f"Without this change, on {_where(run)}: {markdown_text(fault.message)}"
        if fault.stack:
            yield "The traceback, innermost call first:"
            places = [*map(markdown_code, fault.stack)]
            places[0] += f": {markdown_code(fault.source)}" if fault.source else ""
            yield "\n".join(f"{number}. {place}" for number, place in enumerate(places, 1))
        if run.command:
            command = run.command.replace(run.model, _model(run))
            yield f"The server was started by {markdown_code(command)}."
        if run.reproducer and run.reproducer.rounds:
            fewest = (
                "the fewest that were found to fail"
                if run.reproducer.smallest
                else "the last before it failed"
            )
            yield f"These requests are {fewest}:"
            yield "\n".join(map(_request, run.reproducer.rounds[-1].prompts))


def _request(request: Request) -> str:
    rank = "" if request.dp_rank is None else f" to DP rank {request.dp_rank}"
    return f"- A prompt of length {len(request.tokens)}{rank}, with `max_new_tokens` {request.new_tokens}"


def _where(run: Run) -> str:
    gpu = markdown_text(run.gpu)
    return {"sim": f"simulated {gpu} GPUs", "gpu": f"real {gpu} GPUs"}.get(run.on, "a live server")


def _model(run: Run) -> str:
    """A path on the user's machine means nothing in a pull request."""
    path = PurePosixPath(run.model)
    return path.name if path.is_absolute() else run.model


def _modifications(checkout: Checkout, commits: Sequence[Commit], assessments: Sequence[Assessment]) -> str:
    lines = [f"Based on {_base(checkout)}. Each commit brings its own regression test.", ""]
    for number, commit in enumerate(commits, 1):
        lines.append(f"{number}. **{commit.subject}**")
        details = [f"`{path}`: {_code(names)}" for path, names in commit.functions.items()]
        details += [f"New: {_code(commit.support)}"] if commit.support else []
        details += [f"New settings: {_code(commit.settings)}"] if commit.settings else []
        lines += [f"    - {detail}" for detail in (*details, f"Test: `{commit.test}`")]
    if fixed := [each for each in assessments if each.state is State.FIXED_UPSTREAM]:
        lines += ["", "Left out, as they are fixed already:", ""]
        lines += [f"- `{each.patch.name}`: {each.detail}" for each in fixed]
    return "\n".join(lines)


def _base(checkout: Checkout) -> str:
    """The commit is left bare, for GitHub to link."""
    return " ".join(filter(None, ("SGLang", markdown_text(checkout.version or ""), "at", checkout.base[:10])))


def _results(commits: Sequence[Commit], runs: Sequence[Run]) -> str:
    parts = ["No accuracy evaluation was run, and the new unit tests have not been run on this branch."]
    if runs:
        parts.append(
            "`sglang-guards check` drives a server's DP-attention ranks through being idle. Its report "
            "names SGLang's version, but not the commit."
        )
    return "\n\n".join([*parts, *(_run(run, commits) for run in runs)])


def _run(run: Run, commits: Sequence[Commit]) -> str:
    setup = (f"SGLang {run.sglang}", _model(run), run.layout)
    facts = [*filter(None, map(markdown_text, setup)), f"{sum(run.requests.values())} requests answered"]
    lines = [f"**{run.verdict.upper()} on {_where(run)}**: {', '.join(facts)}.", ""]
    details = [_patches(run, [commit.patch.name for commit in commits])]
    for label, findings in (("Fault", run.faults), ("Unknown", run.unknowns), ("Warning", run.warnings)):
        details += [_finding(label, finding) for finding in findings]
    details += map(markdown_text, run.notes)
    if (difference := run.logprob_difference) is not None:
        details.append(
            f"One prompt's logprobs differed by up to {difference:.3g} (tolerance {run.tolerance:g})."
        )
    if run.on == "sim":
        details.append("The simulation checks launches, shapes and collectives. No kernel ran on a GPU.")
    return "\n".join([*lines, *(f"- {detail}" for detail in details)])


def _finding(label: str, finding: Finding) -> str:
    ranks = ", ".join(map(str, finding.ranks))
    who = f" on rank{'s' * (len(finding.ranks) > 1)} {ranks}" if ranks else ""
    where = f" at {markdown_code(finding.where)}" if finding.where else ""
    return f"{label}{who} in {markdown_text(finding.scenario)}{where}: {markdown_text(finding.message)}"


def _patches(run: Run, ours: Sequence[str]) -> str:
    if run.patches is None:
        return "The report does not say whether these changes were in the server."
    if not run.patches:
        return "The plugin applied no patches in this run."
    if set(run.patches) == set(ours):
        return "The same edits as in these commits were applied in memory."
    differences = {
        "with": [name for name in run.patches if name not in ours],
        "without": [name for name in ours if name not in run.patches],
    }
    told = " and ".join(f"{word} {_code(names)}" for word, names in differences.items() if names)
    return f"Not the same edits as in these commits: the patches were applied in memory {told}."


def _code(names: Sequence[str]) -> str:
    return ", ".join(map(markdown_code, names))
