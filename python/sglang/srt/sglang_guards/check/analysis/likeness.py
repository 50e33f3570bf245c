"""Whether two servers compute the same model.

Another layout rounds otherwise, and now and then a token gets another expert. So single logprobs lie further
apart than on one server, and this goes by the mean over all that both answers list.
"""

import statistics
from collections import defaultdict

from ...launch.server.layout import Layout
from ..report.record import Finding
from .values import ALIKE, Judgement, Output

REFERENCE = "reference"  # In the place of a scenario's name.
ROUNDING = "rounding"  # The scenario in which the reference rounds as another layout might.
# In nats. Without that scenario there may be no noise to measure: a server's batches can all round alike.
_LEAST_TOLERANCE, _LEAST_IF_MEASURED = 0.25, 0.02
# Times the mean noise, and times the largest, since a scenario may have a single prompt.
_MEAN_MARGIN, _PEAK_MARGIN = 3, 1.5


def gap(a: Output, b: Output) -> float:
    """A token that one does not list is at best as likely there as the last that it does."""
    gaps: list[float] = []
    for position, tokens in enumerate(zip(a.tokens, b.tokens, strict=False)):
        listed = [
            {token: each.logprob(position, token) for token in each.candidates[position]} for each in (a, b)
        ]
        for ours, theirs in (listed, listed[::-1]):
            gaps += [
                abs(value - theirs[token]) if token in theirs else max(value - min(theirs.values()), 0)
                for token, value in ours.items()
            ]
        if tokens[0] != tokens[1]:  # From here on they continue different texts.
            break
    return statistics.fmean(gaps)


def judge(outputs: list[Output], plain: list[Output], layout: Layout, tolerance: float | None) -> Judgement:
    """The noise is the reference's alone: a fault that only some batches have would pass for the other's."""
    sound = [each for each in plain if each.candidates and each.is_finite]
    firsts = {each.prompt: each for each in reversed(sound)}
    disturbed = [each for each in sound if each.scenario == ROUNDING]
    again = disturbed or [each for each in sound if each is not firsts[each.prompt]]
    gaps = [gap(firsts[each.prompt], each) for each in again]
    noise = statistics.fmean(gaps) if gaps else None
    least = _LEAST_IF_MEASURED if disturbed else _LEAST_TOLERANCE
    tolerance = tolerance or round(
        max(least, _MEAN_MARGIN * (noise or 0), _PEAK_MARGIN * max(gaps, default=0)), 3
    )
    by_scenario = defaultdict(list)
    for each in outputs:
        if each.candidates and each.is_finite and each.prompt in firsts:
            by_scenario[each.scenario].append((gap(firsts[each.prompt], each), each))
    problem = None
    if not all(each.is_finite for each in plain):
        problem = "the reference gave a logprob that is not a finite number"
    elif not by_scenario:
        problem = "no prompt has logprobs from both servers"
    elif all(gap(sound[0], other) <= tolerance for other in firsts.values()):
        problem = f"on the reference, {ALIKE}"
    if problem:
        return Judgement([], [Finding("reference", [], REFERENCE, "", problem)], None, noise, tolerance)
    means = {name: statistics.fmean(size for size, _ in found) for name, found in by_scenario.items()}
    worst = max(means, key=means.__getitem__)
    faults = []
    if means[worst] > tolerance:
        apart = [each for size, each in by_scenario[worst] if size > tolerance]
        ranks = sorted({rank for each in apart for rank in layout.ranks_of(each.dp_rank)})
        wrong = max(by_scenario[worst], key=lambda pair: pair[0])[1]
        message = (
            f"logprobs differ from the reference's by {means[worst]:.3f} on average, and by more than the"
            f" tolerance of {tolerance:g} in {sum(size > tolerance for size in means.values())} of"
            f" {len(means)} scenarios. A {len(wrong.prompt)}-token prompt gave {firsts[wrong.prompt].tokens}"
            f" there and {wrong.tokens} on DP rank {wrong.dp_rank} here"
        )
        faults.append(Finding("reference", ranks, worst, "", message))
    return Judgement(faults, [], means[worst], noise, tolerance)
