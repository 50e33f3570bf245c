import pytest
from sglang_guards.check.analysis import coverage, findings
from sglang_guards.launch.server.layout import Layout
from sglang_guards.trace import events

DP2 = Layout(tp=2, attention_dp=2)
GRAPHED = coverage.Abilities(DP2, frozenset({"decode"}))


def decode(rows, padded=None, kept_eager=False):
    """One batch. Unless it is padded, it replays a graph."""
    mode = "DECODE" if rows else "IDLE"
    middle = events.Replay(1) if padded is None else events.Padded(mode, padded)
    return [
        events.Step(mode, rows, [], False, False, kept_eager),
        middle,
        events.StepEnd(),
        events.BatchEnd(),
    ]


def statuses(server, timeline):
    return {state.name: (state.status, state.ranks) for state in coverage.states(server, timeline)}


def test_graph_steps_do_not_stand_for_eager_ones(timeline):
    seen = timeline(decode(1), decode(0))
    found = statuses(GRAPHED, seen)
    assert found["idle beside a decode, in a graph"] == ("reached", [1])
    assert found["idle with pad rows beside a decode, eager"] == ("missed", [])
    (unknown,) = coverage.missed(coverage.states(GRAPHED, seen), "random")
    assert unknown.kind == "not-reached" and "idle with pad rows beside a decode, eager" in unknown.message


def test_what_sglang_meets_in_another_way_is_ruled_out(timeline):
    found = statuses(GRAPHED, timeline(decode(1, 1, True), decode(0, 1, True)))
    assert found["idle with pad rows beside a decode, eager"] == ("reached", [1])
    assert found["idle with no rows beside a decode, eager"] == ("ruled-out", [])
    assert found["idle beside a decode, in a graph"] == ("missed", [])


@pytest.mark.parametrize(("rows", "expected"), [(1, ("missed", [])), (2, ("reached", [1]))])
def test_busy_ranks_have_to_differ(timeline, rows, expected):
    found = statuses(GRAPHED, timeline(decode(rows), decode(1)))
    assert found["a decode beside a larger one, in a graph"] == expected


@pytest.mark.parametrize(
    ("server", "state"),
    [
        (coverage.Abilities(DP2, frozenset({"prefill"})), "a prefill beside a larger one, in a graph"),
        (coverage.Abilities(DP2, frozenset(), has_draft=True), "idle beside a decode, in the draft, eager"),
        (
            coverage.Abilities(Layout(tp=4, attention_dp=2), frozenset()),
            "a decode padded for attention TP, eager",
        ),
    ],
)
def test_the_arguments_declare_the_states(server, state):
    assert statuses(server, None)[state] == ("not-shown", []) and state not in statuses(GRAPHED, None)


def test_without_dp_attention_a_pass_says_so():
    server = coverage.Abilities(Layout(tp=2), frozenset())
    assert not [name for name in statuses(server, None) if "idle" in name]
    assert "nothing about idle ranks" in coverage.limits(server, is_replay=False)[0].message
    assert coverage.limits(GRAPHED, is_replay=False) == []


def test_an_empty_trace_shows_no_idle_rank(timeline):
    assert [each.kind for each in findings.never_idle(timeline(), DP2, False)] == ["not-reached"]
