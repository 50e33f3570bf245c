"""Faults that people reported to SGLang, with their commands. More are in test_pairs.py."""

import re

import pytest

pytestmark = pytest.mark.long

DP2 = "--dp-size 2 --enable-dp-attention"


def test_negative_lengths_in_a_draft_graph(check, plant):
    """https://github.com/sgl-project/sglang/issues/30378, with its fix taken out again."""
    serve = f"--gpu b200 --no-shrink --preset v3.2 -- --tp 2 {DP2} --speculative-algorithm EAGLE"
    serve += " --speculative-num-steps 5 --speculative-eagle-topk 1 --speculative-num-draft-tokens 6"
    root, _ = plant("0.5.20", "srt/managers/scheduler.py", "self.forward_ct += 1", "pass")
    for name in ("dsa_metadata.py", "pad.py"):
        file = root / "sglang/kernels/ops/attention" / name
        text, count = re.subn(r"tl\.maximum\((expanded_seq|start \+ offs), 0\)", r"\1", file.read_text())
        assert count == 1
        file.unlink()
        file.write_text(text)
    assert re.search(
        r"negative length -\d+ .*, which \w+ made", check("--sglang", root, serve).fault["message"]
    )
    assert check("--sglang 0.5.20", serve).passed


def test_attention_leaves_pad_rows_unwritten(check, dense_mla):
    """https://github.com/sgl-project/sglang/issues/28487"""
    serve = f"-- --tp 4 {DP2} --attention-backend fa3 --cuda-graph-backend-prefill disabled --model-path"

    def places(*options):
        warnings = check("--sglang 0.5.21", *options, serve, dense_mla).passed["warnings"]
        return [each["where"] for each in warnings if each["kind"] == "unwritten-rows"]

    assert any("/flashattention_backend.py:" in place for place in places("--stock"))
    assert places() == []
