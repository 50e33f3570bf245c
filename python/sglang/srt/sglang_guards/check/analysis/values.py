"""Where values are real: a prompt's output must not depend on who serves it, or on what its peers do."""

import itertools
import math
from dataclasses import dataclass

from ...launch.server.layout import Layout
from ..report.record import Finding

# How many runners-up to ask for, to tell a near tie from a wrong token.
CANDIDATES = 10
# The largest of a few differences underrates the largest of many.
_MARGIN = 4
# In nats. A BF16 logit of 16 moves by 0.125 at a time, however quiet the batches were. Its logprob can move
# a little further, as the other logits move too.
_LEAST_TOLERANCE = 0.15
ALIKE = "different prompts gave outputs within the tolerance, or none, so agreement proves nothing"
# The log-probability, the token, and the token's text if that was asked for.
Logprob = tuple[float | None, int, str | None]


@dataclass
class Output:
    prompt: tuple[int, ...]
    scenario: str
    dp_rank: int
    tokens: list[int]
    # For each position, the log-probability by token. NaN arrives as null.
    candidates: list[dict[int, float | None]]

    @classmethod
    def read(
        cls,
        prompt: tuple[int, ...],
        scenario: str,
        dp_rank: int,
        chosen: list[Logprob],
        best: list[list[Logprob] | None],
    ) -> "Output":
        candidates = [
            {token: logprob for logprob, token, *_ in (*(others or ()), taken)}
            for taken, others in zip(chosen, best, strict=False)
        ]
        return cls(prompt, scenario, dp_rank, [entry[1] for entry in chosen], candidates)

    @property
    def is_finite(self) -> bool:
        return all(
            value is not None and math.isfinite(value) for row in self.candidates for value in row.values()
        )

    def logprob(self, position: int, token: int) -> float:
        value = self.candidates[position].get(token)
        return -math.inf if value is None else value


def distance(a: Output, b: Output) -> float:
    """The most that the two disagree on the log-probability of a token that either chose."""
    worst = 0.0
    for position, tokens in enumerate(zip(a.tokens, b.tokens, strict=False)):
        worst = max(
            worst, *(abs(a.logprob(position, token) - b.logprob(position, token)) for token in tokens)
        )
        if tokens[0] != tokens[1]:  # From here on they continue different texts.
            break
    return worst


@dataclass
class Judgement:
    faults: list[Finding]
    unknowns: list[Finding]
    largest_difference: float | None
    noise: float | None
    tolerance: float


def _noise(outputs: list[Output]) -> float | None:
    """On one DP rank at a time, so that a rank with other weights cannot pass for noise."""
    pairs = itertools.combinations(outputs, 2)
    alike = (
        distance(a, b) for a, b in pairs if (a.prompt, a.dp_rank) == (b.prompt, b.dp_rank) and a.candidates
    )
    return max(filter(math.isfinite, alike), default=None)


def judge(
    outputs: list[Output], layout: Layout, tolerance: float | None, quiet_scenario: str = ""
) -> Judgement:
    """Unless a tolerance is given, it follows from the outputs of the scenario in which no rank idled."""
    noise = _noise([each for each in outputs if each.scenario == quiet_scenario and each.is_finite])
    tolerance = tolerance or _tolerance(noise)
    faults: dict[tuple[str, str], Finding] = {}

    def blame(kind: str, output: Output, message: str) -> None:
        finding = faults.setdefault((kind, output.scenario), Finding(kind, [], output.scenario, "", message))
        finding.ranks = sorted({*finding.ranks, *layout.ranks_of(output.dp_rank)})

    firsts: dict[tuple[int, ...], Output] = {}
    differences = []
    for output in (output for output in outputs if output.candidates):
        if not output.is_finite:
            blame("nan", output, "a logprob is not a finite number")
        elif (first := firsts.setdefault(output.prompt, output)) is not output:
            differences.append(difference := distance(first, output))
            if difference > tolerance:
                blame("values", output, _disagreement(first, output, difference, tolerance))
    unknowns = []
    if not faults and _are_alike([*firsts.values()], tolerance):
        unknowns.append(Finding("values", [], outputs[-1].scenario, "", ALIKE))
    return Judgement(list(faults.values()), unknowns, _largest(differences), noise, tolerance)


def _tolerance(noise: float | None) -> float:
    return round(max(_LEAST_TOLERANCE, _MARGIN * (noise or 0)), 3)


def _are_alike(of_each_prompt: list[Output], tolerance: float) -> bool:
    return not any(distance(of_each_prompt[0], other) > tolerance for other in of_each_prompt[1:])


def _largest(differences: list[float]) -> float | None:
    largest = max(differences, default=math.inf)
    return largest if math.isfinite(largest) else None


def _how_far(difference: float, tolerance: float) -> str:
    size = f"logprobs differ by {difference:.3f}" if math.isfinite(difference) else "that is no near tie"
    return f"{size} (tolerance {tolerance:g})"


def _disagreement(first: Output, other: Output, difference: float, tolerance: float) -> str:
    return (
        f"a {len(first.prompt)}-token prompt gave {first.tokens} on DP rank {first.dp_rank} in"
        f" {first.scenario} and {other.tokens} on DP rank {other.dp_rank} here;"
        f" {_how_far(difference, tolerance)}"
    )
