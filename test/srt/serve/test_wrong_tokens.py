"""Planted faults that leave the server healthy and its text garbage."""

import json
import re

import pytest

QWEN = "--preset qwen3-30b-a3b -- --tp 2 --ep 2 --attn-dp-size 2"
SPLIT = "--preset qwen3-30b-a3b -- --tp 4 --ep 4 --attn-dp-size 2"
MODEL, DP = "srt/models/qwen3_moe.py", "srt/layers/dp_attention.py"
AFTER_THE_EXPERTS = (MODEL, "return final_hidden_states.view(num_tokens, hidden_dim)")
BATCH = "srt/managers/schedule_batch.py"
STEP = ("srt/model_executor/forward_batch_info.py", "ret.positions = clamp_position(batch.seq_lens)")
SUM = "from sglang.srt.distributed import tensor_model_parallel_all_reduce as total"
GPT_OSS = {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "quantization_config": {"quant_method": "mxfp4"},
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 128,
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "vocab_size": 201088,
    "swiglu_limit": 7.0,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "attention_bias": True,
    "num_local_experts": 128,
    "num_experts_per_tok": 4,
    "max_position_embeddings": 131072,
}
long = pytest.mark.long


@pytest.fixture
def planted(check, plant):
    def run(place, *lines, command=QWEN, release="0.5.21"):
        root, where = plant(release, *place, *lines)
        return check("--sglang", root, "--no-shrink", command).fault, where

    return run


def test_a_sum_made_twice(planted):
    fault, where = planted(AFTER_THE_EXPERTS, SUM, "final_hidden_states = total(final_hidden_states)")
    assert fault["kind"] == "sum"
    first, second = f"over ranks 0, 1 at {where}", f"over ranks 0, 1 at {fault['where']}"
    assert f"was summed {first}, and again {second}, so it is twice too large" in fault["message"]
    assert ".mlp.experts" in fault["message"]


@long
def test_experts_that_are_summed_before_their_reduce_scatter(check, plant, tmp_path):
    """https://github.com/sgl-project/sglang/issues/37187"""
    (model := tmp_path / "gpt-oss.json").write_text(json.dumps(GPT_OSS))
    command = f"--stock --no-shrink -- --model-path {model} --tp 2 --dp-size 2 --enable-dp-attention --ep 2"
    anchor = "if self.tp_size > 1 and not should_skip_post_experts_all_reduce("
    root, _ = plant(
        "0.5.20", "srt/models/gpt_oss.py", anchor, "should_skip_post_experts_all_reduce = lambda **_: False"
    )
    fault = check("--sglang", root, command).fault
    print(fault["message"])
    both = rf"at srt/models/gpt_oss.py:342, and again over ranks 0, 1 at {fault['where']}, so it is twice"
    assert fault["kind"] == "sum" and re.search(both, fault["message"])
    assert check("--sglang 0.5.20", command).passed["sums"]


@long
def test_a_sum_that_is_never_made(planted):
    place = "srt/layers/vocab_parallel_embedding.py", "output_parallel = attn_tp_all_reduce(output_parallel)"
    fault, _ = planted(place, "return output_parallel", command=SPLIT)
    assert re.search("model.embed_tokens .* was never summed, so .* gets 1 of its 2 terms", fault["message"])


@long
def test_copies_that_are_summed_as_if_they_were_parts(planted):
    place = DP, "writes = (is_partial or get_parallel().attn_tp_rank == 0) and ("
    fault, _ = planted(place, "is_partial = True", command=SPLIT)
    assert re.search("a whole copy, was summed over ranks [02], [13] .* twice too large", fault["message"])


@long
def test_a_sum_of_copies_that_were_scaled_for_it_passes(check, plant):
    lines = SUM, "final_hidden_states = total(final_hidden_states) / 2"
    root, _ = plant("0.5.21", *AFTER_THE_EXPERTS, *lines)
    report = check("--sglang", root, QWEN).passed
    assert report["sums"] and not any(layer["not_followed"] for layer in report["sums"])


@long
def test_rows_that_are_taken_from_another_rank(planted):
    swapped = "final_hidden_states = torch.cat(final_hidden_states.tensor_split(2)[::-1])"
    fault, _ = planted(AFTER_THE_EXPERTS, swapped, command=f"{QWEN} --skip-server-warmup")
    assert fault["kind"] == "sum" and re.search(r"mixes token \d+ of DP rank \d and ", fault["message"])


@long
def test_a_sum_that_is_lost_sight_of_is_on_the_verdicts_line(check, plant):
    root, _ = plant("0.5.21", *AFTER_THE_EXPERTS, "final_hidden_states = final_hidden_states.flip(1)")
    outcome = check("--sglang", root, QWEN)
    assert outcome.passed["sums"][0] == {
        "layer": "model.layers.0",
        "proved": [],
        "not_followed": ["model.layers.0.mlp.experts"],
    }
    assert "no fault found, but 2 of 2 sums were not followed" in outcome.out.splitlines()[0]


@long
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("batch.seq_lens = batch.seq_lens + 1", r"gets position \d+ for its next token, whose position is"),
        ("ret.out_cache_loc = ret.out_cache_loc + 1", r"to slot \d+, and its page table says slot"),
    ],
)
def test_integers_that_are_not_the_requests(planted, line, words):
    fault, _ = planted(STEP, line)
    assert fault["kind"] == "tokens" and re.search(f"^request .*{words}", fault["message"])


@pytest.mark.long
def test_a_position_one_too_high_where_a_decode_is_recast_as_a_prefill(planted):
    """https://github.com/sgl-project/sglang/pull/37505"""
    place = BATCH, "for req, seq_len in zip(self.reqs, seq_lens, strict=True):"
    lengths = "[len(req.origin_input_ids) + len(req.output_ids) + 1 for req in self.reqs]"
    command = f"--stock {QWEN} --cuda-graph-backend-prefill breakable"
    fault, _ = planted(place, f"seq_lens = {lengths}", command=command, release="0.5.20")
    given, due = map(int, re.search(r"^request .* position (\d+) .* is (\d+)$", fault["message"]).groups())
    assert fault["kind"] == "tokens" and given > due
