import pytest
from sglang_guards.check.analysis.peers import Peers
from sglang_guards.launch.server.layout import Layout
from sglang_guards.trace.events import BatchEnd, Drawn, HostCalls

TP2, DP2 = Layout(tp=2), Layout(tp=2, attention_dp=2)


def drew(seed=7, number=1):
    return Drawn(False, [[seed, number]], "", "sampler.py:1")


def made(count, batch=0, begins=True):
    return HostCalls([([0, 1], "cache.py:2", count)] * bool(count), batch, begins)


def test_the_same_draws_agree(timeline):
    events = [drew(), BatchEnd(), drew(number=2)]
    peers = Peers(timeline(events, events), TP2)
    assert peers.faults() == peers.notes() == []


@pytest.mark.parametrize("other", [drew(seed=8), drew(number=2)])
def test_generators_that_differ_matter_only_on_ranks_that_share_a_request(timeline, other):
    seen = timeline([drew()], [other])
    (fault,) = Peers(seen, TP2).faults()
    assert (fault.kind, fault.ranks, fault.where) == ("sampling", [0, 1], "sampler.py:1")
    assert Peers(seen, DP2).faults() == []


@pytest.mark.parametrize("is_lengths", [True, False])
def test_other_rounding_is_a_fault_once_it_changes_a_batchs_size(timeline, is_lengths):
    events = [Drawn(is_lengths, [[7, 1]], "renorm", "sampler.py:1")]
    peers = Peers(timeline(events, events), TP2)
    assert (len(peers.faults()), len(peers.notes())) == (is_lengths, not is_lengths)


@pytest.mark.parametrize("ahead", [made(5), made(5, begins=False)], ids=["skipped once", "left waiting"])
@pytest.mark.parametrize("behind", [made(4), made(0)])
def test_a_rank_that_begins_a_batch_without_its_peers_collective(timeline, ahead, behind):
    (fault,) = Peers(timeline([behind], [ahead]), TP2).faults()
    assert fault.kind == "collective"
    assert "rank 1: a collective at cache.py:2; rank 0: began a batch without it" in fault.message


@pytest.mark.parametrize("slow", [[made(3, begins=False)], [made(3, begins=False), made(5)], []])
def test_a_slow_rank_may_still_make_its_calls(timeline, slow):
    assert Peers(timeline([made(5), made(9, batch=1)], slow), TP2).faults() == []
