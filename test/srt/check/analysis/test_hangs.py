import pytest
from sglang_guards.check.analysis import hangs
from sglang_guards.launch.server.layout import Layout
from sglang_guards.trace.events import Resumed, Stalled, Step

DP2 = Layout(tp=2, attention_dp=2)
BUSY = [Step("DECODE", 1, [], False), Stalled("busy.py:1", "all_gather", "1")]
IDLE = [Step("IDLE", 0, [], False), Stalled("idle.py:2", "barrier", "2")]


def test_ranks_that_all_wait_have_hung(timeline):
    seen = timeline(BUSY, IDLE)
    assert hangs.deadlock(seen, DP2, now=101) == []
    (fault,) = hangs.deadlock(seen, DP2, now=104)
    assert (fault.kind, fault.ranks, fault.where) == ("hang", [0, 1], "idle.py:2")
    assert "rank 0: in all_gather at busy.py:1; rank 1: in barrier at idle.py:2" in fault.message


@pytest.mark.parametrize("peer", [[], [*IDLE, Resumed()], [Stalled("compiler.py:3", None, "")]])
def test_waiting_for_a_slow_peer_is_no_hang(timeline, peer):
    assert hangs.deadlock(timeline(BUSY, peer), DP2, now=10_000) == []


def test_a_group_is_given_time_to_be_set_up(timeline):
    seen = timeline(BUSY[1:], BUSY[1:])
    assert hangs.deadlock(seen, DP2, now=130) == [] and hangs.deadlock(seen, DP2, now=200)
