"""The pull request's text, in the sections of SGLang's template. It claims only what a report shows."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from ..common.text import markdown_code, markdown_text
from ..patching.assessment import Assessment
from ..patching.patch import State
from .checkout import Checkout
from .evidence import Finding, Run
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
        "Motivation": "\n".join(map(_motive, commits)),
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


def _modifications(checkout: Checkout, commits: Sequence[Commit], assessments: Sequence[Assessment]) -> str:
    lines = [f"Based on {_base(checkout)}. Each commit brings its own regression test.", ""]
    for number, commit in enumerate(commits, 1):
        lines.append(f"{number}. **{commit.subject}**")
        details = [f"`{path}`: {_code(names)}" for path, names in commit.functions.items()]
        details += [f"New: {_code(commit.support)}"] if commit.support else []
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
    gpu, model = markdown_text(run.gpu), PurePosixPath(run.model)
    where = {"sim": f"simulated {gpu} GPUs", "gpu": f"real {gpu} GPUs"}.get(run.on, "a live server")
    # A path on the user's machine means nothing in a pull request.
    setup = (f"SGLang {run.sglang}", model.name if model.is_absolute() else run.model, run.layout)
    facts = [*filter(None, map(markdown_text, setup)), f"{sum(run.requests.values())} requests answered"]
    lines = [f"**{run.verdict.upper()} on {where}**: {', '.join(facts)}.", ""]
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
