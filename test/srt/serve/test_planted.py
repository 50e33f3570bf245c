"""Faults that the check has never been told of, planted in a copy of SGLang."""

DP2 = "-- --tp 2 --attn-dp-size 2"
RUNNER = "srt/model_executor/runner/eager_runner.py"
IDLE_STEP = "if forward_batch.batch_size > 0:"


def test_a_missing_adapter_is_unknown_and_named_even_if_sglang_swallows_it(check, plant):
    call = ("import sgl_kernel", "try: sgl_kernel.brand_new_kernel(1).shape", "except Exception: pass")
    root, _ = plant("0.5.20", RUNNER, IDLE_STEP, *call)
    outcome = check("--sglang", root, DP2)
    assert outcome.status == 3, outcome
    assert (outcome.report["verdict"], outcome.report["faults"]) == ("unknown", [])
    assert "sgl_kernel.brand_new_kernel" in outcome.report["unknowns"][0]["message"]


def test_an_operation_on_an_empty_tensor_is_placed(check, plant):
    root, where = plant("0.5.20", RUNNER, IDLE_STEP, "forward_batch.input_ids.max()")
    outcome = check("--sglang", root, DP2)
    fault = outcome.fault
    assert (fault["kind"], fault["ranks"], fault["where"], fault["patch"]) == ("exception", [1], where, None)
    with open(outcome.report["logs"]) as log:
        assert (
            "rank 1 (DP rank 1) failed in an idle step (zero-row IDLE batch; tokens by DP rank [9, 0]"
            in log.read()
        )
