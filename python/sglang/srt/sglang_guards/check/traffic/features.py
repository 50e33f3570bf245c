"""The traffic for features that stay unused until something asks for them."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...launch import adapters
from ...launch.server import swaps
from ...launch.server.plan import Plan
from ...launch.step_override import StepOverride
from .rounds import Chore, Round
from .scenarios import Scenario

_MOST_ADAPTERS = 16


@dataclass(frozen=True)
class SwitchedOn:
    """What the check may ask of a server. Of one that it did not start, it asks none of this."""

    adapters: tuple[str, ...] = ()
    rebalances: bool = False
    chores: tuple[Chore, ...] = ()

    @classmethod
    def of(cls, plan: Plan, peer: Plan | None) -> "SwitchedOn":
        # Both servers of a pair get each request.
        names = [name for name in adapters.names(plan.args) if not peer or name in adapters.names(peer.args)]
        options = plan.args.options
        chores: dict[Chore, bool] = {
            "release": "--enable-memory-saver" in options,
            # Random weights on a real card have nowhere to come back from.
            "update": swaps.WEIGHT_UPDATES in plan.features and bool(plan.setup.simulated_gpu),
        }
        return cls(tuple(names), "--enable-eplb" in options, tuple(each for each in chores if chores[each]))

    def allowed(self, wanted: Round) -> Round:
        """Of a round that a report holds, which may have been sent to another server."""
        prompts = [
            each if each.adapter in self.adapters else replace(each, adapter=None) for each in wanted.prompts
        ]
        return replace(wanted, prompts=prompts, after=tuple(filter(self.chores.__contains__, wanted.after)))


NOTHING = SwitchedOn()


def scenarios(fixed: list[Scenario], server: SwitchedOn) -> list[Scenario]:
    """They use the rounds that leave ranks idle and padded in every way."""
    (eager,) = (each.rounds for each in fixed if each.name == "no-graph")
    plain = [replace(each, override=StepOverride.NONE) for each in eager]
    chosen = []
    if server.adapters:
        mixed = _mixing(plain, server.adapters)
        chosen += [
            Scenario("adapters", mixed),
            Scenario("adapters-eager", [replace(each, override=StepOverride.EAGER) for each in mixed]),
        ]
    # After each of these, the busiest round runs in the graphs that were captured before, and eagerly.
    afterwards = [plain[-1], eager[-1]]
    if server.rebalances:
        forced = replace(plain[0], override=StepOverride.REBALANCE)
        chosen.append(Scenario("rebalance", [forced, *afterwards]))
    if server.chores:
        name = "release" if "release" in server.chores else "update"
        chosen.append(Scenario(name, [replace(plain[0], after=server.chores), *afterwards]))
    return chosen


def at_random(rounds: Iterator[Round], seed: int, server: SwitchedOn) -> Iterator[Round]:
    """Gives about half of the requests an adapter."""
    chance = random.Random(seed)
    choices = [*server.adapters, *[None] * max(1, len(server.adapters))]
    for each in rounds:
        yield _naming(each, [chance.choice(choices) for _ in each.prompts])


def _mixing(rounds: list[Round], names: tuple[str, ...]) -> list[Round]:
    turns = itertools.cycle(names)
    # Every other request has one, starting with the first, so a lone request always does.
    mixed = [
        _naming(each, [None if place % 2 else next(turns) for place in range(len(each.prompts))])
        for each in rounds
    ]
    # Then only the last DP rank has one, beside peers that work without.
    busiest = rounds[-1]
    last = max(each.dp_rank or 0 for each in busiest.prompts)
    mixed.append(
        _naming(busiest, [names[-1] if (each.dp_rank or 0) == last else None for each in busiest.prompts])
    )
    if len(names) > 2:  # They may be more than the card has slots for.
        lone = rounds[0].prompts[0]
        mixed.append(Round([replace(lone, adapter=name) for name in names[:_MOST_ADAPTERS]]))
    # What an adapter leaves behind must not reach an idle rank's next step.
    return [*mixed, rounds[0]]


def _naming(plain: Round, names: list[str | None]) -> Round:
    prompts = [replace(each, adapter=name) for each, name in zip(plain.prompts, names, strict=True)]
    return replace(plain, prompts=prompts)
