"""Reads faults, warnings and unknowns off a timeline. It knows no particular bug."""

from collections import defaultdict
from collections.abc import Callable

from ...launch.server.layout import Layout
from ...trace import events
from ..report.record import Finding
from .timeline import Process, Timeline

# From a stack's (path, function) pairs, the error's text and the step's shapes.
PatchFinder = Callable[[list[tuple[str, str]], str, list[str]], str | None]


def failures(timeline: Timeline, find_patch: PatchFinder) -> list[Finding]:
    """One finding for each distinct exception. Those of kind "gap" are not SGLang's."""
    alike: dict[tuple[str, str], Finding] = {}
    for process in sorted(timeline.processes.values(), key=lambda process: process.rank or 0):
        if process.failure:
            finding = _failure(process, *process.failure, find_patch)
            ranks = alike.setdefault((finding.kind, finding.where), finding).ranks
            ranks += [] if process.rank is None else [process.rank]
    found = list(alike.values())
    # Once a rank has failed, its peers' errors and the launcher's only say so.
    return [finding for finding in found if finding.ranks and finding.kind != "peer"] or found


def _failure(process: Process, scenario: str, failure: events.Failure, find_patch: PatchFinder) -> Finding:
    stack = [f"{path}:{line} in {function}" for path, line, function in failure.frames]
    where = stack[0].partition(" in ")[0] if stack else ""
    finding = Finding(failure.kind, [], scenario, where, failure.message, stack=stack)
    if failure.kind != "exception":
        return finding
    frames = [(path, function) for path, _, function in failure.frames]
    finding.patch = find_patch(frames, failure.message, process.passes[-1].shapes if process.in_pass else [])
    if finding.patch in (process.patches or ()):
        finding.patch = None
    if "device-side assert" in failure.message:
        finding.message = "a kernel failed an assertion; under CUDA_LAUNCH_BLOCKING=1 this line is its launch"
    launch = process.last_launch
    if launch and launch.grid and 0 in launch.grid and launch.where == where:
        finding.kind, finding.kernel = "zero-grid", launch.name
        finding.message = f"{launch.name} was launched with grid ({','.join(map(str, launch.grid))})"
    return finding


def swallowed_gaps(timeline: Timeline) -> list[Finding]:
    """Gaps that did not stop the server, which may then have gone another way than it would on a GPU."""
    ranks: dict[tuple[str, str], set[int]] = defaultdict(set)
    for process in timeline.processes.values():
        told = process.failure[1].message if process.failure else ""
        for gap in (gap for gap in process.gaps if gap.operation not in told):
            ranks[gap.operation, gap.where].update(() if process.rank is None else [process.rank])
    return [
        Finding("gap", sorted(seen_on), timeline.scenario, where, f"the simulation cannot run {operation}")
        for (operation, where), seen_on in ranks.items()
    ]


def suspicions(timeline: Timeline, faults: bool) -> list[Finding]:
    """Those that are faults, or the others."""
    found: dict[tuple[str, str], Finding] = {}
    for rank, process in timeline.ranks.items():
        for scenario, event in process.suspicions:
            if event.is_fault is faults:
                finding = Finding(event.kind, [], scenario, event.where, event.message)
                found.setdefault((event.kind, event.where), finding).ranks.append(rank)
    return list(found.values())


def lost_hooks(timeline: Timeline) -> list[Finding]:
    return [
        Finding("hook", [], "startup", "", f"the check works through {target}, which this SGLang lacks")
        for target in sorted(timeline.lost_hooks)
    ]


def empty_grids(timeline: Timeline) -> list[Finding]:
    """Empty launches that idle ranks survived: CUDA skips them for Triton, but HIP need not."""
    found: dict[tuple[str, str], Finding] = {}
    for rank, process in timeline.ranks.items():
        fatal = process.last_launch if process.failure else None
        for scenario, kernel, where in process.empty_grids:
            if not (fatal and fatal.where == where and fatal.source != "triton"):
                message = f"{kernel} was launched with an empty grid, which CUDA skips"
                finding = Finding("zero-grid", [], scenario, where, message, kernel)
                finding = found.setdefault((kernel, where), finding)
                finding.ranks = sorted({*finding.ranks, rank})
    return list(found.values())


def never_idle(timeline: Timeline, layout: Layout, has_one_phase: bool) -> list[Finding]:
    """A pass proves nothing about a rank that was not idle during both a prefill and a decode."""
    missed = [
        rank
        for rank, process in timeline.ranks.items()
        if len({step.start.anyone_prefills for step in process.passes if step.is_idle}) < 2 - has_one_phase
    ]
    if not timeline.passes:
        return [Finding("not-reached", [], timeline.scenario, "", "the trace shows no forward pass")]
    if layout.attention_dp == 1 or not missed:
        return []
    message = "the requests did not leave these ranks idle during both a peer's prefill and a peer's decode"
    return [Finding("not-reached", missed, timeline.scenario, "", message)]
