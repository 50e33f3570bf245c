import itertools

import msgspec
from sglang_guards.check.traffic import at_random, features, reproducer, scenarios
from sglang_guards.check.traffic.rounds import Round, within_queue
from sglang_guards.launch.server.layout import Layout
from sglang_guards.launch.step_override import StepOverride

LAYOUT, TRAITS = Layout(4, 4, 1, 1, 1, 1), scenarios.Traits(has_values=False)
FIXED = scenarios.for_layout(LAYOUT, TRAITS)
ALL = features.SwitchedOn(("a", "b", "c"), rebalances=True, chores=("release", "update"))
ROUNDS = {each.name: each.rounds for each in features.scenarios(FIXED, ALL)}


def test_a_server_without_features_gets_the_same_traffic_as_ever():
    assert features.scenarios(FIXED, features.NOTHING) == []
    drawn = [*itertools.islice(at_random.rounds(3, LAYOUT, TRAITS), 5)]
    assert [*features.at_random(iter(drawn), 3, features.NOTHING)] == drawn
    named = {each.adapter for sent in features.at_random(iter(drawn), 3, ALL) for each in sent.prompts}
    assert named == {None, *ALL.adapters}


def test_an_adapter_meets_idle_ranks_plain_ranks_and_plain_requests_on_its_own_rank():
    ways = set()
    for sent in ROUNDS["adapters"]:
        adapted, plain = (
            {each.dp_rank for each in sent.prompts if bool(each.adapter) is has} for has in (True, False)
        )
        met = {"idle": len(adapted | plain) < 4, "plain rank": plain - adapted, "own": plain & adapted}
        ways |= {way for way, holds in met.items() if holds and adapted}
    assert ways == {"idle", "plain rank", "own"}
    assert {each.override for each in ROUNDS["adapters-eager"]} == {StepOverride.EAGER}


def test_a_report_asks_nothing_of_a_live_server():
    for sent in (*ROUNDS["adapters"], *ROUNDS["release"]):
        assert ALL.allowed(sent) == sent
        allowed = features.NOTHING.allowed(sent)
        assert not allowed.after and {each.adapter for each in allowed.prompts} == {None}


def test_chores_are_done_once_for_a_split_round_and_stay_with_a_shrunk_one():
    sent = Round(ROUNDS["adapters"][-2].prompts, after=("release",))
    assert [each.after for each in within_queue(sent, 1, is_timed=False)] == [("release",), (), ()]
    assert {each.after for each in reproducer.candidates(sent)} == {("release",)}
    assert msgspec.json.decode(msgspec.json.encode(sent), type=Round) == sent
