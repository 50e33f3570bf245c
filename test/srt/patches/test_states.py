"""What the patches make of each real release's source."""

import ast
import re
import runpy
from pathlib import Path

import pytest
from sglang_guards.check import known_faults
from sglang_guards.common.versions import RELEASES
from sglang_guards.patches import PATCHES
from sglang_guards.patching import source, tree
from sglang_guards.patching.assessment import assess, judge
from sglang_guards.patching.edit import edited_text, inserted_text
from sglang_guards.patching.patch import PatchState
from sglang_guards.status import command as status

A, F, N = PatchState.APPLIED, PatchState.FIXED_UPSTREAM, PatchState.NOT_APPLICABLE
STATES = {
    "mhc-sinkhorn": (A, F, F, F, F),
    "mhc-pre-post": (A, A, A, A, A),
    "mhc-combine": (A, A, A, A, A),
    "mhc-stats": (N, A, A, A, A),
    "mhc-boundary": (N, A, A, A, A),
    "mhc-gated-residual": (A, A, A, A, A),
    "dsv4-low-ratio-padding": (N, A, A, F, F),
    "dsv4-engram-idle": (N, A, A, F, F),
    "eager-idle-step": (A, A, A, A, A),
    "idle-warmup": (A, A, A, A, A),
    "sdpa-policy": (A, A, A, A, A),
    "decode-graph": (A, A, A, A, A),
    "moe-padded-idle": (A, A, A, A, A),
    "moe-mxfp4-empty": (A, F, F, F, F),
    "moe-fine-blocks": (N, N, N, N, A),
    "nemotron-padded-idle": (N, A, A, A, A),
    "verify-padding": (A, A, A, A, A),
    "hybrid-empty-verify": (A, A, A, A, A),
    "dsa-draft-padding": (N, N, N, N, A),
    "overlap-verify": (N, N, N, N, A),
    "flashinfer-padding": (A, A, A, A, A),
    "flashinfer-mla-padding": (A, A, A, A, A),
    "logits-copy-bounds": (A, A, A, A, A),
    "kpool-graph-padding": (A, F, F, F, F),
    "attention-pad-rows": (A, A, A, A, A),
    "dsa-draft-lengths": (A, A, A, F, F),
    "dsa-idle-draft": (A, F, F, F, F),
    "dsv4-empty-step": (N, A, A, A, A),
    "hybrid-decode-padding": (A, F, F, F, F),
    "draft-graph-vote": (A, F, F, F, F),
    "recompute-rank": (A, A, A, A, A),
    "dsa-fa3-padding": (A, A, A, A, A),
    "dsa-flashmla-padding": (A, A, A, A, F),
    "triton-draft-padding": (A, A, A, A, A),
    "glm-tower-ranks": (A, A, F, F, F),
    "routed-experts-rows": (A, A, A, A, A),
    "dsv4-overlap-copies": (A, A, A, F, F),
    "dsv4-unused-halves": (A, A, A, A, A),
    "draft-token-counts": (A, F, F, F, F),
    "prefill-graph-vote": (A, F, F, F, F),
    "gemma4-dp-attention": (A, A, A, A, A),
}

# Public functions of the hyper-connection kernel modules that have no sample inputs.
NO_TOKEN_ARGUMENT = re.compile(r"_supported$|_ok$|_weight$|^prewarm_|^get_|^pad_|_kernel$|_tilelang$")
NEED_OTHER_HARDWARE = {
    "npu_hc_pre",
    "hc_mix",
    "rmsnorm_with_sinkhorn",
    "hc_boundary_fused_deferred",
    "hc_fused_mix",
    "hc_apply_inject",
}


def applied_edits(release):
    return [judged for each in assess(release.root, PATCHES) for judged in each.edits if judged.state is A]


def test_states(release):
    column = RELEASES.index(release.version)
    found = {each.name: each.state for each in status.survey(release.root)}
    assert found == {name: states[column] for name, states in STATES.items()}


@pytest.mark.parametrize(
    ("file", "function", "patch"),
    [
        ("flashinfer_backend.py", "forward_extend", "flashinfer-padding"),
        ("flashinfer_mla_backend.py", "forward", "flashinfer-mla-padding"),
    ],
)
def test_a_query_that_flashinfer_refuses_names_its_patch(release, file, function, patch):
    frames = [(f"srt/layers/attention/{file}", function), ("srt/layers/radix_attention.py", "forward")]
    error = "q.shape[0] (10) does not match qo_indptr[-1] (9)"
    assert known_faults.mending_patch(release.root, frames, error, ["prefill", "padded-busy"]) == patch


def test_every_mhc_wrapper_has_sample_inputs(release):
    samples = runpy.run_path(str(Path(__file__).with_name("mhc_wrappers.py")))["SAMPLES"]
    ops = release.root / "sglang/kernels/ops"
    # The all-reduce fusions under communication/ are collectives, which no rank may skip.
    files = [
        f for f in ops.glob("*/*.py") if re.match("m?hc[_.]", f.name) and f.parent.name != "communication"
    ]
    public = {
        f"sglang.kernels.ops.{file.parent.name}.{file.stem}:{node.name}"
        for file in files
        for node in ast.parse(file.read_text(encoding="utf-8")).body
        if isinstance(node, ast.FunctionDef)
        and not (node.name.startswith("_") or node.decorator_list or NO_TOKEN_ARGUMENT.search(node.name))
        and node.name not in NEED_OTHER_HARDWARE
    }
    assert len(public) >= 10
    assert public - samples.keys() == set()


def test_the_edited_file_holds_the_code_that_the_plugin_runs(release):
    for judged in applied_edits(release):
        text = edited_text(judged.target.module_text, judged.target.name, judged.edit)
        written = source.find(text, judged.target.name).node
        if judged.edit.decorates:
            assert ast.dump(written) == ast.dump(judged.target.node)
            assert f"import {judged.edit.code.__name__}\n" in text
            ast.parse(text)
        else:
            compiled = tree.edited(judged.target.node, judged.edit.at, inserted_text(judged.edit))
            assert ast.dump(written) == ast.dump(compiled)


@pytest.mark.parametrize("package", ["sglang_guards", "sglang.srt.sglang_guards"])
def test_nothing_is_applied_twice(release, package):
    for judged in applied_edits(release):
        text = edited_text(judged.target.module_text, judged.target.name, judged.edit, package)
        assert judge(judged.edit, text).state is F, judged.target.name


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.name)
def test_it_names_the_first_release_that_no_longer_needs_it(patch):
    last_needed = max(place for place, state in enumerate(STATES[patch.name]) if state is A)
    assert patch.fixed_in == [*RELEASES, None][last_needed + 1]
