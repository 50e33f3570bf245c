"""A patch is named only for the very fault that it mends, on a release that needs it."""

import pytest
from sglang_guards.check import follow_up, known_faults
from sglang_guards.check.progress import Progress
from sglang_guards.check.report.record import Finding, Report
from sglang_guards.common import releases
from sglang_guards.launch.options import Options

MHC = "kernels/ops/layernorm/mhc.py"
V4 = "srt/models/deepseek_v4.py"
BACKEND = "srt/layers/attention/deepseek_v4_backend.py"
SINKHORN = [(MHC, "hc_split_sinkhorn"), (V4, "_hc_mix_stats")]
ENGRAM = [("srt/layers/engram.py", "forward"), (V4, "forward")]
LOW_RATIO = [
    ("srt/layers/attention/dsv4/dsv41_sparse.py", "token_req_indices"),
    (BACKEND, "forward_low_ratio_sources"),
]
SIZE = "RuntimeError: allocated size does not match required size"
FLASHINFER_DECODE = [("srt/layers/attention/flashinfer_backend.py", "forward_decode")]
DOUBLED = "ValueError: q implies q_len_per_req=2 but plan() used 1; re-plan with the matching q_len_per_req."
NOT_SERVED = "AssertionError: engram serves extend, target-verify and decode, not 4"
FA3 = [
    ("kernels/ops/attention/flash_attention_v3.py", "_call_fa3_kernel"),
    ("srt/layers/attention/dsa_backend.py", "_forward_fa3"),
    ("srt/layers/attention/dsa_backend.py", "forward_decode"),
]
INDEXER = [("srt/layers/attention/dsa/dsa_indexer.py", "_chunked_fp8_paged_mqa_logits")]
COPY = ("kernels/ops/memory/memcpy_triton.py", "memcpy_triton_kernel")
HEAD, DRAFT = (
    ("srt/layers/logits_processor.py", "_get_logits"),
    ("srt/speculative/eagle_worker_v2.py", "draft"),
)
DEEP_GEMM = (
    "InternalError: Assertion error (/deepgemm/csrc/apis/attention.hpp:363): _batch_size == batch_size"
)


@pytest.mark.parametrize(
    ("release", "frames", "error", "step", "patch"),
    [
        ("0.5.20", SINKHORN, "RuntimeError", "idle", "mhc-sinkhorn"),
        ("0.5.21", [(MHC, "wrapper"), (MHC, "mhc_post"), (V4, "hc_post")], "Error", "idle", "mhc-pre-post"),
        ("0.5.21", [(MHC, "hc_combine"), (V4, "forward")], "RuntimeError", "empty-half", "mhc-combine"),
        ("0.5.21", ENGRAM, NOT_SERVED, "padded-idle", "dsv4-engram-idle"),
        ("0.5.21", LOW_RATIO, SIZE, "padded-busy", "dsv4-low-ratio-padding"),
        ("1.0.1", FLASHINFER_DECODE, DOUBLED, "padded-busy", "flashinfer-padding"),
        # As the real libraries raise them.
        (
            "0.5.21",
            FA3,
            "RuntimeError: batch_size must be equal to batch_size_k",
            "padded-busy",
            "dsa-fa3-padding",
        ),
        ("0.5.21", INDEXER, DEEP_GEMM, "draft-extend-v2", "dsa-draft-lengths"),
        ("0.5.20", INDEXER, DEEP_GEMM, "padded-idle", "dsa-idle-draft"),
        # A helper's error, which only one of its callers has a patch for.
        ("1.0.1", [COPY, HEAD, DRAFT], "OutOfRange", "prefill", "logits-copy-bounds"),
        ("1.0.1", [COPY, HEAD], "OutOfRange", "prefill", None),
        ("1.0.1", [COPY, (V4, "forward"), DRAFT], "OutOfRange", "prefill", None),
        # The release has its own fix, or no patches at all.
        ("0.5.21", SINKHORN, "RuntimeError", "idle", None),
        ("1.0.1", ENGRAM, NOT_SERVED, "padded-idle", None),
        # The right place, with another error or in another kind of step.
        ("0.5.21", ENGRAM, "KeyError: 3", "padded-idle", None),
        ("0.5.21", ENGRAM, NOT_SERVED, "prefill", None),
        ("0.5.20", SINKHORN, "RuntimeError", "decode", None),
        # Other places near an edit.
        ("0.5.21", [(BACKEND, "_low_ratio_write_group"), LOW_RATIO[1]], SIZE, "padded-busy", None),
        ("0.5.21", [("srt/layers/engram.py", "_owned_rows"), *ENGRAM], NOT_SERVED, "padded-idle", None),
        ("0.5.21", [ENGRAM[1], ("srt/model_executor/runner/eager_runner.py", "execute")], SIZE, "idle", None),
        ("0.5.21", [("srt/entrypoints/http_server.py", "_execute_server_warmup")], SIZE, "idle", None),
        ("0.5.21", [], SIZE, "idle", None),
    ],
)
def test_the_patch_that_mends_a_fault(release, frames, error, step, patch):
    assert known_faults.mending_patch(releases.locate(release), frames, error, [step]) == patch


@pytest.mark.parametrize(
    ("release", "signs", "patch"),
    [
        ("0.5.20", ["graph-beside-eager", "in-draft"], "draft-graph-vote"),
        ("0.5.20", ["graph-beside-eager"], None),
        ("0.5.20", [], None),
        ("0.5.21", ["graph-beside-eager", "in-tower:srt/models/glm5_next.py"], "glm-tower-ranks"),
        ("0.5.21", ["in-tower:srt/models/qwen3_omni_moe.py"], None),
        ("0.5.21", ["graph-beside-eager", "in-draft"], None),
    ],
)
def test_a_fault_without_an_error_is_known_by_its_signs(release, signs, patch):
    assert known_faults.mending_patch(releases.locate(release), [], "", [], signs=signs) == patch


def test_the_release_is_the_first_that_does_without_the_patch():
    patches = ("draft-graph-vote", "mhc-sinkhorn", "logits-copy-bounds", None)
    assert [*map(known_faults.mending_release, patches)] == ["0.5.21", "0.5.21", None, None]
    assert known_faults.mending_release("mhc-sinkhorn", regressed="sinkhorn") is None


def test_a_fix_that_was_taken_out_makes_its_patch_apply():
    root = releases.locate("0.5.21")
    assert known_faults.mending_patch(root, SINKHORN, "", ["idle"], regressed="sinkhorn") == "mhc-sinkhorn"


@pytest.mark.parametrize(
    ("then", "patch", "confirmed"),
    [(None, "mhc-combine", True), ("a.py:1", None, False), ("b.py:2", "mhc-combine", None)],
)
def test_a_second_run_settles_the_advice(then, patch, confirmed):
    def run(options, again, rounds):
        assert options.only_patches == {"mhc-combine"}
        again.faults += [Finding("exception", [1], "warmup", then, "again")] if then else []
        return []

    report = Report(
        "sim", faults=[fault := Finding("exception", [1], "warmup", "a.py:1", "", patch="mhc-combine")]
    )
    follow_up.after_a_fault(Options(confirm=True), report, [], run, Progress())
    assert (fault.patch, fault.confirmed, bool(report.notes)) == (patch, confirmed, bool(then))
