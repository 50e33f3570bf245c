"""What a batch's result still owes to chance. Run by test_sim.py, in the process of sim_cases.py."""

from types import SimpleNamespace

import pytest
import torch
from sglang_guards.sim.libraries.records import Kernel
from sglang_guards.sim.tensors import draws
from sglang_guards.trace import events, ranks

RENORM = "flashinfer.sampling.top_p_renorm_probs"


@pytest.fixture
def batch(monkeypatch):
    """Runs a function that gives a batch's tokens, and returns what is told of them."""
    told = []
    monkeypatch.setattr(ranks, "under_way", ["batch"])
    monkeypatch.setattr(events, "listeners", [told.append])
    torch.manual_seed(7)

    def run(sample):
        told.clear()
        draws._batch(lambda: SimpleNamespace(next_token_ids=sample()))
        return [(each.states, each.kernel) for each in told if isinstance(each, events.Drawn)]

    return run


def probabilities(width=1 << 17):
    return torch.empty(2, width, device="cuda").softmax(-1)


def draw(given):
    return torch.multinomial(given, 1).view(-1).to(torch.int32)


def renormed(given, in_order=False):
    result = torch.empty_like(given)
    Kernel(RENORM)(given, result, None, 0.9, in_order, None)
    return result


def test_greedy_tokens_owe_nothing(batch):
    assert batch(lambda: probabilities().argmax(-1)) == []


def test_a_draw_is_followed_to_the_host_and_moves_the_generator_on(batch):
    assert batch(lambda: draw(probabilities()).cpu()) == [([[7, 1]], "")]
    assert batch(lambda: (probabilities() / probabilities().exponential_()).argmax(-1)) == [([[7, 2]], "")]


@pytest.mark.parametrize(
    ("width", "in_order", "kernel"), [(1 << 17, False, RENORM), (1 << 17, True, ""), (40, False, "")]
)
def test_a_sum_in_any_order_is_named(batch, width, in_order, kernel):
    assert batch(lambda: draw(renormed(probabilities(width).fill_(1), in_order))) == [([[7, 1]], kernel)]


def test_tokens_that_are_overwritten_owe_nothing(batch):
    known = torch.ones(2, dtype=torch.int32, device="cuda")
    assert batch(lambda: draw(renormed(probabilities())).copy_(known)) == [([], "")]


def test_a_graph_draws_anew_at_each_replay(batch):
    graph, given = torch.cuda.CUDAGraph(), probabilities()
    ranks.under_way.clear()
    with torch.cuda.graph(graph):
        tokens = draw(renormed(given))
    ranks.under_way.append("batch")
    for number in (1, 2):
        assert batch(lambda: graph.replay() or tokens) == [([[7, number]], RENORM)]
