"""The pull request's text, in the sections of SGLang's template. It claims only what was run."""

from collections.abc import Iterator, Mapping, Sequence

from ..check.report.record import Finding
from ..common import gpus
from ..common.text import markdown_code, markdown_text
from ..patching.assessment import Assessment
from ..patching.patch import PatchState
from ..probing.runner import GPU
from . import symptom
from .checkout import Checkout
from .evidence import Run, showing_the_lack_of
from .series import Commit
from .trials import Trial

_TRIED_ON = f"a simulated {gpus.find(GPU).name}"
_SIMULATED = "The simulation checks launches, shapes and collectives. No kernel ran on a GPU."
_CHECKLIST = """\
- [ ] Format your code with pre-commit. (isort and ruff have been run on the new code; the other hooks not.)
- [x] Add unit tests.
- [ ] Update documentation.
- [ ] Provide accuracy and speed benchmark results.
- [ ] Follow the SGLang code style guidance."""


def write(
    checkout: Checkout,
    commits: Sequence[Commit],
    assessments: Sequence[Assessment],
    runs: Sequence[Run],
    tried: Mapping[str, Trial],
) -> str:
    if len(commits) == 1:
        (commit,) = commits
        title, motivation = commit.subject, "\n\n".join(_story(commit, runs))
    else:
        title, motivation = _title(commits), "\n".join(f"- {_motive(commit)}" for commit in commits)
    sections = {
        "Motivation": motivation,
        "Modifications": _modifications(checkout, commits, assessments),
        "Accuracy Tests": "\n\n".join(_results(commits, runs, tried)),
        "Speed Tests and Profiling": "Not run.",
        "Checklist": _CHECKLIST,
    }
    return "\n\n".join([f"# {title}", *(f"## {name}\n\n{text}" for name, text in sections.items())]) + "\n"


def _title(commits: Sequence[Commit]) -> str:
    groups = dict.fromkeys(commit.patch.group for commit in commits)
    return f"Guard against serving faults ({', '.join(groups)})"


def _motive(commit: Commit) -> str:
    link = commit.patch.report and f"See {commit.patch.report}."
    return " ".join(filter(None, (commit.standing, commit.patch.reason, link)))


def _story(commit: Commit, runs: Sequence[Run]) -> Iterator[str]:
    """For a pull request of one patch. A real GPU's run tells it best."""
    yield _motive(commit)
    if shown := [pair for part in commit.parts for pair in showing_the_lack_of(part.name, runs)]:
        yield from symptom.in_server(*min(shown, key=lambda pair: pair[0].on == "sim"))
    elif not commit.standing:
        yield from symptom.as_recorded(commit.patch.mends)
        yield "No run of a server that shows this is given here."
    yield "### Cause"
    yield commit.patch.cause


def _modifications(checkout: Checkout, commits: Sequence[Commit], assessments: Sequence[Assessment]) -> str:
    lines, is_series = [f"Based on {_base(checkout)}.", ""], len(commits) > 1
    for number, commit in enumerate(commits, 1):
        lines += [f"{number}. **{commit.subject}**"] * is_series
        details = [f"`{path}`: {_code(names)}" for path, names in commit.functions.items()]
        details += [f"New: {_code(commit.support)}"] if commit.support else []
        details += [f"New settings: {_code(commit.settings)}"] if commit.settings else []
        lines += [f"{'    ' * is_series}- {detail}" for detail in (*details, f"Test: `{commit.test}`")]
    if fixed := [each for each in assessments if each.state is PatchState.FIXED_UPSTREAM]:
        lines += ["", "Left out, as they are fixed already:", ""]
        lines += [f"- `{each.patch.name}`: {each.detail}" for each in fixed]
    return "\n".join(lines)


def _base(checkout: Checkout) -> str:
    """The commit is left bare, for GitHub to link."""
    return " ".join(filter(None, ("SGLang", markdown_text(checkout.version or ""), "at", checkout.base[:10])))


def _results(commits: Sequence[Commit], runs: Sequence[Run], tried: Mapping[str, Trial]) -> Iterator[str]:
    if tried:
        places = sorted({_TRIED_ON if commit.test_needs_gpu else "a CPU" for commit in commits})
        where = f"{' or '.join(places)}.{f' {_SIMULATED}' if _TRIED_ON in places else ''}"
        yield f"No accuracy evaluation was run. The new unit tests were run on {where}"
        rows = (row for commit in commits for row in _test_rows(tried[commit.patch.name]))
        yield "\n".join(["| Test | Before its commit | After it |", "|---|---|---|", *rows])
    else:
        yield "No accuracy evaluation was run, and the new unit tests have not been run on this branch."
    if runs:
        yield (
            "`sglang-guards check` drives a server's DP-attention ranks through being idle. Its report "
            "names SGLang's version, but not the commit."
        )
    yield from (_run(run, commits) for run in runs)


def _test_rows(trial: Trial) -> Iterator[str]:
    for name, after in trial.after.items():
        cells = [
            each.outcome + (f": {markdown_code(' '.join(each.error.split()))}" if each.error else "")
            for each in (trial.before[name], after)
        ]
        yield f"| {' | '.join([markdown_code(name), *cells])} |"


def _run(run: Run, commits: Sequence[Commit]) -> str:
    setup = (f"SGLang {run.sglang}", run.model_name, run.layout)
    facts = [*filter(None, map(markdown_text, setup)), f"{sum(run.requests.values())} requests answered"]
    lines = [f"**{run.verdict.upper()} on {run.place}**: {', '.join(facts)}.", ""]
    ours = [part.name for commit in commits for part in commit.parts]
    details = [_patches(run, ours)]
    for label, findings in (("Fault", run.faults), ("Unknown", run.unknowns), ("Warning", run.warnings)):
        details += [_finding(label, finding) for finding in findings]
    details += [
        f"**A second run passed**, with only the edit {markdown_code(fault.patch)} applied in memory."
        for fault in run.faults
        if fault.confirmed and fault.patch and fault.patch in ours
    ]
    details += map(markdown_text, run.notes)
    if (difference := run.logprob_difference) is not None:
        details.append(
            f"One prompt's logprobs differed by up to {difference:.3g} (tolerance {run.tolerance:g})."
        )
    if run.on == "sim":
        details.append(_SIMULATED)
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
    if len(ours) == 1 and ours[0] in run.patches:
        return f"This edit was applied in memory, together with {len(run.patches) - 1} more of sglang-guards."
    if len(ours) == 1:
        return f"This edit was left out, and {len(run.patches)} more of sglang-guards applied in memory."
    differences = {
        "with": [name for name in run.patches if name not in ours],
        "without": [name for name in ours if name not in run.patches],
    }
    told = " and ".join(f"{word} {_code(names)}" for word, names in differences.items() if names)
    return f"Not the same edits as in these commits: the patches were applied in memory {told}."


def _code(names: Sequence[str]) -> str:
    return ", ".join(map(markdown_code, names))
