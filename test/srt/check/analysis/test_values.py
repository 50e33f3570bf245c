"""What the check does where values are real."""

import copy
import json
from dataclasses import replace

import pytest
import torch
from sglang_guards.check.analysis import values
from sglang_guards.launch import planner
from sglang_guards.launch.hooks.random_weights import randomise
from sglang_guards.launch.model import fewer_experts
from sglang_guards.launch.model.presets import PRESETS
from sglang_guards.launch.options import Options
from sglang_guards.launch.server import cards
from sglang_guards.launch.server.layout import Layout


def output(prompt, dp_rank, *positions):
    """Each position maps tokens to logprobs, the chosen one first."""
    rows = [[[logprob, token, None] for token, logprob in position.items()] for position in positions]
    return values.Output.read((prompt,), "burst", dp_rank, [row[0] for row in rows], rows)


def judge(*positions, other_prompt=({9: -1.0},)):
    first = output(1, 0, {5: -1.0, 6: -1.125, 7: -3.0}, {8: -2.0})
    outputs = [first, output(2, 0, *other_prompt), output(1, 1, *positions)]
    return values.judge(outputs, Layout(tp=4, attention_dp=2), tolerance=0.25)


@pytest.mark.parametrize(
    ("positions", "difference"),
    [
        (({5: -1.0}, {8: -2.25}), 0.25),
        (({6: -1.0, 5: -1.125}, {99: -9.0}), 0.125),  # A near tie, after which the texts part.
    ],
)
def test_outputs_that_agree(positions, difference):
    assert judge(*positions) == values.Judgement([], [], difference, noise=None, tolerance=0.25)


@pytest.mark.parametrize(
    ("positions", "kind"),
    [
        (({5: -1.0}, {8: -2.26}), "values"),
        (({7: -1.0, 5: -1.1},), "values"),
        (({42: -1.0},), "values"),
        (({5: -1.0}, {8: None}), "nan"),
        (({5: -1.0, 6: float("nan")},), "nan"),
    ],
)
def test_outputs_that_do_not(positions, kind):
    (fault,) = judge(*positions).faults
    assert (fault.kind, fault.ranks) == (kind, [2, 3])


def test_agreement_is_no_pass_if_every_prompt_gives_the_same():
    judgement = judge({5: -1.0}, {8: -2.0}, other_prompt=({5: -1.0}, {8: -2.0}))
    assert (judgement.faults, [unknown.kind for unknown in judgement.unknowns]) == ([], ["values"])


@pytest.mark.parametrize(
    ("noise", "given", "tolerance", "faults"),
    [(0.25, None, 1.0, 0), (0.0625, None, 0.25, 1), (0, None, 0.15, 1), (0.25, 0.4, 0.4, 1)],
)
def test_the_tolerance_follows_the_servers_own_noise(noise, given, tolerance, faults):
    quiet = [replace(output(1, 0, {5: logprob}), scenario="noise") for logprob in (-1.0, -1.0 - noise)]
    outputs = [*quiet, output(2, 0, {9: -1.0}), output(1, 1, {5: -1.5})]
    judgement = values.judge(outputs, Layout(tp=2, attention_dp=2), given, "noise")
    assert (judgement.noise, judgement.tolerance, len(judgement.faults)) == (noise, tolerance, faults)


def test_one_rounding_step_is_no_fault_where_no_noise_was_seen():
    quiet = [replace(output(1, 0, {5: -1.0}), scenario="noise")] * 2
    outputs = [*quiet, output(2, 0, {9: -1.0}), output(1, 1, {5: -1.1256})]
    judgement = values.judge(outputs, Layout(tp=2, attention_dp=2), None, "noise")
    assert (judgement.noise, judgement.faults) == (0, [])


def test_a_rank_that_differs_is_not_taken_for_noise():
    outputs = [replace(output(1, rank, {5: -1.0 - rank}), scenario="noise") for rank in (0, 0, 1, 1)]
    judgement = values.judge(outputs, Layout(tp=2, attention_dp=2), None, "noise")
    assert (judgement.noise, judgement.faults[0].ranks) == (0, [1])


def test_engram_rows_are_worked_out_as_the_published_ones(monkeypatch):
    text = PRESETS["v4.1-flash"]["text_config"]
    monkeypatch.setattr(fewer_experts, "_ENGRAM_BUCKETS", text["engram_vocab_size"])
    assert fewer_experts._engram_rows(text) == [384006168, 384016682]


@pytest.mark.parametrize(("ranks", "experts"), [(2, 16), (6, 18), (32, 32)])
def test_the_experts_that_are_left_still_split_over_the_ranks(ranks, experts):
    config = copy.deepcopy(PRESETS["v4-flash"])
    assert fewer_experts.cut(config, ranks) == [f"{experts} of 256 experts"]
    assert config == PRESETS["v4-flash"] | {"n_routed_experts": experts}


def test_random_weights_are_alike_on_every_rank_and_keep_a_signals_size():
    def model():
        made = torch.nn.ModuleDict({"norm": torch.nn.RMSNorm(256), "up": torch.nn.Linear(256, 256, False)})
        randomise(made)
        return made

    one, other = model(), model()
    assert all(map(torch.equal, one.parameters(), other.parameters()))
    assert 0.8 < one.up(one.norm(torch.randn(64, 256))).std() < 1.2


@pytest.mark.parametrize(("count", "shared"), [(1, 1), (3, 3), (4, 0), (8, 0)])
def test_ranks_share_cards_only_if_there_are_too_few(monkeypatch, tmp_path, count, shared):
    monkeypatch.setattr(cards, "visible", lambda environment: [cards.Card("a card", 80 << 30)] * count)
    made = planner.make(Options(sglang="0.5.21", on="gpu"), tmp_path)
    assert (made.setup.shared_cards, made.setup.random_weights) == (shared, True)
    assert ("--cuda-graph-backend-decode" in made.args.options) == bool(shared)
    assert any("16 of 384 experts" in note for note in made.args.notes)


def test_real_weights_are_used_whole(monkeypatch, tmp_path):
    monkeypatch.setattr(cards, "visible", lambda environment: [cards.Card("a card", 80 << 30)])
    (model := tmp_path / "real").mkdir()
    (model / "config.json").write_text(json.dumps(PRESETS["v4-flash"]))
    (model / "model-1.safetensors").write_text("weights")
    made = planner.make(Options(sglang="0.5.21", on="gpu", serve_args=[str(model)]), tmp_path)
    assert made.model.config == PRESETS["v4-flash"]
    assert "--load-format" not in made.args.options and not made.setup.random_weights
    assert (tmp_path / "model/model-1.safetensors").read_text() == "weights"
