"""A server starts and serves on an SGLang that has renamed what some patches use."""

import re

import pytest
from sglang_guards.graphs import choice

RENAMED = re.compile(r"\b(declare_resolution|ssl_verify_of|_original_num_tokens)\b")


@pytest.mark.long
def test_a_server_runs_without_the_patches_whose_names_have_moved(check, plant):
    root, _ = plant("1.0.1", "srt/environ.py", "class Envs:", "# Copied.")
    for file in (root / "sglang").rglob("*.py"):
        if RENAMED.search(text := file.read_text()):
            file.unlink()  # It may be a link to the release's own.
            file.write_text(RENAMED.sub(r"\1_renamed", text))
    report = check("--sglang", root, "--preset qwen3-30b-a3b -- --tp 2 --attn-dp-size 2").passed
    assert "eager-idle-step" in report["patches"]
    assert {"decode-graph", "idle-warmup", "flashinfer-padding"}.isdisjoint(report["patches"])


def test_arguments_that_the_graph_policy_cannot_read_stop_only_a_server_that_asked_for_it(
    monkeypatch, capsys
):
    monkeypatch.setenv("_SGLANG_GUARDS_WARNED", "")
    monkeypatch.delenv("SGLANG_GUARDS_DECODE_GRAPH", raising=False)
    choice.resolve(object())
    assert "the choice of the decode graph is left to SGLang" in capsys.readouterr().err
    monkeypatch.setenv("SGLANG_GUARDS_DECODE_GRAPH", "piecewise")
    with pytest.raises((ImportError, AttributeError)):
        choice.resolve(object())
