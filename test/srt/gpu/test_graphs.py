"""Piecewise decode on a real card, mostly with a 2-layer Llama. One card is enough."""

import pytest
import torch
from sglang_guards.graphs.segments import Segments

pytestmark = pytest.mark.usefixtures("hopper")

PIECEWISE = "SGLANG_GUARDS_DECODE_GRAPH=piecewise"


def test_segments_keep_a_side_stream_across_a_cut():
    given, side = torch.zeros(1 << 20, device="cuda"), torch.cuda.Stream()
    segments = Segments(torch.cuda.graph_pool_handle(), torch.cuda.Stream())
    (given * 2 + 1 + given).sum().item()  # A capture cannot load kernels.
    with segments.capture():
        side.wait_event(torch.cuda.current_stream().record_event())
        with torch.cuda.stream(side):
            doubled = given * 2
        early, between = side.record_event(), torch.empty_like(given)
        segments.cut()
        with torch.cuda.stream(side):
            late = doubled + 1
        torch.cuda.current_stream().wait_event(early)
        torch.cuda.current_stream().wait_stream(side)
        total = late + between
    for value in (1, 5):
        given.fill_(value)
        segments.graphs[0].replay()
        between.copy_(doubled * 10)
        segments.graphs[1].replay()
        assert total.unique().tolist() == [22 * value + 1]


def test_full_graphs_give_wrong_tokens_and_piecewise_ones_do_not(decoding, switching):
    # The prompts are below the switch, across it, and above it.
    found = decoding(switching, full=[], piecewise=[PIECEWISE], by_step=[f"{PIECEWISE}-above:64"])
    eager, full = found["eager"], found["full"]
    assert full.tokens[0] == eager.tokens[0] and full.tokens[2] != eager.tokens[2]
    for name in ("piecewise", "by_step"):
        assert found[name].tokens == eager.tokens and found[name].distance < 0.25
    assert found["piecewise"].steps["piecewise"] and not found["piecewise"].steps["full"]
    assert found["by_step"].steps["piecewise"] and found["by_step"].steps["full"]


def test_dp_ranks_cross_the_switch_together(decoding, switching_backend):
    # Qwen3's experts gather the tokens of all DP ranks, so both kinds of graph hold collectives.
    options = "--tp 2 --attn-dp-size 2 --moe-runner-backend triton --fp8-gemm-backend triton"
    serve_args = [*switching_backend, *options.split()]
    found = decoding(serve_args, "qwen3-30b-a3b", by_step=[f"{PIECEWISE}-above:64"])
    assert found["by_step"].tokens == found["eager"].tokens and found["by_step"].distance < 0.25
    assert found["by_step"].steps["piecewise"] and found["by_step"].steps["full"]


def test_flashinfer_gives_eager_tokens(decoding, small_llama):
    serve_args = ["--model-path", str(small_llama), "--attention-backend", "flashinfer"]
    found = decoding(serve_args, piecewise=[PIECEWISE])
    assert found["piecewise"].tokens == found["eager"].tokens and found["piecewise"].distance < 0.25
    assert found["piecewise"].steps["piecewise"]


def test_the_check_finds_the_switch(check, switching, small_server):
    fault = check("--sglang 0.5.21 --on gpu --", *switching, *small_server).fault
    print(fault)
    assert (fault["kind"], fault["kernel"]) == ("graph", "_fwd_grouped_kernel_stage1")
    assert f"{PIECEWISE}-above:64" in fault["message"]


@pytest.mark.parametrize("setting", [PIECEWISE, f"{PIECEWISE}-above:64"])
def test_the_check_passes_under_the_policy(check, switching, small_server, setting):
    outcome = check("--sglang 0.5.21 --on gpu --", setting, *switching, *small_server)
    assert outcome.status == 0, str(outcome)
    assert outcome.report["graphs"]["decode"] == "piecewise" and "lengths" in outcome.report["requests"]
    assert "graph" not in {warning["kind"] for warning in outcome.report["warnings"]}
