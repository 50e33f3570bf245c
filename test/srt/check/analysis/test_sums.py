"""Ledgers of two ranks that share one DP rank's three tokens, unless a test says otherwise."""

import pytest
from sglang_guards.check.analysis.sums import Sums
from sglang_guards.launch.server.layout import Layout
from sglang_guards.trace import events
from sglang_guards.trace.ledger import Entry

ROWS = 4


class Rank:
    def __init__(self, number):
        self.number, self.entries, self.calls = number, [], 0
        self.tokens = self.enter("tokens", numbers=(3,))

    def enter(self, operation, *inputs, numbers=(), name="", where="", rows=ROWS):
        self.entries.append(Entry(operation, rows, inputs, numbers, name, where))
        return len(self.entries) - 1

    def term(self):
        return self.enter("term", self.tokens, numbers=(self.number, 2), name="layers.0.o", where="model:1")

    def copy(self):
        return self.enter("whole", self.tokens, name="norm", where="model:2")

    def sum(self, given, where="sum:1"):
        self.calls += 1
        return self.enter("sum", given, numbers=(self.calls, 0, 1), where=where)

    def add(self, *given, factors=None):
        return self.enter("add", *given, numbers=factors or (1,) * len(given))


@pytest.fixture
def judge(timeline):
    def run(model, dp=1):
        told = []
        for rank in map(Rank, range(2)):
            rank.enter("whole", model(rank), rank.tokens, name="the next norm", where="model:9")
            told.append([events.Step("DECODE", 3, [], False), events.Ledger(0, rank.entries)])
        sums = Sums(timeline(*told), Layout(tp=2, attention_dp=dp))
        return [(each.where, each.message) for each in sums.faults()], sums.by_layer()

    return run


RIGHT = {
    "a plain sum": lambda r: r.sum(r.term()),
    "a residual on one rank": lambda r: r.sum(r.add(r.term(), r.copy()) if r.number == 0 else r.term()),
    "a copy scaled by 1/N": lambda r: r.sum(r.add(r.term(), r.copy(), factors=(2.5, 0.5))),
    "a second sum, with zeros": lambda r: r.sum([r.sum(r.term()), r.enter("zeros")][r.number]),
    "a term through a kernel": lambda r: r.sum(r.enter("blend", r.term())),
    "a term through a replicated product": lambda r: r.sum(r.enter("product", r.term(), numbers=(0, 1))),
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_ways_are_proved(judge, name):
    faults, (layer,) = judge(RIGHT[name])
    assert (faults, layer.layer, layer.proved, layer.not_followed) == ([], "layers.0", ["layers.0.o"], [])


@pytest.mark.parametrize(
    ("model", "where", "words"),
    [
        (
            lambda r: r.term(),
            "model:1",
            "was never summed, so the next norm at model:9 gets 1 of its 2 terms",
        ),
        (lambda r: r.sum(r.sum(r.term()), "sum:2"), "sum:2", "at sum:1, and again over ranks 0, 1 at sum:2"),
        (lambda r: r.sum(r.add(r.term(), r.copy())), "sum:1", "a whole copy, was summed over ranks 0, 1"),
        (lambda r: r.enter("unwritten"), "model:9", "and a row that was empty or never written"),
        (
            lambda r: r.enter("rows", r.sum(r.term()), numbers=(0, 3, 1), where="copy:1"),
            "copy:1",
            "mixes token 1 of DP rank 0 and token 0 of DP rank 0. It got its place at sum:1 and copy:1",
        ),
    ],
)
def test_wrong_ways_are_faults(judge, model, where, words):
    ((place, message),), _ = judge(model)
    assert place == where and words in message


def test_a_sum_over_two_dp_ranks_mixes_their_tokens(judge):
    ((place, message),), _ = judge(RIGHT["a plain sum"], dp=2)
    assert place == "sum:1" and "mixes token 0 of DP rank 1 and token 0 of DP rank 0" in message


@pytest.mark.parametrize(
    "model",
    [
        lambda r: r.sum([r.term(), r.enter("unknown")][r.number]),
        lambda r: r.enter("blend", r.sum(r.sum(r.term()))),
        lambda r: r.sum(r.term()) if r.number else [r.term(), r.enter("unknown")][1],
    ],
)
def test_what_is_not_known_is_no_fault_and_no_proof(judge, model):
    faults, (layer,) = judge(model)
    assert (faults, layer.not_followed) == ([], ["layers.0.o"])


def test_a_replicated_product_does_not_stand_in_for_the_sum(judge):
    ((_, message),), _ = judge(lambda rank: rank.enter("product", rank.term(), numbers=(0, 1)))
    assert "was never summed, so the next norm" in message
