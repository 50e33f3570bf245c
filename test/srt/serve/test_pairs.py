"""Each command fails without one patch, and passes with all. One patched server serves several such pairs.

The Sinkhorn regression is one more pair, in test_verdicts.py.
"""

from typing import NamedTuple

import pytest
from sglang_guards.patches import PATCHES
from small_servers import EAGLE, LORA, PLAIN_DRAFT, SEEDLESS, eagle, model_arguments

DP2, TP4DP2, DP4 = "--tp 2 --attn-dp-size 2", "--tp 4 --attn-dp-size 2", "--tp 4 --attn-dp-size 4"
EAGER = "--cuda-graph-backend-decode disabled --cuda-graph-backend-prefill disabled"
PREFILL_GRAPHS = "--cuda-graph-backend-prefill breakable"
OVERLAP = "--moe-a2a-backend deepep --enable-two-batch-overlap"
FLASHINFER = f"{TP4DP2} --ep 4 {EAGER} --attention-backend flashinfer"


class Case(NamedTuple):
    patches: str
    """Without any one of these it fails."""
    release: str
    model: str
    flags: str
    gpu: str = "h200"
    reaches: str = "padded-busy"
    """A kind of step that the patched server's first rank must have run."""
    fault: dict | None = None
    """More fields of the fault."""


IN_CI = (
    Case(
        "dsa-idle-draft dsa-draft-lengths dsa-fa3-padding logits-copy-bounds",
        "0.5.20",
        "v3.2",
        f"{TP4DP2} {EAGER} {EAGLE}",
    ),
    Case(
        "verify-padding triton-draft-padding",
        "1.0.1",
        "qwen3-next",
        f"{TP4DP2} {EAGER} {eagle(top_k=2)} --attention-backend triton --disable-radix-cache",
    ),
    Case("dsv4-engram-idle dsv4-low-ratio-padding", "0.5.21", "v4.1-text", f"{TP4DP2} --ep 4 {EAGER}"),
    Case("nemotron-padded-idle", "1.0.1", "nemotron-3-nano", f"{DP2} {EAGER}", reaches="padded-idle"),
    Case("moe-padded-idle", "1.0.1", "qwen3-30b-a3b", f"{DP2} {EAGER} {OVERLAP}", reaches="empty-half"),
    Case("moe-fine-blocks", "1.0.1", "qwen3-30b-a3b", f"--tp 4 {EAGER}", reaches="decode"),
    Case(
        "flashinfer-padding",
        "0.5.21",
        "qwen3-30b-a3b",
        FLASHINFER,
        fault={"ranks": [0, 1], "where": "srt/layers/attention/flashinfer_backend.py:1415"},
    ),
)
LONG = (
    Case("verify-padding", "1.0.1", "v4-flash", f"{TP4DP2} {EAGER} {EAGLE}"),
    Case("dsa-draft-padding", "1.0.1", "v3.2", f"{TP4DP2} {EAGER} {EAGLE}", gpu="b200"),
    Case("dsa-flashmla-padding", "0.5.21", "v3.2", f"{TP4DP2} {EAGER} {EAGLE} --kv-cache-dtype fp8_e4m3"),
    Case("dsa-flashmla-padding", "0.5.21", "v3.2", f"{TP4DP2} {PREFILL_GRAPHS} --kv-cache-dtype fp8_e4m3"),
    Case("dsa-fa3-padding", "0.5.21", "v3.2", f"{TP4DP2} {PREFILL_GRAPHS} --dsa-prefill-backend fa3"),
    Case("overlap-verify", "1.0.1", "v3.2", f"{DP2} {EAGER} {EAGLE} {OVERLAP}", reaches="empty-half"),
    Case("flashinfer-padding", "1.0.1", "qwen3-next", f"{FLASHINFER} {EAGLE} --disable-radix-cache"),
    Case("flashinfer-mla-padding", "0.5.21", "v3", FLASHINFER),
    Case("flashinfer-mla-padding", "1.0.1", "v3", f"{FLASHINFER} {EAGLE}"),
    Case(
        "moe-mxfp4-empty",
        "0.5.20",
        "v4-flash",
        f"{DP2} {EAGER} --moe-runner-backend flashinfer_mxfp4 --enable-two-batch-overlap",
        reaches="empty-half",
    ),
    Case(
        "hybrid-empty-verify",
        "1.0.1",
        "qwen3-next",
        f"{DP4} {EAGER} {EAGLE} --attention-backend trtllm_mha --disable-radix-cache",
        gpu="b200",
        reaches="idle-as-verify",
    ),
    Case(
        "hybrid-decode-padding",
        "0.5.20",
        "nemotron-3-nano",
        f"{DP4} --cuda-graph-backend-prefill disabled",
        reaches="decode-beside-prefill",
        fault={"fixed_in": "0.5.21"},
    ),
    Case(
        "draft-graph-vote",
        "0.5.20",
        "v3.2",
        f"{DP2} {EAGLE} {SEEDLESS}",
        reaches="idle-in-graph",
        fault={"kind": "collective", "fixed_in": "0.5.21"},
    ),
    Case(
        "kpool-graph-padding",
        "0.5.20",
        "glm-5.3-flash",
        f"{DP2} --ep 2 {PREFILL_GRAPHS}",
        gpu="b200",
        reaches="prefill",
    ),
    Case(
        "routed-experts-rows",
        "1.0.1",
        "qwen3-30b-a3b",
        f"{DP2} --enable-return-routed-experts {PREFILL_GRAPHS}",
        reaches="prefill",
    ),
    Case(
        "dsv4-overlap-copies dsv4-unused-halves",
        "0.5.22",
        "v4-flash",
        f"{TP4DP2} {EAGER} --moe-runner-backend flashinfer_mxfp4 --enable-two-batch-overlap",
        reaches="empty-half",
    ),
    Case("draft-token-counts", "0.5.20", "v3", f"{DP2} {EAGLE} {PLAIN_DRAFT}", reaches="padded-idle"),
    Case("prefill-graph-vote", "0.5.20", "qwen3-30b-a3b", f"{DP2} {LORA}", reaches="prefill"),
    Case("gemma4-dp-attention", "1.0.1", "gemma-4", DP2, reaches="padded-idle"),
)


def pairs(servers):
    return [(server, patch) for server in servers for patch in server.patches.split()]


def cases(quick, long):
    return [*quick, *(pytest.param(case, marks=pytest.mark.long) for case in long)]


@pytest.fixture
def run(check, tmp_path):
    def run(server, *options, **settings):
        model = model_arguments(server.model, tmp_path)
        return check(
            f"--sglang {server.release} --gpu {server.gpu}", *options, *model, server.flags, **settings
        )

    return run


def test_ci_runs_at_least_a_third_of_the_pairs():
    assert 2 * len(pairs(IN_CI)) >= len(pairs(LONG))


def test_each_patch_that_names_a_fault_has_a_pair():
    paired = {patch for _, patch in pairs(IN_CI + LONG)}
    # These groups' servers are in test_verdicts, test_sdpa_tower, test_graphs, test_towers and test_roles.
    others = ("mhc", "sdpa", "graphs", "towers", "disaggregation")
    assert paired == {patch.name for patch in PATCHES if patch.mends and patch.group not in others}


@pytest.mark.parametrize(
    "pair", cases(pairs(IN_CI), pairs(LONG)), ids=lambda pair: f"{pair[1]}-{pair[0].model}"
)
def test_it_fails_without_the_patch(run, pair, explained):
    server, patch = pair
    outcome = run(server, "--no-shrink", SGLANG_GUARDS_DISABLE=patch)
    assert outcome.status == 1, str(outcome)
    for fault in outcome.report["faults"]:
        assert fault.items() >= {"patch": patch, **(server.fault or {})}.items()
    # A fault that only the check's analysis sees leaves no error in the log.
    assert explained(outcome.report) == {patch if fault["stack"] else None}


@pytest.mark.parametrize(
    "server", cases(IN_CI, LONG), ids=lambda each: f"{each.patches.split()[0]}-{each.model}"
)
def test_it_passes_with_the_patches(run, server):
    report = run(server).passed
    assert set(server.patches.split()) <= set(report["patches"])
    assert any(server.reaches in steps for steps in report["ranks"]["0"].values())
    assert not {"unwritten-rows", "index"} & {warning["kind"] for warning in report["warnings"]}


@pytest.mark.long
@pytest.mark.parametrize(
    "server", [each for each in LONG if "fixed_in" in (each.fault or {})], ids=lambda each: each.patches
)
def test_it_passes_on_the_release_that_the_fault_names(run, server):
    assert run(server._replace(release=server.fault["fixed_in"])).passed
