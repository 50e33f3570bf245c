"""srt-slurm's recipes, in both layouts."""

import pytest
from sglang_guards.common.errors import BadInput

ROLES = """
    schema: 2
    model: {path: "hf:org/big", container: "lmsysorg/sglang:v1.0.1"}
    resources: {gpus_per_node: 4}
    engine: {type: sglang}
    environment: {SGLANG_A: 1}
"""
HUGE_SWEEP = {name: list(range(9)) for name in "abcdefghi"}


def test_a_backend_with_overrides(read):
    text = """
        base:
          model: {path: big, container: "lmsysorg/sglang:v0.5.23-cu130@sha256:00"}
          resources: {prefill_nodes: 4, prefill_workers: 4, decode_nodes: 4, decode_workers: 1}
          backend:
            decode_environment: {SGLANG_A: 1}
            sglang_config:
              prefill: {tp_size: 4, disable-radix-cache: true, enable-metrics: false}
              decode: {tp-size: 16, cuda-graph-bs: [1, 2]}
        zip_override_wide:
          backend: {sglang_config: {decode: {tp-size: [16, 32]}}}
    """
    prefill, *decodes = read(text, "recipe.yaml")
    assert (
        " ".join(prefill.args)
        == "--tp-size 4 --disable-radix-cache --model-path big --disaggregation-mode prefill"
    )
    assert [each.args[:5] for each in decodes] == [
        ["--tp-size", n, "--cuda-graph-bs", "1", "2"] for n in ("16", "32")
    ]
    assert (prefill.nodes, decodes[0].nodes, prefill.release) == (1, 4, "0.5.23")
    assert (prefill.environment, decodes[0].environment) == ({}, {"SGLANG_A": "1"})


def test_roles(read):
    text = """
    roles:
      prefill: {nodes: 4, workers: 1, gpus: 8, args: {tp_size: 8}, container: "lmsysorg/sglang:v0.5.23"}
      decode: {nodes: colocate, workers: 2, gpus: 4, env: {SGLANG_B: "0"}}
    """
    prefill, decode = read(ROLES + text, "recipe")
    assert " ".join(prefill.args) == "--tp-size 8 --model-path org/big --disaggregation-mode prefill"
    facts = [(each.role, each.nodes, each.release) for each in (prefill, decode)]
    assert facts == [("prefill", 2, "0.5.23"), ("decode", 1, "1.0.1")]
    assert decode.environment == {"SGLANG_A": "1", "SGLANG_B": "0"}


def test_a_sweep_gives_each_different_server_once(commands):
    text = """
    sweep: {clients: [4, 8], ranks: [2, 4], eager: [true]}
    roles: {agg: {args: {tp: "{ranks}", disable-cuda-graph: "{eager}", model-path: "m-{ranks}"}}}
    """
    expected = [f"--tp {n} --disable-cuda-graph --model-path m-{n}" for n in (2, 4)]
    assert commands(ROLES + text, "recipe.yaml") == expected


def test_a_null_in_an_override_takes_a_flag_away(commands):
    text = """
        base: {resources: {}, roles: {agg: {args: {tp: 2, ep: 2}}}}
        override_plain: {roles: {agg: {args: {ep: null}}}}
    """
    assert commands(text, "recipe.yaml") == ["--tp 2"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("roles: {agg: {engine: vllm}}", "starts no SGLang server"),
        ("roles: {agg: {nodes: many}}", "nodes: Expected `int`"),
        ("roles: {agg: {args: --tp 2}}", "Expected `object`"),
        ("roles: {agg: {}}\n    sweep: {a: []}", "has no values"),
        (f"roles: {{agg: {{}}}}\n    sweep: {HUGE_SWEEP}", "more than 1024 jobs"),
    ],
    ids=lambda text: text[:24],
)
def test_what_is_refused(read, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(f"{ROLES}    {text}", "recipe.yaml")
