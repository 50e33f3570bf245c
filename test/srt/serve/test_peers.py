"""Ranks that serve the same requests have to draw alike, and to meet on the host between batches."""

import pytest

pytestmark = pytest.mark.long

QWEN = "--no-shrink --preset qwen3-30b-a3b -- --tp 2 --cuda-graph-backend-prefill disabled"
DSPARK = "--no-shrink --preset v4.1-flash -- --tp 2 --speculative-algorithm DSPARK"
HICACHE = "--enable-hierarchical-cache --cuda-graph-backend-decode disabled"
CACHE = "srt/mem_cache/unified_radix_cache.py"


def test_drafts_that_each_rank_accepts_by_itself(check):
    """https://github.com/sgl-project/sglang/pull/33614, which this setting takes out again."""
    fault = check("--sglang 0.5.21", DSPARK, SGLANG_SPEC_TP_SYNC="off").fault
    assert (fault["kind"], fault["scenario"], fault["ranks"]) == ("sampling", "sampling", [0, 1])
    assert "different numbers of draft tokens: flashinfer.sampling.top_p_renorm_probs" in fault["message"]


@pytest.mark.parametrize(("version", "sync"), [("0.5.21", "all"), ("1.0.1", "off")])
def test_a_broadcast_or_repeatable_kernels_make_them_agree(check, version, sync):
    report = check("--sglang", version, DSPARK, SGLANG_SPEC_TP_SYNC=sync).passed
    assert {"sampling", "DSPARK speculation"} <= {*report["features"]}
    assert not any("share a sampled request" in note for note in report["notes"])


def test_ranks_with_seeds_of_their_own(check, plant):
    place = "srt/managers/tp_worker.py", "set_random_seed(self.random_seed)"
    root, _ = plant("1.0.1", *place, "self.random_seed += torch.distributed.get_rank()")
    fault = check("--sglang", root, QWEN, "--random-seed 7").fault
    assert (
        fault["kind"] == "sampling"
        and "rank 0: draw 1 of seed 7; rank 1: draw 1 of seed 8" in fault["message"]
    )


def test_a_token_that_may_differ_in_rare_cases_is_noted(check):
    notes = check("--sglang 0.5.21", QWEN).passed["notes"]
    assert any("in rare cases pick different tokens: at srt/layers/sampler.py:" in note for note in notes)


@pytest.mark.parametrize("in_shared_memory", ["0", "1"], ids=["gloo", "shared-memory"])
def test_a_rank_that_skips_hicaches_collective(check, plant, in_shared_memory):
    """Only while it loads a prefix back."""
    skip = (
        "if self.ongoing_load_back and torch.distributed.get_rank() == 0:",
        "    return self.loading_check(finish_count=len(self.cache_controller.ack_load_queue))",
    )
    root, _ = plant("1.0.1", CACHE, '"""Called per scheduler step to poll async HiCache events."""', *skip)
    outcome = check("--sglang", root, QWEN, HICACHE, SGLANG_OPT_SCHEDULER_SHM_SYNC=in_shared_memory)
    fault = outcome.fault
    assert fault["kind"] in ("collective", "hang") and "host-cache" in outcome.report["requests"]
    assert f"at {CACHE}:" in fault["message"]
